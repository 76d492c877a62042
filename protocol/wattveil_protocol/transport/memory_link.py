"""A broker in memory, on a virtual clock: waiting takes no time."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from wattveil_protocol.machine import Effect, Node, Publish

# The delays after which copies of a message reach a node: none loses it, and two repeat it.
Route: TypeAlias = Callable[[str, str, Publish, float], Iterable[float]]


def at_once(sender: str, receiver: str, message: Publish, now: float) -> Iterable[float]:
    """The route of a perfect network: one copy, with no delay."""
    return (0.0,)


class MemoryLink:
    """The driver of nodes through a broker in memory."""

    def __init__(self, nodes: Sequence[Node], route: Route = at_once) -> None:
        self.now = 0.0
        self._route = route
        self._nodes: dict[str, Node] = {}
        self._subscribers: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._subscribed: dict[str, Sequence[str]] = {}
        self._wakes: dict[str, float | None] = {}
        self._order = itertools.count()
        # At one instant messages come before wakes, so that no deadline passes over a waiting answer.
        self._events: list[tuple[float, bool, int, str, Publish | None]] = []
        for node in nodes:
            self.attach(node)

    def attach(self, node: Node) -> None:
        """Add a node, or put it in the place of the one with its name."""
        self._nodes[node.name] = node
        self._follow_subscriptions(node)
        self._wakes[node.name] = None
        self._schedule(node)

    def publish(self, sender: str, message: Publish) -> None:
        """Queues a message for each subscriber, as the route delays it."""
        wildcard = message.topic.rpartition("/")[0] + "/+"
        for receiver in (*self._subscribers.get(message.topic, ()), *self._subscribers.get(wildcard, ())):
            for delay in self._route(sender, receiver, message, self.now):
                heapq.heappush(self._events, (self.now + delay, False, next(self._order), receiver, message))

    def run(self, until: Callable[[], bool]) -> None:
        """Delivers messages and wakes machines, in the order of time, until `until` is true."""
        while not until():
            if not self._events:
                raise RuntimeError("every machine is waiting for another")
            time, _, _, name, message = heapq.heappop(self._events)
            node = self._nodes[name]
            if message is None and self._wakes[name] != time:
                continue
            self.now = max(self.now, time)
            if message is None:
                self._wakes[name] = None
                self._apply(node, node.machine.wake(self.now))
            else:
                self._apply(node, node.machine.receive(message.topic, message.payload, self.now))

    def _apply(self, node: Node, effects: Sequence[Effect]) -> None:
        for message in node.carry_out(effects):
            self.publish(node.name, message)
        self._follow_subscriptions(node)
        self._schedule(node)

    def _follow_subscriptions(self, node: Node) -> None:
        before, now = self._subscribed.get(node.name, ()), node.machine.subscriptions
        if now is not before:
            self._subscribed[node.name] = now
            for topic in before:
                del self._subscribers[topic][node.name]
            for topic in now:
                self._subscribers[topic][node.name] = None

    def _schedule(self, node: Node) -> None:
        """Keep one wake for each node. A machine that is woken early does nothing."""
        time, pending = node.machine.next_wake(), self._wakes[node.name]
        if time is not None and (pending is None or time < pending):
            self._wakes[node.name] = time
            heapq.heappush(self._events, (time, True, next(self._order), node.name, None))
