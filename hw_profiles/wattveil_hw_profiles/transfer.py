"""The time that a round's upload takes to reach a broker and come back."""

import os
import time
from collections.abc import Sequence

from wattveil_hw_profiles.measuring import Spread, spread_of
from wattveil_protocol.errors import InputError
from wattveil_protocol.machine import Effect, Node, Publish
from wattveil_protocol.transport.broker_address import BrokerAddress
from wattveil_protocol.transport.mqtt_link import MqttLink


class _Listener:
    def __init__(self, topic: str) -> None:
        self.subscriptions, self.arrivals = (topic,), list[float]()

    def receive(self, topic: str, payload: bytes, now: float) -> Sequence[Effect]:
        self.arrivals.append(time.perf_counter())
        return ()

    def wake(self, now: float) -> Sequence[Effect]:
        return ()

    def next_wake(self) -> float | None:
        return None


def time_transfer(address: BrokerAddress, sizes: Sequence[int], repeat: int, deadline_s: float) -> Spread:
    """Times an upload's way to a broker and back.

    The payloads are random, and have the sizes of the real ones.
    """
    name = f"profile-{os.urandom(4).hex()}"
    listener, seconds = _Listener(topic := f"wattveil/{name}"), []
    node = Node(name, listener, lambda _: None)
    with MqttLink(address, {node: name}) as link:
        link.wait_until_ready()
        for _ in range(repeat):
            packets = [Publish(topic, os.urandom(size)) for size in sizes]
            listener.arrivals.clear()
            start = time.perf_counter()
            link.publish(node, packets)
            link.run(lambda: len(listener.arrivals) >= len(sizes) or time.perf_counter() > start + deadline_s)  # noqa: B023
            if len(listener.arrivals) < len(sizes):
                raise InputError(
                    f"the broker at {address} did not return an upload within rounds.deadline_s: let this "
                    "user write and read wattveil/+, or lower link.chunk_bytes"
                )
            seconds.append(listener.arrivals[-1] - start)
    return spread_of(seconds)
