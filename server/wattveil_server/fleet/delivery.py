"""Bringing each gateway up to date, whenever it appears.

What a gateway may lack is an `Errand`: the fleet's model, or its part of a worklist. To deliver something
new, write an errand for it, and answer its message in the gateway's `Device`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from wattveil_protocol.machine import Effect, Entry, LogMessage, Publish, earliest
from wattveil_protocol.messages import Acknowledgement, Message, Refusal
from wattveil_protocol.transport.frames import Label
from wattveil_protocol.transport.reliable import FIRST_PROBE_S
from wattveil_server.fleet.channels import PATIENCE_S, Framed
from wattveil_server.fleet.members import Fleet, printable
from wattveil_server.fleet.turns import Turns

# A gateway's word must not take a request's number past what a frame's header holds.
_MAX_NUMBER = 2**31


class Errand(Protocol):
    """Something that the server brings to gateways, or fetches from them."""

    @property
    def answer(self) -> type[Message]:
        """The kind of message with which a gateway answers, unless it refuses."""

    def request_for(self, name: str) -> Message | None:
        """What to send this gateway next, or None if it is up to date."""

    def take(self, name: str, request: Any, answer: Any) -> Sequence[Entry]:
        """Takes a gateway's answer. The entries are stored before the answer is acknowledged."""


@dataclass(frozen=True)
class _Request:
    errand: Errand
    message: Message
    framed: Framed


class Delivery:
    """The runner of errands. Each gateway does them in order, and is then told that it may sleep.

    A request has a number like a round's, which a gateway accepts only once. So errands and rounds cannot
    run together, and nothing happens here until `open`. An errand that a gateway refuses is tried again
    only when that gateway has been away.

    `pending` names the gateways that are not known to be up to date, and `refusals` has the latest reason
    of each that refused.
    """

    def __init__(self, fleet: Fleet) -> None:
        self.is_open = False
        self.pending: set[str] = set()
        self.refusals: dict[str, str] = {}
        self._fleet, self._channels = fleet, fleet.channels
        self._errands: Sequence[Errand] = ()
        self._last_round = self._call_number = 0
        self._requests: dict[str, _Request] = {}
        self._declined: dict[str, list[Errand]] = {}
        # Those that may have an errand. They are looked at in `wake`, after all the frames that have come.
        self._to_check: dict[str, None] = {}
        self._turns = Turns(fleet.study.settings.link.uploads_at_once)

    def open(self, errands: Sequence[Errand], last_round: int) -> None:
        """Begins to run these errands, under the numbers that follow `last_round`."""
        members = self._fleet.members
        self.is_open, self._errands = True, errands
        self._last_round = self._call_number = last_round
        self.pending = {name for name, member in members.items() if not member.is_turned_away}
        self._to_check = {name: None for name, member in members.items() if member.beat}

    def publish(self, errand: Errand, message: Message, now: float) -> list[Publish]:
        """Sends the first request to all gateways at once, which spares the broker a copy for each."""
        self._call_number = self._last_round + 1
        request = _Request(errand, message, self._channels.sign(message, self._call_number))
        self._requests, self._to_check = dict.fromkeys(self._to_check, request), {}
        self._fleet.call_afresh(now + FIRST_PROBE_S)
        return self._channels.publish(request.framed)

    def joinable_after(self, name: str) -> int:
        """The last number that a gateway which joins now must not accept."""
        return self._requests[name].framed.label.number if name in self._requests else self._last_round

    def wants(self, name: str, label: Label) -> bool:
        request = self._requests.get(name)
        return request is not None and label.answers(request.framed.label, request.errand.answer)

    def take(self, name: str, answer: Message) -> Sequence[Effect]:
        """Takes an answer that `wants` let through."""
        request = self._requests[name]
        errand = request.errand
        self.withdraw(name)
        self._to_check[name] = None
        if isinstance(answer, Refusal):
            self._declined.setdefault(name, []).append(errand)
            self.refusals[name] = printable(answer.reason)
            return [LogMessage(f"{name} refused, as {self.refusals[name]}")]
        entries = errand.take(name, request.message, answer)
        if errand.request_for(name) is request.message:  # Its answer changed nothing, and nor would another.
            self._declined.setdefault(name, []).append(errand)
        return entries

    def greet(self, name: str, now: float, *, is_back: bool) -> Sequence[Effect]:
        """Takes the news that a gateway is there."""
        if is_back:
            self.withdraw(name)
            self._declined.pop(name, None)
            self.refusals.pop(name, None)
        if request := self._requests.get(name):
            return self._channels.ask_again(name, request.framed, self._fleet.members[name].done_with, now)
        self._to_check[name] = None
        return []

    def take_farewell(self, name: str) -> None:
        """Takes the news that a gateway has gone, perhaps just after its last answer."""
        if name in self._to_check and not self._next_errand(name):
            self.pending.discard(name)
        self.withdraw(name)

    def withdraw(self, name: str) -> None:
        """Stops asking a gateway, until it next says Hello. The number of its request is not used again."""
        self._to_check.pop(name, None)
        self._turns.remove(name)
        if (request := self._requests.pop(name, None)) and (member := self._fleet.members.get(name)):
            member.done_with = max(member.done_with, request.framed.label.number)
            self._channels.settle([name])

    def fleet_changed(self, gone: Iterable[str], new: Iterable[str] = ()) -> None:
        """Forgets those that are `gone` for good, and waits for the `new`."""
        for name in gone:
            self.withdraw(name)
            self.pending.discard(name)
            self._declined.pop(name, None)
            self.refusals.pop(name, None)
        self.pending.update(new)

    def next_wake(self) -> float | None:
        if not self.is_open:
            return None
        return 0.0 if self._to_check else earliest([self._fleet.call_at, self._turns.next_wake()])

    def wake(self, now: float) -> list[Publish]:
        if not self.is_open:
            return []
        names, self._to_check = self._to_check, {}
        sent = [each for name in names for each in self._check(name)]
        for name in self._turns.begin(now):
            sent += self._ask(name, now)
        return [*sent, *self._fleet.call(now, self._call_number)]

    def _check(self, name: str) -> list[Publish]:
        if self._next_errand(name):
            self.pending.add(name)
            self._turns.add(name)
            return []
        self.pending.discard(name)
        self._turns.remove(name)
        return self._channels.post(name, Acknowledgement(), max(self._done_with(name), self._call_number))

    def _ask(self, name: str, now: float) -> list[Publish]:
        if (found := self._next_errand(name)) is None:
            return self._check(name)
        errand, message = found
        framed = self._channels.frame_for(name, message, self._done_with(name) + 1)
        self._requests[name] = _Request(errand, message, framed)
        return self._channels.send(name, framed, now, now + PATIENCE_S)

    def _next_errand(self, name: str) -> tuple[Errand, Message] | None:
        for errand in self._errands:
            if errand not in self._declined.get(name, ()) and (message := errand.request_for(name)):
                return errand, message
        return None

    def _done_with(self, name: str) -> int:
        return min(max(self._fleet.members[name].done_with, self._last_round), _MAX_NUMBER)
