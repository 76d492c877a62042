"""The device's state machine: find the study, judge each plan, and see its answers delivered."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wattveil_edge.engine.budget import DeviceBudget, Refused
from wattveil_edge.engine.contributor import Contributor
from wattveil_edge.engine.pairwise import Answer, PairwiseExchange
from wattveil_protocol import RELEASE
from wattveil_protocol.errors import InputError, PeerError
from wattveil_protocol.identity import Identity, PublicIdentity
from wattveil_protocol.machine import Effect, Entry, LogMessage, Topics, earliest
from wattveil_protocol.messages import (
    HEARTBEAT_S,
    REVISION,
    Call,
    Declaration,
    Hello,
    Kept,
    Message,
    Plan,
    Refusal,
    Result,
    StudyConfig,
)
from wattveil_protocol.model import Model
from wattveil_protocol.randomness import Randomness, system_randomness
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.transport.frames import MIN_FRAME_BYTES, STUDY_BYTES, Channel, Label, greeting_number
from wattveil_protocol.transport.reliable import ReliableChannel

_FIRST_HELLO_S = 1.0


@dataclass(frozen=True)
class FinishedStudy:
    """A finished study. Its `serial` counts the fleet's studies, and is 0 if release 0.1.0 finished it."""

    time: float
    study: bytes
    settings: Settings
    serial: int = 0

    def is_after(self, other: "FinishedStudy") -> bool:
        return (self.serial, self.time) > (other.serial, other.time)


@dataclass(frozen=True, eq=False)
class ModelReceived(Entry):
    """A model that the server signed: a plan's, or the finished one of a study that has `ended`."""

    model: Model
    ended: FinishedStudy | None = None


@dataclass
class _Membership:
    """Rounds up to `last_round` are over for this device, or under way. It never enters one twice.

    With an `objection` it has declined the study, has no `declaration`, and takes only the finished model.
    """

    study: bytes
    session: bytes
    settings: Settings
    declaration: Declaration | None
    beat: int
    last_round: int
    objection: str = ""


class Device:
    """One device's side of every study. `held_model` tells which finished model it holds intact, if any."""

    def __init__(
        self,
        name: str,
        identity: Identity,
        server: PublicIdentity,
        topics: Topics,
        contributor: Contributor,
        budget: DeviceBudget,
        randomness: Randomness = system_randomness,
        *,
        held_model: Callable[[], FinishedStudy | None] = lambda: None,
    ) -> None:
        self.subscriptions = (topics.to_all, topics.to_device(name))
        self.rejected_frames = 0
        self._name = name
        self._contributor = contributor
        self._budget = budget
        self._randomness = randomness
        channel = Channel(identity, server, name, at_server=False)
        self._channel = ReliableChannel(channel, topics.from_device(name), MIN_FRAME_BYTES)
        self._member: _Membership | None = None
        self._round: PairwiseExchange | None = None
        self._challenge, self._instance = os.urandom(8), os.urandom(4)
        self._held_model = held_model
        self._serial = held.serial if (held := held_model()) else 0
        self._hello_at = self._quiet_until = self._busy_until = 0.0
        self._hello_wait_s = _FIRST_HELLO_S

    @property
    def study(self) -> bytes | None:
        return self._member.study if self._member and not self._member.objection else None

    def is_busy(self, now: float) -> bool:
        """Whether the server may be about to wait for it."""
        return self._round is not None and now < self._busy_until

    def try_again(self) -> None:
        """What kept it from joining a study may have been mended."""
        if self._member is None:
            self._hello_at = self._quiet_until = 0.0

    def next_wake(self) -> float | None:
        return earliest([self._hello_at, self._channel.next_wake()])

    def wake(self, now: float) -> Sequence[Effect]:
        return [*self._channel.wake(now), *(self._hello(now) if now >= self._hello_at else [])]

    def receive(self, topic: str, payload: bytes, now: float) -> Sequence[Effect]:
        try:
            arrival = self._channel.receive(payload, now, self._wants)
        except PeerError as error:
            self.rejected_frames += 1
            # Powers of two only, so that a flood cannot fill the log.
            loud = self.rejected_frames.bit_count() == 1
            return (
                [LogMessage(f"dropped {error} ({self.rejected_frames} so far)", warning=True)] if loud else []
            )
        label, message, member = arrival.label, arrival.message, self._member
        if isinstance(message, StudyConfig):
            return self._join(label.study, message, now)
        if label.kind is Call or member is None or label.study != member.study:
            self._say_hello_soon(now)
            return []
        if message is None:
            return arrival.replies
        return self._answer(member, label, message, now)

    def _wants(self, label: Label) -> bool:
        if label.kind is StudyConfig:
            return True
        if self._member is None or label.study != self._member.study:
            return False
        if label.kind is Result or (label.kind is Plan and not self._member.objection):
            return label.number > self._member.last_round
        return bool(
            self._round and label.number == self._member.last_round and label.kind in self._round.steps
        )

    def _say_hello_soon(self, now: float) -> None:
        self._hello_at = min(self._hello_at, max(now, self._quiet_until))

    def _hello(self, now: float) -> Sequence[Effect]:
        self._quiet_until = now + _FIRST_HELLO_S
        self._hello_at = now + self._hello_wait_s
        self._hello_wait_s = min(2 * self._hello_wait_s, HEARTBEAT_S)
        if (member := self._member) is None:
            hello = Hello(self._challenge, b"", 0, 0, RELEASE, None, REVISION)
            return self._channel.post(hello, bytes(STUDY_BYTES), greeting_number())
        member.beat += 1
        done_with = member.last_round - bool(self._round)
        hello = Hello(
            self._challenge,
            member.session,
            member.beat,
            done_with,
            RELEASE,
            member.declaration,
            REVISION,
            self._instance,
            self._serial,
            member.objection,
        )
        return self._channel.post(hello, member.study, greeting_number())

    def _join(self, study: bytes, config: StudyConfig, now: float) -> Sequence[Effect]:
        if config.challenge != self._challenge:
            return []
        self._challenge = os.urandom(8)
        old, self._member, self._round = self._member, None, None
        self._channel.settle()
        self._channel.frame_bytes = config.settings.link.chunk_bytes
        settings, objection = config.settings, self._budget.objection_to_study(study, config.settings)
        declaration, entries = None, list[Entry]()
        if objection:
            entries.append(Refused(study, 0, objection))
        else:
            entries += self._budget.pin(study, settings)
            try:
                declaration = self._contributor.join(study, settings)
            except InputError as error:
                self._hello_at = self._quiet_until = now + HEARTBEAT_S
                return [*entries, LogMessage(f"cannot join study {study.hex()}: {error}", warning=True)]
            entries.append(LogMessage(f"joined study {study.hex()} with up to {declaration.rows} rows"))
        seen = old.last_round if old and old.study == study else 0
        last_round = max(config.last_round, seen, self._budget.last_round(study))
        self._member = _Membership(
            study, config.session, settings, declaration, config.beat, last_round, objection or ""
        )
        self._hello_wait_s = HEARTBEAT_S
        return [*entries, *self._hello(now)]

    def _answer(self, member: _Membership, label: Label, message: Message, now: float) -> Sequence[Effect]:
        self._channel.settle()
        try:
            if isinstance(message, Plan):
                entries, reply = self._consider(member, label.number, message, now)
            elif isinstance(message, Result):
                member.last_round, self._round = label.number, None
                if self._name not in message.names:
                    return []
                entries, reply = self._take_model(member, message)
            elif self._round:
                entries, reply = self._round.take(message)
        except PeerError as error:
            entries, reply = [], Refusal(str(error))
        if self._round and not self._round.steps:
            self._round = None
        if isinstance(reply, Refusal):
            entries.append(Refused(member.study, label.number, reply.reason))
        effects: list[Effect] = [*entries]
        if reply is not None:
            self._hello_at = now + HEARTBEAT_S
            self._busy_until = until = now + 2 * member.settings.rounds.deadline_s
            effects += self._channel.send(reply, member.study, label.number, now, until)
        if isinstance(message, Plan) and message.weight_bits and message.model.trained_rounds:
            effects.append(ModelReceived(message.model))
        return effects

    def _take_model(self, member: _Membership, result: Result) -> Answer:
        ending = FinishedStudy(result.ended, member.study, member.settings, result.serial)
        if (held := self._held_model()) and held.is_after(ending):
            return [], Refusal("the model that it holds is from a later study")
        self._serial = result.serial
        return [ModelReceived(result.model, ending)], Kept()

    def _consider(self, member: _Membership, number: int, plan: Plan, now: float) -> Answer:
        member.last_round, self._round = number, None
        if self._name not in plan.cohort:
            self._say_hello_soon(now)  # The server may take this device for gone.
            return [], None
        settings = member.settings
        summed_with = min(len(plan.cohort), settings.groups.size or len(plan.cohort)) if plan.blocks else None
        objection = self._budget.objection(member.study, settings, summed_with, plan.releases(settings))
        if reason := objection or self._contributor.check_plan(plan):
            return [], Refusal(reason)
        # From here on, the messages are the same whatever the data.
        contribution = self._contributor.contribute(plan, self._randomness(f"training {number}"))
        self._round = PairwiseExchange(
            member.study, number, settings, plan, contribution, self._budget, self._randomness
        )
        entries, offer = self._round.offer()
        notes = (LogMessage(f"round {number}: {remark}") for remark in contribution.remarks)
        return [*notes, *contribution.entries, *entries], offer
