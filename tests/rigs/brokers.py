"""A real Mosquitto on loopback, and a client that records all it carries."""

import contextlib
import os
import shutil
import socket
import subprocess
import threading
import time

import paho.mqtt.client as paho
import pytest

from wattveil_protocol.transport.broker_address import BrokerAddress

# Only a test that fails waits this long, however busy the machine is.
PATIENCE_S = 120


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=PATIENCE_S):
    """The condition's first true result. It is tried less often as time passes, to leave the cores free."""
    began = time.monotonic()
    while not (result := condition()):
        waited_s = time.monotonic() - began
        assert waited_s < seconds, "waited in vain"
        time.sleep(min(max(waited_s / 5, 0.02), 0.5))
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def mosquitto_program():
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("Mosquitto is not installed: apt-get install mosquitto")
    return program


@contextlib.contextmanager
def mosquitto_running(folder, port=None, config="allow_anonymous true", before=""):
    port = port or free_port()
    path = folder / "mosquitto.conf"
    path.write_text(f"{before}\nuser root\nset_tcp_nodelay true\nlistener {port} 127.0.0.1\n{config}\n")
    with subprocess.Popen([mosquitto_program(), "-c", path], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: is_listening(port))
            yield BrokerAddress("mqtt", "127.0.0.1", port)
        finally:
            process.kill()


def publish_burst(address, messages):
    """Publishes at QoS 1 in one write, which no client library outruns, and waits for every PUBACK."""

    def packet(kind, body):
        length, size = bytearray(), len(body)
        while size > 127:
            length.append(size % 128 + 128)
            size //= 128
        return bytes([kind, *length, size]) + body

    packets = [packet(0x10, b"\0\4MQTT\4\2\0\0\0\5burst")]
    for at, each in enumerate(messages, 1):
        topic = each.topic.encode()
        packets.append(packet(0x32, len(topic).to_bytes(2) + topic + at.to_bytes(2) + each.payload))
    with socket.create_connection((address.host, address.port), 60) as sock, sock.makefile("rb") as answers:
        threading.Thread(target=sock.sendall, args=[b"".join(packets)]).start()
        assert len(answers.read(4 * len(packets))) == 4 * len(packets)


@contextlib.contextmanager
def capturing(address):
    captured, subscribed = [], threading.Event()
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: captured.append((message.topic, bytes(message.payload)))
    client.on_subscribe = lambda *_: subscribed.set()
    client.connect(address.host, address.port)
    client.subscribe("#")
    client.loop_start()
    try:
        assert subscribed.wait(PATIENCE_S)
        yield captured
        client.publish("end", b"")
        wait_for(lambda: ("end", b"") in captured[-50:])
        captured.remove(("end", b""))
    finally:
        client.disconnect()
        client.loop_stop()


@contextlib.contextmanager
def throttling(port, up_bits_per_s, down_bits_per_s, counts=None):
    """A TCP relay to a port on loopback, as slow as a radio link. It yields its own port.

    `counts` gets the bytes that went up and down.
    """
    sockets = [listener := socket.create_server(("127.0.0.1", 0))]

    up, down = counts or ([], [])

    def pump(source, sink, bits_per_s, counted):
        with contextlib.suppress(OSError):
            while data := source.recv(min(max(int(bits_per_s / 80), 1), 65_536)):
                counted.append(len(data))
                time.sleep(8 * len(data) / bits_per_s)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                sockets.extend([near, far])
                for way in ((near, far, up_bits_per_s, up), (far, near, down_bits_per_s, down)):
                    threading.Thread(target=pump, args=way, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    try:
        yield listener.getsockname()[1]
    finally:
        for each in sockets:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def client_with(port, authority, certificate=None, key=None):
    """A plain MQTT client over TLS. `seen` holds what it receives.

    `connected` is set if it got in, and `turned_away` if its connection failed or ended.
    """
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
    client.seen, client.connected, client.turned_away = [], threading.Event(), threading.Event()
    client.on_message = lambda _, __, message: client.seen.append((message.topic, bytes(message.payload)))
    client.on_connect = lambda *_: client.subscribe("#")
    client.on_subscribe = lambda *_: client.connected.set()
    client.tls_set(authority, certificate, key)
    client.on_disconnect = lambda *_: client.turned_away.set()
    try:
        client.connect("127.0.0.1", port)
    except OSError:
        client.turned_away.set()
    client.loop_start()
    try:
        yield client
    finally:
        client.disconnect()
        client.loop_stop()
