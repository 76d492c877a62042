"""The server's state machine: gather devices, and open and close rounds until the study is done."""

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from wattveil_protocol.errors import InputError, PeerError
from wattveil_protocol.fleet_messages import Farewell
from wattveil_protocol.identity import PublicIdentity
from wattveil_protocol.machine import (
    Effect,
    LogMessage,
    Publish,
    device_of,
    earliest,
    log_dropped,
    packet_bytes,
)
from wattveil_protocol.mechanism import objection_to_fleet
from wattveil_protocol.messages import HEARTBEAT_S, Declaration, Hello, Result
from wattveil_protocol.model import Schema
from wattveil_protocol.randomness import Randomness, system_randomness
from wattveil_protocol.transport.frames import Label
from wattveil_server.fleet.flood import STRANGERS
from wattveil_server.fleet.handout import StudyEnded
from wattveil_server.fleet.members import Fleet, Study
from wattveil_server.study.planner import Planner
from wattveil_server.study.rounds.base import ReleasedSum, RoundContext
from wattveil_server.study.rounds.queries import has_concluded
from wattveil_server.study.scheduler import RoundScheduler
from wattveil_server.study.state import History, RoundClosed, RoundOpened, StudyState
from wattveil_server.study.sums.base import Driver, Summation, Wait
from wattveil_server.study.sums.custodian import CustodianSummation
from wattveil_server.study.sums.pairwise import PairwiseSummation

# A device's word may move the number of a delivery by at most this much.
_MAX_SKIP = 10_000
_GRACE_S = 30.0


class Coordinator:
    """The server's side of one study, as a state machine with no I/O.

    `finished` and `stopped` tell the driver when to end; `stopped` is the reason for giving up.

    With `rehearsal_only` it runs one rehearsal, whatever the hour, and no other round. `previous` is the
    fleet's latest finished study, and `handed_out` the serial number of its present model.
    """

    def __init__(
        self,
        study: Study,
        enrolled: Mapping[str, PublicIdentity],
        planner: Planner,
        history: History,
        randomness: Randomness = system_randomness,
        *,
        rehearsal_only: bool = False,
        previous: StudyEnded | None = None,
        handed_out: int = 0,
    ) -> None:
        self._handed_out = handed_out
        self.state = history.state
        self.finished = False
        self.stopped: str | None = None
        self.rejected_frames = 0
        self.fleet = fleet = Fleet(study)
        self.guard, self.scheduler = fleet.guard, RoundScheduler(study.settings.rounds, history)
        self.oversized: dict[str, str] = {}
        self._study, self._settings = study, study.settings
        self._planner, self._randomness, self._rehearsal_only = planner, randomness, rehearsal_only
        self._summation = _summation_for(study, fleet, history, randomness)
        self._last_round, self._opened = history.last_round, history.opened.copy()
        self._served, self._ended, self._previous = history.served, history.ended, previous or StudyEnded()
        self._give_up_at = math.inf
        self._tried: set[object] = set()
        self._bytes_up = self._bytes_down = 0
        self._consider_at, self._looked_at, self._waiting_for = 0.0, 0.0, "waiting for gateways"
        self._enrolled: Mapping[str, PublicIdentity] | None = enrolled
        self._driver: Driver | None = None
        self._follow_enrolment()
        if history.open_round:
            self.state = self.state or planner.first_state(history.open_round.plan.model.schema)
        self._driver = self._summation.resume(self.state) if self.state else None

    @property
    def activity(self) -> str:
        return self._driver.activity if self._driver else self._waiting_for

    @property
    def subscriptions(self) -> Sequence[str]:
        return self.guard.subscriptions

    @property
    def concluded(self) -> bool:
        """Whether the model is final. It may still have to be handed out."""
        in_round = self._driver is not None and self._driver.plan is not None
        return self.state is not None and has_concluded(self.state, self._opened) and not in_round

    @property
    def is_superseded(self) -> bool:
        """Whether the fleet has been handed a later model than this study's."""
        return self._ended is not None and self._ended.serial < self._handed_out

    @property
    def has_served_all(self) -> bool:
        return self._served.issuperset(self.fleet.holders().values())

    def enrol(self, enrolled: Mapping[str, PublicIdentity]) -> None:
        """These and no others take part, from the next round on, or at once with a custodian."""
        self._enrolled, self._consider_at = enrolled, 0.0

    def late(self, now: float) -> list[str]:
        """Those that missed their last round, or have used half of this step's time."""
        slow = self._driver.asked_before(now - self._settings.rounds.deadline_s / 2) if self._driver else []
        missed = [name for name, member in self.fleet.members.items() if member.online and member.missed]
        return sorted({*slow, *missed})

    def next_wake(self) -> float | None:
        if self.finished or self.stopped:
            return None
        if self._driver and self._driver.follows_enrolment and self._enrolled is not None:
            return 0.0
        return earliest(
            [self._driver.next_wake() if self._driver else self._consider_at, self.guard.next_wake()]
        )

    def wake(self, now: float) -> Sequence[Effect]:
        self.guard.wake(now)
        if self._driver:
            notes = []
            if self._driver.follows_enrolment and self._enrolled is not None:
                notes = self._follow_enrolment()
                self._driver.fleet_changed()
            return self._counted([*notes, *self._driver.wake(now), *self._advance(self._driver, now)])
        if self.finished or self.stopped or now < self._consider_at:
            return []
        notes = [*self._follow_enrolment(), *self.fleet.drop_the_quiet(now), *self._check_sizes()]
        self._looked_at = now
        return notes if self.stopped else self._counted([*notes, *self._between_rounds(now)])

    def receive(self, topic: str, payload: bytes, now: float) -> Sequence[Effect]:
        name, driver = device_of(topic), self._driver
        sender = name if self.fleet.channel_of(name) else STRANGERS
        if sender in self.guard.muted_until:
            return []
        try:
            effects, news = self._take(name, topic, payload, now)
        except PeerError as error:
            self.rejected_frames += 1
            effects, news = [*log_dropped(f"{error}, sent as {name[:64]!r}", self.rejected_frames)], False
        if not news and (muted := self.guard.count(sender, len(payload), now)):
            effects += muted
            if member := self.fleet.members.get(sender):
                member.take_for_gone()
        return self._counted([*effects, *(self._advance(driver, now) if driver else [])])

    def _take(self, name: str, topic: str, payload: bytes, now: float) -> tuple[list[Effect], bool]:
        """What a frame leads to, and whether it brought the round something new."""
        member, channel, driver = self.fleet.members.get(name), self.fleet.channel_of(name), self._driver
        if channel is None:
            raise PeerError("a frame from a gateway that is not enrolled")

        def wanted(label: Label) -> bool:
            return (label.kind in (Hello, Farewell) and member is not None) or (
                driver is not None and driver.wants(name, label)
            )

        arrival = channel.receive(payload, now, wanted)
        self._bytes_up += packet_bytes(topic, payload)
        effects: list[Effect] = [*arrival.replies]
        if isinstance(arrival.message, Hello):
            effects += self._greet(name, arrival.message, now)
        elif isinstance(arrival.message, Farewell):
            self.fleet.take_news(name, arrival.message, now)
        elif driver and arrival.message:
            if member:
                self.fleet.take_news(name, arrival.message, now)
            effects += driver.take(name, arrival.message, now)
        elif driver and arrival.replies:
            driver.look_again(name, now)
        return effects, arrival.news and arrival.label.kind not in (Hello, Farewell)

    def _greet(self, name: str, hello: Hello, now: float) -> Sequence[Effect]:
        member = self.fleet.members[name]
        was_online, restarted, objected = member.online, member.rejoining, member.objection
        if member.shows_twin(hello.instance):
            text = f"{name} is running on two gateways: stop one, and enrol it under a name of its own"
            return [LogMessage(text, warning=True)]
        if not self.fleet.take_hello(name, hello, now):
            last_round = self._driver.joinable_after if self._driver else self._last_round
            effects = [*self.fleet.config_for(name, hello, last_round, now)]
            if member.objection != objected:
                self._consider_at = now
            return effects
        self._notice_lost_rounds(name, hello)
        effects = []
        if self._driver:
            effects += self._driver.greet(name, hello, now)
        elif not self.concluded:
            effects += self._summation.greet(name, self._last_round)
        if not restarted and (was_online or member.objection):
            return effects
        self.scheduler.welcome(name, restarted=restarted)
        # Looking the fleet over takes time in proportion to its size, so a large one is looked at less often.
        self._consider_at = min(
            self._consider_at, max(now, self._looked_at + len(self.fleet.members) // 1000 * 0.05)
        )
        if member.objection:
            return [LogMessage(f"{name} refused this study, as {member.objection}", warning=True), *effects]
        return [LogMessage(f"{name} is online"), *effects]

    def _notice_lost_rounds(self, name: str, hello: Hello) -> None:
        """Stops if a device proves a round that the record lacks. After the last release, none has a cost."""
        stamp = hello.stamp
        if self.concluded:
            if self._driver is None and hello.done_with > self._last_round:
                self._last_round = min(hello.done_with, self._last_round + _MAX_SKIP)
        elif (
            stamp and stamp.number > self._last_round and self.fleet.signer.has_stamped(self._study.id, stamp)
        ):
            self.stopped = (
                f"{name} has seen round {stamp.number}, and the record ends at round {self._last_round}. A "
                "record from a backup lacks charges: put the latest one back, or start another study with "
                "`wattveil init NEW --fleet OLD`"
            )

    def _follow_enrolment(self) -> list[LogMessage]:
        enrolled, self._enrolled = self._enrolled, None
        if enrolled is None:
            return []
        if not self.concluded:
            self.stopped = self.stopped or objection_to_fleet(len(enrolled), self._settings)
        return self.fleet.enrol(enrolled)

    def _check_sizes(self) -> list[LogMessage]:
        known, self.oversized = self.oversized, self.fleet.oversized(self._summation.available())
        news = sorted(self.oversized.keys() - known.keys())
        return [LogMessage(f"{name} is left out, as {self.oversized[name]}", warning=True) for name in news]

    def _between_rounds(self, now: float) -> Sequence[Effect]:
        if self.state and self.concluded:
            return [*self._end(now), *self._deliver(self.state, now)]
        summation, patient, available = self._summation, not self._rehearsal_only, self._summation.available()
        schema = self.state.model.schema if self.state else _usual_schema(available)
        usable = {
            name: each
            for name, each in available.items()
            if each.schema == schema and name not in self.oversized
        }
        needed = self._settings.rounds.least_cohort
        if patient and (reasons := self.fleet.too_few_accept(needed)):
            return self._give_up(reasons, now)
        self._give_up_at = math.inf
        if wait := summation.wait_for_fleet(len(usable), now, patient=patient):
            return self._wait(wait, now)
        if schema is None or len(usable) < needed:
            self.stopped = (
                f"{len(usable)} gateways with the same kind of data are online, and a round needs {needed}"
            )
            return []
        if patient and (start_at := self.scheduler.start_at(now)) > now:
            self._waiting_for, self._consider_at = (
                "waiting for the next round's time",
                min(start_at, now + HEARTBEAT_S),
            )
            return []
        if wait := summation.wait_for_roll_call(now):
            return self._wait(wait, now)
        self.state = state = self.state or self._planner.first_state(schema)
        stream, online = self._randomness(f"cohort {self._last_round + 1}"), summation.candidates(usable)
        context = RoundContext(
            state,
            summation.budget,
            stream.shuffled(list(online)),
            online,
            stream,
            self._opened,
            self._tried,
            self._planner.comparable(state),
        )
        if not (
            plan := self._planner.next_plan(context, rehearse=not patient or bool(self.scheduler.paused))
        ):
            self.stopped = "aborted rounds have used up the privacy budget"
            return []
        plan = replace(plan, stamp=self.fleet.signer.stamp(self._study.id, self._last_round + 1))
        admit = functools.partial(self._planner.admit, state, plan)
        opened, driver = summation.open(self._last_round + 1, plan, admit, now, patient=patient)
        self.scheduler.opened(driver.plan or plan, now)
        return self._drive(opened, driver)

    def _give_up(self, reasons: str, now: float) -> Sequence[Effect]:
        """Stops at once if all have declined. Otherwise the rest have a moment to answer, or to be mended."""
        self._give_up_at = min(self._give_up_at, now + _GRACE_S)
        if now < self._give_up_at and len(self.fleet.objections()) < len(self.fleet.members):
            return self._wait(Wait("waiting for enough gateways to accept the study", self._give_up_at), now)
        self.stopped = reasons
        return []

    def _wait(self, wait: Wait, now: float) -> Sequence[Effect]:
        calls = self.fleet.call(now)
        self._waiting_for, self._consider_at = (
            wait.activity,
            min(wait.until, self.fleet.call_at, now + HEARTBEAT_S),
        )
        return calls

    def _end(self, now: float) -> list[StudyEnded]:
        """Gives a study that has just concluded its serial number. Devices know if the register is behind."""
        if self._ended or not (self.state and self.concluded):
            return []
        serial = self._previous.next_serial(
            each.serial for each in self.fleet.members.values() if each.has_joined
        )
        self._ended = StudyEnded(
            serial, max(now, self._previous.time + 1), self._planner.objection(self.state)
        )
        return [self._ended]

    def _deliver(self, state: StudyState, now: float) -> Sequence[Effect]:
        if self.is_superseded:
            self.finished = True
            return []
        if wait := self._summation.wait_to_deliver(now):
            return self._wait(wait, now)
        ended = self._ended or StudyEnded()
        delivery = self._summation.deliver(
            self._last_round + 1,
            Result(state.model, (), ended.time, ended.serial, bool(ended.held_back)),
            now,
        )
        self.finished = delivery is None
        return self._drive(*delivery) if delivery else []

    def _drive(self, opened: RoundOpened, driver: Driver) -> list[Effect]:
        self._last_round, self._driver = opened.number, driver
        return [opened, *self._advance(driver, opened.time)]

    def _advance(self, driver: Driver, now: float) -> list[Effect]:
        effects = driver.advance(now)
        plan, outcome, state, health, notes = driver.plan, driver.outcome, None, None, []
        if outcome is None or self.state is None:
            return effects
        self._driver, self._consider_at = None, now
        error = None if isinstance(outcome, ReleasedSum) else outcome
        if plan:
            self._summation.closed(driver, now)
            self.fleet.call_afresh()
            self._opened[plan.kind] += driver.has_cost
            notes = [] if self._rehearsal_only else self.scheduler.closed(plan, driver.survivors, error, now)
            if isinstance(outcome, ReleasedSum) and plan.charged:
                state, health = self._planner.absorb(self.state, plan, outcome)
                self.state = state
        self.finished = self._rehearsal_only or plan is None
        self.stopped = self.stopped or self.scheduler.stopped
        up, down, self._bytes_up, self._bytes_down = self._bytes_up, self._bytes_down, 0, 0
        failure = str(error) if error else None
        closed = RoundClosed(driver.number, failure, state, health, driver.attendance, up, down, now)
        return [*effects, closed, *self._end(now), *notes]

    def _counted(self, effects: Sequence[Effect]) -> Sequence[Effect]:
        for effect in effects:
            if isinstance(effect, Publish):
                receivers = self.fleet.count_online() if effect.topic == self._study.topics.to_all else 1
                self._bytes_down += receivers * packet_bytes(effect.topic, effect.payload)
        return effects


def _summation_for(study: Study, fleet: Fleet, history: History, randomness: Randomness) -> Summation:
    if not study.settings.has_custodian:
        return PairwiseSummation(study, fleet, history, randomness)
    if fleet.custodian is None:
        raise InputError(
            "this study needs a custodian: enrol one with `wattveil enrol STUDY --custodian NAME`"
        )
    return CustodianSummation(study, fleet, fleet.custodian, history, randomness)


def _usual_schema(declared: Mapping[str, Declaration]) -> Schema | None:
    counts = Counter(each.schema for each in declared.values())
    return max(counts, key=counts.__getitem__, default=None)
