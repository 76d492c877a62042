"""One node's connection to the broker. Only the link's network thread calls its methods."""

import functools
import random
import selectors
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from wattveil_protocol.machine import LogMessage, Publish, packet_bytes
from wattveil_protocol.transport.broker_address import BrokerAddress

_FIRST_RETRY_S = 0.5
_LONGEST_RETRY_S = 15.0
_CONNECT_TIMEOUT_S = 30.0
# A connection that ends sooner than this does not reset the backoff.
_STEADY_S = 10.0
# Two clients with one id throw each other out at every retry, while the broker stays up.
_RIVAL_DROPS, _RIVAL_GAP_S = 3, 2 * _LONGEST_RETRY_S


def configure(client: paho.Client, address: BrokerAddress) -> None:
    client.connect_timeout = _CONNECT_TIMEOUT_S
    if address.websockets:
        client.ws_set_options(address.path or "/mqtt")
    if address.encrypted:
        client.tls_set_context(address.tls or ssl.create_default_context())
    if address.username:
        client.username_pw_set(address.username, address.password or None)


def _send_or_wait(send: Callable[[bytes], int], data: bytes) -> int:
    """paho's WebSocket answers 0 while a frame is partly sent, and paho then loses the packet."""
    if sent := send(data):
        return sent
    raise BlockingIOError


class Connection:
    """Connects, subscribes, and does both again with backoff. It uses QoS 0: lines repair any loss.

    It follows any change to `subscriptions`. A `trial` is published before it subscribes: a broker says
    nothing when it drops a client over a large packet, and this way the cause is known.
    """

    def __init__(
        self,
        address: BrokerAddress,
        client_id: str,
        subscriptions: Sequence[str],
        selector: selectors.BaseSelector,
        deliver: Callable[[Publish | LogMessage], None],
        trial: Publish | None = None,
    ) -> None:
        self.ready = False
        self.failure = ""
        self.subscriptions = subscriptions
        self._address, self._selector, self._deliver, self._trial = address, selector, deliver, trial
        self._subscribed: Sequence[str] = ()
        self._unconfirmed: dict[int | None, str] = {}
        # What it would mean if the connection ended now.
        self._meaning = ""
        self._retry_at = self._opened_at = self._heard_at = self._sent_at = self._pinged_at = 0.0
        self._retry_s = _FIRST_RETRY_S
        self._client_id, self._quick_drops = client_id, 0
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            protocol=paho.MQTTv311,
            transport="websockets" if address.websockets else "tcp",
            reconnect_on_failure=False,
        )
        configure(client, address)
        client.on_socket_open = lambda _, __, sock: self._opened(sock)
        client.on_socket_close = lambda _, __, sock: self._closed(sock)
        client.on_socket_register_write = lambda _, __, sock: self._watch(sock, selectors.EVENT_WRITE)
        client.on_socket_unregister_write = lambda _, __, sock: self._watch(sock, 0)
        client.on_connect = lambda _, __, ___, reason, ____: self._connected(reason)
        client.on_subscribe = lambda _, __, number, reasons, ___: self._confirmed(number, reasons[0])
        client.on_disconnect = lambda *_: self._fail(f"the broker at {address} {self._meaning}")
        client.on_message = self._received
        client.connect_async(address.host, address.port, address.keepalive_s)

    def publish(self, message: Publish) -> None:
        if self.ready:
            self._client.publish(message.topic, message.payload)

    def serve(self, events: int) -> None:
        if events & selectors.EVENT_READ:
            self._heard_at = time.monotonic()
            self._client.loop_read()
            # TLS may hold decrypted bytes that the selector cannot see.
            while getattr(self._client.socket(), "pending", int)():
                self._client.loop_read()
        if events & selectors.EVENT_WRITE:
            self._sent_at = time.monotonic()
            self._client.loop_write()

    def maintain(self) -> None:
        now = time.monotonic()
        if self._client.socket() is None:
            if now >= self._retry_at:
                self._connect()
        elif now - self._heard_at > 2 * self._address.keepalive_s:
            self._fail(f"the broker at {self._address} has stopped answering")
            self._connect()
        elif self.ready:
            self._follow_subscriptions()
            self._keep_alive(now)

    def close(self) -> None:
        self._deliver = lambda _: None
        if sock := self._client.socket():
            self._client.disconnect()
            self._client.loop_write()
            self._client.on_socket_close = self._client.on_socket_unregister_write = None
            sock.close()

    def _keep_alive(self, now: float) -> None:
        """paho hangs up when its ping's answer waits behind a long download. Here every byte is an answer.

        paho offers no ping of our own, and leaving a topic that was never joined does the same.
        """
        quiet_since = min(self._sent_at, max(self._heard_at, self._pinged_at))
        if now - quiet_since > 0.6 * self._address.keepalive_s:
            self._sent_at = self._pinged_at = now
            self._client.unsubscribe("keepalive")

    def _connect(self) -> None:
        self._meaning = "hung up before it let this client in"
        if self._address.encrypted:
            self._meaning += ": is its certificate missing, expired, revoked or from another authority?"
        try:
            self._client.reconnect()
        except ssl.SSLCertVerificationError as error:
            self._fail(
                f"cannot trust the broker at {self._address} ({error.verify_message}): "
                "check broker.ca_file, the host's name and this machine's clock"
            )
        except OSError as error:
            self._fail(
                f"cannot reach the broker at {self._address} ({error.strerror or error}): "
                "start it, or correct its URL"
            )

    def _opened(self, sock: Any) -> None:
        self._opened_at = self._heard_at = time.monotonic()
        # Nagle's algorithm would hold each small answer back for tens of milliseconds.
        with socket.fromfd(sock.fileno(), socket.AF_INET, socket.SOCK_STREAM) as plain:
            plain.setblocking(False)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._address.websockets:
            sock.send = functools.partial(_send_or_wait, sock.send)
        self._selector.register(sock, selectors.EVENT_READ, self)

    def _closed(self, sock: Any) -> None:
        self._selector.unregister(sock)

    def _watch(self, sock: Any, events: int) -> None:
        self._selector.modify(sock, selectors.EVENT_READ | events, self)

    def _connected(self, reason: ReasonCode) -> None:
        if reason.is_failure:
            self._meaning = f"refused the connection ({reason}): check the user, password and client id"
            return
        self._meaning = "hung up before it confirmed a subscription: see its ACLs"
        if trial := self._trial:
            self._meaning = (
                f"hung up on a packet of {packet_bytes(trial.topic, trial.payload):,} bytes: "
                "if it limits their size, lower broker.packet_bytes or link.chunk_bytes"
            )
            self._client.publish(trial.topic, trial.payload)
        self._subscribed, self._unconfirmed = (), {}
        self._follow_subscriptions()

    def _follow_subscriptions(self) -> None:
        before, wanted = self._subscribed, self.subscriptions
        if wanted is not before:
            self._subscribed = wanted
            for topic in set(wanted).difference(before):
                self._unconfirmed[self._client.subscribe(topic)[1]] = topic
            for topic in set(before).difference(wanted):
                self._client.unsubscribe(topic)

    def _confirmed(self, number: int, reason: ReasonCode) -> None:
        topic = self._unconfirmed.pop(number, "")
        if reason.is_failure:
            self._meaning = f"refused a subscription to {topic}: see its ACLs"
            self._unconfirmed[None] = topic
            self._client.disconnect()
        elif not (self.ready or self._unconfirmed):
            self.ready, self.failure, self._meaning = True, "", "has gone: reconnecting"
            self._deliver(LogMessage(f"connected to {self._address}"))

    def _received(self, client: paho.Client, userdata: object, message: paho.MQTTMessage) -> None:
        try:
            self._deliver(Publish(message.topic, bytes(message.payload)))
        except UnicodeDecodeError:  # Only a faulty broker passes on a topic that is not UTF-8.
            return

    def _fail(self, reason: str) -> None:
        now = time.monotonic()
        is_quick = self.ready and now - self._opened_at < _RIVAL_GAP_S
        self._quick_drops = self._quick_drops + 1 if is_quick else 0
        if self._quick_drops >= _RIVAL_DROPS:
            reason = (
                f"the broker at {self._address} keeps closing this connection, as it does when another "
                f"client has the id {self._client_id}: is this folder running on two gateways or servers?"
            )
        if self.ready and now - self._opened_at > _STEADY_S:
            self._retry_s = _FIRST_RETRY_S
        # The jitter keeps a fleet from storming a broker that has just come back.
        self.ready, self._retry_at = False, now + self._retry_s * random.uniform(0.5, 1)
        self._retry_s = min(2 * self._retry_s, _LONGEST_RETRY_S)
        if reason != self.failure:
            self.failure = reason
            self._deliver(LogMessage(reason, warning=True))
