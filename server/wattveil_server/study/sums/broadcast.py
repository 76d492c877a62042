"""A message for the whole fleet that stays open, so that each device can answer whenever it wakes."""

import heapq
import math
from abc import abstractmethod
from collections.abc import Sequence

from wattveil_protocol.errors import PeerError
from wattveil_protocol.machine import Effect, Entry, Publish
from wattveil_protocol.messages import Acknowledgement, Hello, Message, Plan, Refusal, Reminder, Result
from wattveil_protocol.round_kinds import DELIVERY
from wattveil_protocol.transport.frames import Label, cut
from wattveil_protocol.transport.reliable import FIRST_PROBE_S
from wattveil_server.fleet.members import Fleet, Study
from wattveil_server.study.sums.base import Driver

# Answers are stored this many at a time, or after this long.
_BATCH, _BATCH_S = 2_000, 0.2
# A device that has fallen asleep again is sent no more probes after this long, or after the deadline.
_MIN_PATIENCE_S = 60.0


class Broadcast(Driver):
    """A driver that publishes one message, and sends it again to each device that turns up without it.

    An answer is acknowledged only once it is stored, because a sleeping device cannot be asked again.
    No step here takes time in proportion to the fleet.
    """

    follows_enrolment = True

    def __init__(
        self,
        number: int,
        message: Plan | Result,
        answer: type[Message],
        study: Study,
        fleet: Fleet,
        opened: float,
    ) -> None:
        plan = message if isinstance(message, Plan) else None
        super().__init__(number, plan.kind if plan else DELIVERY, plan)
        self._study, self._settings, self._fleet, self._answer = study, study.settings, fleet, answer
        self._label = Label(study.id, number, type(message))
        self._frames = cut(message, study.id, number, fleet.signer, study.settings.link.chunk_bytes)
        self._opened, self._is_published, self._is_open = opened, False, True
        self._stored: set[str] = set()
        self._batch: dict[str, None] = {}
        self._store_at, self._departed = math.inf, 0
        self._timers: list[tuple[float, str]] = []

    @abstractmethod
    def _exclusion(self, name: str) -> str | None:
        """Why this device's answer is of no use."""

    @abstractmethod
    def _accept(self, name: str, message: Message) -> None:
        """Takes an answer in, or raises PeerError."""

    @abstractmethod
    def _entry(self, names: Sequence[str]) -> Entry:
        """What stores this batch of answers."""

    @property
    def joinable_after(self) -> int:
        return self.number - self._is_open

    def wants(self, name: str, label: Label) -> bool:
        is_answer = (label.study, label.number) == (self._study.id, self.number) and label.kind in (
            self._answer,
            Refusal,
        )
        return is_answer and self._awaits(name) and self._fleet.members[name].has_joined

    def take(self, name: str, message: Message, now: float) -> Sequence[Effect]:
        member = self._fleet.members[name]
        member.channel.settle()
        self.attendance.answer_s[name] = [round(now - max(self._opened, member.joined_at), 3)]
        try:
            if reason := message.reason if isinstance(message, Refusal) else self._exclusion(name):
                raise PeerError(reason)
            if isinstance(message, Refusal):
                raise PeerError("it gave no reason")
            self._accept(name, message)
        except PeerError as error:
            self.note_refusal(name, error)
            return self._acknowledge(name)
        self._batch[name], self._store_at = None, min(self._store_at, now + _BATCH_S)
        return []

    def greet(self, name: str, hello: Hello, now: float) -> Sequence[Effect]:
        channel = self._fleet.members[name].channel
        if name in self._batch:
            return []
        if self._awaits(name) and (reason := self._exclusion(name)):
            self.note_refusal(name, reason)
        if not self._awaits(name):
            return self._acknowledge(name)
        if hello.done_with >= self.number:
            return channel.post(Reminder(), self._study.id, self.number)
        # It starts with a probe, as the device may have most of the message already.
        patience_s = max(self._settings.rounds.deadline_s, _MIN_PATIENCE_S)
        channel.follow(self._label, self._frames, now - FIRST_PROBE_S, now + patience_s)
        return self._probe(name, now)

    def fleet_changed(self) -> None:
        """An answer that has come stays, even if its device is revoked."""
        self._departed = len(
            {*self._stored, *self._batch, *self.attendance.refused} - self._fleet.members.keys()
        )

    def look_again(self, name: str, now: float) -> None:
        if (member := self._fleet.members.get(name)) and (at := member.channel.next_wake()) is not None:
            heapq.heappush(self._timers, (at, name))

    def next_wake(self) -> float | None:
        if not self._is_published:
            return 0.0
        return min(self._store_at, self._timers[0][0] if self._timers else math.inf, self._fleet.call_at)

    def wake(self, now: float) -> Sequence[Effect]:
        effects: list[Effect] = [*self._fleet.call(now, self.number)] if self._is_published else []
        while self._timers and self._timers[0][0] <= now:
            at, name = heapq.heappop(self._timers)
            if self._awaits(name) and self._fleet.members[name].channel.next_wake() == at:
                effects += self._probe(name, now)
        return effects

    def _publish(self, now: float) -> list[Effect]:
        if self._is_published:
            return []
        self._is_published, self._opened = True, min(self._opened, now)
        return [Publish(self._study.topics.to_all, frame) for frame in self._frames] if self._is_open else []

    def _store(self, now: float, *, at_once: bool) -> list[Effect]:
        if not self._batch or not (at_once or now >= self._store_at or len(self._batch) >= _BATCH):
            return []
        names, self._batch, self._store_at = list(self._batch), {}, math.inf
        self._stored.update(names)
        return [self._entry(names), *(each for name in names for each in self._acknowledge(name))]

    def _close(self) -> None:
        self._is_open, self._timers = False, []
        answered = self._stored | self.attendance.refused.keys()
        self.attendance.silent.extend(name for name in self._fleet.members if name not in answered)

    @property
    def _answers(self) -> int:
        return len(self._stored) + len(self._batch)

    @property
    def _able(self) -> int:
        """How many devices have answered usefully, or still may."""
        return len(self._fleet.members) + self._departed - len(self.attendance.refused)

    def _awaits(self, name: str) -> bool:
        has_answered = name in self._stored or name in self._batch or name in self.attendance.refused
        return self._is_open and name in self._fleet.members and not has_answered

    def _probe(self, name: str, now: float) -> list[Publish]:
        probes = self._fleet.members[name].channel.wake(now + 1e-6)
        self.look_again(name, now)
        return probes

    def _acknowledge(self, name: str) -> list[Publish]:
        member = self._fleet.members.get(name)
        return member.channel.post(Acknowledgement(), self._study.id, self.number) if member else []
