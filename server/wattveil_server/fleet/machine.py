"""The server's state machine between studies: it sees who is there, hands out a model, and asks for
worklists.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wattveil_protocol.errors import PeerError
from wattveil_protocol.fleet_messages import Farewell, WorklistAnswer, WorklistRequest
from wattveil_protocol.identity import PublicIdentity
from wattveil_protocol.machine import Effect, Entry, LogMessage, Publish, device_of, earliest, log_dropped
from wattveil_protocol.messages import Acknowledgement, Hello, Kept, Message, Refusal, Result
from wattveil_protocol.transport.frames import Label, cut
from wattveil_server.fleet.flood import STRANGERS
from wattveil_server.fleet.members import Fleet, Study
from wattveil_server.fleet.shortlists import Shortlists

# A device joins as if this round were over. It is also the number in a Call, which an acknowledged device
# then need not answer.
_NO_ROUND = 1
_MIN_PATIENCE_S = 120.0


@dataclass(frozen=True)
class ErrandDone(Entry):
    """A device's answer to the Result or to the WorklistRequest."""

    name: str
    answer: Kept | WorklistAnswer | Refusal


@dataclass(frozen=True)
class _Errand:
    number: int
    message: Result | WorklistRequest
    give_up_at: float


class FleetWatch:
    """A watch over a fleet, with no I/O. It is a study of its own that has no rounds, and so costs nothing.

    Each device that lacks the fleet's `model` is sent it, and is then asked for its part of the
    `shortlists`. One that holds a later model refuses, which shows that the fleet's register is behind.
    """

    def __init__(
        self,
        study: Study,
        enrolled: Mapping[str, PublicIdentity],
        model: Result | None,
        shortlists: Shortlists | None = None,
    ) -> None:
        self.fleet = Fleet(study)
        self.fleet.enrol(enrolled)
        self._study, self._model, self._shortlists = study, model, shortlists
        self._refused_model: set[str] = set()
        self._refused_worklist: set[str] = set()
        self._open: dict[str, _Errand] = {}
        # The number of each joined device's next errand, while it waits for its turn.
        self._waiting: dict[str, int] = {}
        self._frames: dict[int, tuple[bytes, ...]] = {}
        self._rejected_frames = 0

    @property
    def subscriptions(self) -> Sequence[str]:
        return self.fleet.guard.subscriptions

    def unfinished(self) -> list[str]:
        """The devices that have not joined, or have an errand left."""
        return [
            name
            for name, member in self.fleet.members.items()
            if not member.objection and (not member.has_joined or self._next_errand(name))
        ]

    def enrol(self, enrolled: Mapping[str, PublicIdentity]) -> None:
        """These and no others are watched from now on."""
        before = dict(self.fleet.members)
        self.fleet.enrol(enrolled)
        for name in [name for name, each in before.items() if self.fleet.members.get(name) is not each]:
            self._open.pop(name, None)
            self._waiting.pop(name, None)
            self._refused_model.discard(name)
            self._refused_worklist.discard(name)

    def next_wake(self) -> float | None:
        probes = (self.fleet.members[name].channel.next_wake() for name in self._open)
        give_ups = (each.give_up_at for each in self._open.values())
        return earliest([self.fleet.call_at, self.fleet.guard.next_wake(), *probes, *give_ups])

    def wake(self, now: float) -> Sequence[Effect]:
        self.fleet.guard.wake(now)
        # One that has fallen asleep says Hello when it wakes, and is then sent its errand again.
        self._open = {name: each for name, each in self._open.items() if now < each.give_up_at}
        probes = [each for name in self._open for each in self.fleet.members[name].channel.wake(now)]
        return [*self.fleet.call(now, _NO_ROUND), *probes, *self._send_errands(now)]

    def receive(self, topic: str, payload: bytes, now: float) -> Sequence[Effect]:
        name, guard = device_of(topic), self.fleet.guard
        sender = name if name in self.fleet.members else STRANGERS
        if sender in guard.muted_until:
            return []
        try:
            effects = self._take(name, payload, now)
        except PeerError as error:
            self._rejected_frames += 1
            effects = [*log_dropped(f"{error}, sent as {name[:64]!r}", self._rejected_frames)]
        return [*effects, *guard.count(sender, len(payload), now), *self._send_errands(now)]

    def _take(self, name: str, payload: bytes, now: float) -> list[Effect]:
        if (member := self.fleet.members.get(name)) is None:
            raise PeerError("a frame from a gateway that is not enrolled")
        errand = self._open.get(name)

        def wanted(label: Label) -> bool:
            if errand and (label.study, label.number) == (self._study.id, errand.number):
                return label.kind in (Kept if errand.message is self._model else WorklistAnswer, Refusal)
            return label.kind in (Hello, Farewell)

        arrival = member.channel.receive(payload, now, wanted)
        if isinstance(message := arrival.message, Hello):
            return self._greet(name, message, now)
        if message is None:
            return [*arrival.replies]
        self.fleet.take_news(name, message, now)
        self._open.pop(name, None)
        member.channel.settle()
        if errand and isinstance(message, Kept | WorklistAnswer | Refusal):
            return self._finish(name, errand, message)
        self._waiting.pop(name, None)
        return [LogMessage(f"{name} is offline")]

    def _greet(self, name: str, hello: Hello, now: float) -> list[Effect]:
        member, errand = self.fleet.members[name], self._open.get(name)
        is_back, fault = member.rejoining or now > member.due_at, member.report and member.report.fault
        if not self.fleet.take_hello(name, hello, now):
            return [*self.fleet.config_for(name, hello, errand.number if errand else _NO_ROUND, now)]
        if is_back:
            self._refused_model.discard(name)
        if errand is None or is_back:
            self._open.pop(name, None)
            self._waiting[name] = min(max(hello.done_with, _NO_ROUND), 2**31) + 1
        notes = [LogMessage(f"{name} is online")] * is_back
        if member.report and member.report.fault not in ("", fault):
            notes.append(LogMessage(f"{name} has the fault {member.report.fault[:40]}", warning=True))
        return [*notes]

    def _finish(self, name: str, errand: _Errand, answer: Kept | WorklistAnswer | Refusal) -> list[Effect]:
        if isinstance(errand.message, Result):
            if self._lacks_model(name):
                self._refused_model.add(name)
        elif self._shortlists and isinstance(answer, WorklistAnswer):
            self._shortlists.take(name, errand.message, answer)
        else:
            self._refused_worklist.add(name)
        self._waiting[name] = errand.number + 1
        return [ErrandDone(name, answer)]

    def _lacks_model(self, name: str) -> bool:
        member = self.fleet.members[name]
        serial = member.serial if member.report and member.report.has_model else None
        return self._model is not None and serial != self._model.serial

    def _next_errand(self, name: str) -> Result | WorklistRequest | None:
        if self._lacks_model(name) and name not in self._refused_model:
            return self._model
        if self._shortlists and name not in self._refused_worklist:
            return self._shortlists.request_for(name)
        return None

    def _send_errands(self, now: float) -> list[Publish]:
        study, settings, sent = self._study, self._study.settings, list[Publish]()
        while self._waiting and len(self._open) < settings.link.uploads_at_once:
            name, number = self._waiting.popitem()
            member = self.fleet.members[name]
            if (message := self._next_errand(name)) is None:
                sent += member.channel.post(Acknowledgement(), study.id, number - 1)
                continue
            self._open[name] = errand = _Errand(
                number, message, now + max(settings.rounds.deadline_s, _MIN_PATIENCE_S)
            )
            sent += self._send(name, message, errand, now)
        return sent

    def _send(self, name: str, message: Message, errand: _Errand, now: float) -> list[Publish]:
        study, member, number = self._study, self.fleet.members[name], errand.number
        channel, signer = member.channel, self.fleet.signer
        if not isinstance(message, Result):
            return channel.send(message, study.id, number, now, errand.give_up_at)
        # Nearly every device has the same number, so the model is signed once.
        if number not in self._frames:
            self._frames = {number: cut(message, study.id, number, signer, channel.frame_bytes)}
        frames = self._frames[number]
        channel.follow(Label(study.id, number, Result), frames, now, errand.give_up_at)
        return [Publish(study.topics.to_device(name), frame) for frame in frames]
