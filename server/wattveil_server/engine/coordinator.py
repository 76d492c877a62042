"""The server's state machine: gather devices, and open and close rounds until the study is done."""

import functools
import math
from collections.abc import Mapping, Sequence

from wattveil_accounting.ledger import cost
from wattveil_edge.learning.privacy_units import UNITS
from wattveil_protocol.errors import PeerError
from wattveil_protocol.identity import PublicIdentity
from wattveil_protocol.machine import Effect, LogMessage, Publish, device_of, earliest, packet_bytes
from wattveil_protocol.messages import HEARTBEAT_S, REVISION, Hello, Plan, Result
from wattveil_protocol.randomness import Randomness, system_randomness
from wattveil_protocol.transport.frames import Label, Signer
from wattveil_server.engine.budget import BudgetSchedule
from wattveil_server.engine.fleet import Fleet, Study
from wattveil_server.engine.flood import STRANGERS, FloodGuard
from wattveil_server.engine.planner import Planner
from wattveil_server.engine.round import Delivery, Round
from wattveil_server.engine.round_driver import RoundDriver
from wattveil_server.engine.rounds.base import ReleasedSum, RoundContext
from wattveil_server.engine.rounds.queries import has_concluded
from wattveil_server.engine.scheduler import RoundScheduler
from wattveil_server.engine.state import History, RoundClosed, RoundOpened, StudyEnded, StudyState, holder

# A device's word may move a round's number or the fleet's count of studies by at most this much.
_MAX_SKIP = 10_000


class Coordinator:
    """The server's side of one study, as a state machine with no I/O.

    `finished` and `stopped` tell the driver when to end; `stopped` is the reason for giving up.

    With `rehearsal_only` it runs one rehearsal, whatever the hour, and no other round. `previous` is the
    fleet's latest finished study.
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
    ) -> None:
        self.state = history.state
        self.finished = False
        self.stopped: str | None = None
        self.activity = "waiting for devices"
        self.rejected_frames = 0
        self.fleet, self.guard = Fleet(study), FloodGuard(study.topics)
        self.scheduler = RoundScheduler(study.settings.rounds, history)
        self._study, self._settings = study, study.settings
        self._planner, self._randomness, self._rehearsal_only = planner, randomness, rehearsal_only
        self._signer = Signer(study.identity)
        self._budget = BudgetSchedule(study.settings, history.spent)
        self._last_round, self._opened = history.last_round, history.opened.copy()
        self._served, self._ended, self._previous = history.served, history.ended, previous or StudyEnded()
        self.oversized: dict[str, str] = {}
        self._driver: RoundDriver | None = None
        self._tried: set[object] = set()
        self._bytes_up = self._bytes_down = 0
        self._consider_at, self._gathered_by = 0.0, math.inf
        self._enrolled: Mapping[str, PublicIdentity] | None = enrolled
        self._follow_enrolment()

    @property
    def subscriptions(self) -> Sequence[str]:
        return self.guard.subscriptions

    @property
    def concluded(self) -> bool:
        """Whether the model is final. It may still have to be handed out."""
        in_round = self._driver is not None and isinstance(self._driver.round, Round)
        return self.state is not None and has_concluded(self.state, self._opened) and not in_round

    @property
    def has_served_all(self) -> bool:
        return self._served.issuperset(self._holders().values())

    def enrol(self, enrolled: Mapping[str, PublicIdentity]) -> None:
        """These and no others take part, from the next round on."""
        self._enrolled, self._consider_at = enrolled, 0.0

    def late(self, now: float) -> list[str]:
        """Those that missed their last round, or have used half of this step's time."""
        slow = self._driver.asked_before(now - self._settings.rounds.deadline_s / 2) if self._driver else []
        missed = [name for name, member in self.fleet.members.items() if member.online and member.missed]
        return sorted({*slow, *missed})

    def next_wake(self) -> float | None:
        if self.finished or self.stopped:
            return None
        return earliest(
            [self._driver.next_wake() if self._driver else self._consider_at, self.guard.next_wake()]
        )

    def wake(self, now: float) -> Sequence[Effect]:
        self.guard.wake(now)
        if self._driver:
            return self._counted([*self._driver.wake(now), *self._advance(self._driver, now)])
        if self.finished or self.stopped or now < self._consider_at:
            return []
        notes = [*self._follow_enrolment(), *self.fleet.drop_the_quiet(now), *self._check_sizes()]
        return self._counted([*notes, *self._between_rounds(now)])

    def receive(self, topic: str, payload: bytes, now: float) -> Sequence[Effect]:
        name, driver = device_of(topic), self._driver
        sender = name if name in self.fleet.members else STRANGERS
        if sender in self.guard.muted_until:
            return []
        try:
            effects, news = self._take(name, topic, payload, now)
        except PeerError as error:
            self.rejected_frames += 1
            # Powers of two only, so that a flood cannot fill the log.
            text = f"dropped {error}, sent as {name[:64]!r} ({self.rejected_frames} so far)"
            effects, news = (
                [LogMessage(text, warning=True)] if self.rejected_frames.bit_count() == 1 else [],
                False,
            )
        if not news and (muted := self.guard.count(sender, len(payload), now)):
            effects += muted
            if member := self.fleet.members.get(sender):
                member.take_for_gone()
        return self._counted([*effects, *(self._advance(driver, now) if driver else [])])

    def _take(self, name: str, topic: str, payload: bytes, now: float) -> tuple[list[Effect], bool]:
        """What a frame leads to, and whether it brought the round something new."""
        member, driver = self.fleet.members.get(name), self._driver
        if member is None:
            raise PeerError("a frame from a device that is not enrolled")

        def wanted(label: Label) -> bool:
            return label.kind is Hello or (driver is not None and driver.wants(name, label))

        arrival = member.channel.receive(payload, now, wanted)
        self._bytes_up += packet_bytes(topic, payload)
        effects: list[Effect] = [*arrival.replies]
        if isinstance(arrival.message, Hello):
            effects += self._greet(name, arrival.message, now)
        elif driver and arrival.message:
            member.heard_at = now
            driver.take(name, arrival.message, now)
        elif driver and arrival.replies:
            driver.look_again(now)
        return effects, arrival.news and arrival.label.kind is not Hello

    def _greet(self, name: str, hello: Hello, now: float) -> Sequence[Effect]:
        member = self.fleet.members[name]
        was_online, restarted = member.online, member.rejoining
        if member.shows_twin(hello.instance):
            text = f"{name} is running on two gateways: stop one, and enrol it under a name of its own"
            return [LogMessage(text, warning=True)]
        if not self.fleet.take_hello(member, hello, now):
            return self.fleet.config_for(name, hello, self._last_round, now)
        if self._driver and hello.done_with >= self._last_round:
            self._driver.give_up_on(name)  # It has restarted, and lost this round's keys.
        if hello.done_with > self._last_round:
            self._notice_lost_rounds(name, hello.done_with)
        if not restarted and (was_online or member.objection):
            return []
        self.scheduler.welcome(name, restarted=restarted)
        self._consider_at = min(self._consider_at, now)
        if member.objection:
            return [LogMessage(f"{name} refused this study, as {member.objection}", warning=True)]
        return [LogMessage(f"{name} is online")]

    def _notice_lost_rounds(self, name: str, seen: int) -> None:
        """A device knows of rounds that the record lacks. After the last release, those cost nothing."""
        if not self.concluded:
            self.stopped = (
                f"{name} has seen round {seen}, and the record ends at round {self._last_round}. A record "
                "from a backup lacks charges: put the latest one back, or start another study with "
                f"`wattveil init NEW --fleet OLD`. If the record is the latest, revoke {name}"
            )
        elif self._driver is None:
            self._last_round = min(seen, self._last_round + _MAX_SKIP)

    def _follow_enrolment(self) -> list[LogMessage]:
        enrolled, self._enrolled = self._enrolled, None
        if enrolled is None:
            return []
        self.guard.listen_to(enrolled)
        return self.fleet.enrol(enrolled)

    def _check_sizes(self) -> list[LogMessage]:
        known, self.oversized = self.oversized, self.fleet.oversized()
        news = sorted(self.oversized.keys() - known.keys())
        return [LogMessage(f"{name} is left out, as {self.oversized[name]}", warning=True) for name in news]

    def _between_rounds(self, now: float) -> Sequence[Effect]:
        if self.state and self.concluded:
            return [*self._end(now), *self._deliver(self.state, now)]
        least, online = self._settings.rounds.least_cohort, self.fleet.online()
        schema = self.state.model.schema if self.state else self.fleet.usual_schema()
        names = [
            name
            for name, declared in online.items()
            if declared.schema == schema and name not in self.oversized
        ]
        shortage = f"{len(names)} devices with the same kind of data are online, and a round needs {least}"
        if len(names) < least and not self._rehearsal_only:
            self._gathered_by = math.inf
            return self._wait(f"waiting for devices: {shortage}", now, math.inf)
        if self._is_gathering(now):
            return self._wait("waiting for the rest of the fleet", now, self._gathered_by)
        if schema is None or len(names) < least:
            self.stopped = shortage
            return []
        if not self._rehearsal_only and (start_at := self.scheduler.start_at(now)) > now:
            self.activity = "waiting for the next round's time"
            self._consider_at = min(start_at, now + HEARTBEAT_S)
            return []
        self.state = state = self.state or self._planner.first_state(schema)
        stream = self._randomness(f"cohort {self._last_round + 1}")
        context = RoundContext(
            state, self._budget, stream.shuffled(names), online, stream, self._opened, self._tried
        )
        if plan := self._planner.next_plan(
            context, rehearse=self._rehearsal_only or bool(self.scheduler.paused)
        ):
            return self._open(plan, state, now)
        self.stopped = "aborted rounds have used up the privacy budget"
        return []

    def _is_gathering(self, now: float) -> bool:
        """After a start or an abort, the absent have one deadline to appear."""
        absent = any(
            not (member.online or member.objection or name in self.guard.muted_until)
            for name, member in self.fleet.members.items()
        )
        self._gathered_by = min(self._gathered_by, now + self._settings.rounds.deadline_s * absent)
        return now < self._gathered_by

    def _wait(self, activity: str, now: float, until: float) -> Sequence[Effect]:
        calls = self.fleet.call(self._signer, now)
        self.activity, self._consider_at = activity, min(until, self.fleet.call_at, now + HEARTBEAT_S)
        return calls

    def _open(self, plan: Plan, state: StudyState, now: float) -> list[Effect]:
        settings, online = self._settings, self.fleet.online()
        releases = plan.releases(settings) if plan.charged else ()
        self._budget.charge(plan.cohort, cost(releases))
        self._last_round += 1
        self._opened[plan.kind] += 1
        whole_device = UNITS[settings.privacy.unit].whole_device
        units = {name: 1 if whole_device else online[name].rows for name in plan.cohort}
        judge = functools.partial(self._planner.admit, state, plan, units)
        robust = all(self.fleet.members[name].revision >= REVISION for name in plan.cohort)
        round_ = Round(
            self._study.id, self._last_round, plan, units, judge, settings, self._randomness, robust=robust
        )
        self.scheduler.opened(round_, now)
        return self._drive(round_, RoundOpened(self._last_round, plan.kind, plan.cohort, releases, now))

    def _end(self, now: float) -> list[StudyEnded]:
        """Gives a study that has just concluded its serial number. Devices know if the register is behind."""
        if self._ended or not self.concluded:
            return []
        held = max((member.serial for member in self.fleet.members.values()), default=0)
        serial = min(max(held, self._previous.serial), self._previous.serial + _MAX_SKIP) + 1
        self._ended = StudyEnded(serial, max(now, self._previous.time + 1))
        return [self._ended]

    def _deliver(self, state: StudyState, now: float) -> Sequence[Effect]:
        """To every device, even one that had the model before: its copy may be damaged."""
        if self._is_gathering(now):
            return self._wait("waiting for devices, to hand out the model", now, self._gathered_by)
        reachable = {name for name, member in self.fleet.members.items() if member.is_reachable}
        names = tuple(sorted(reachable - self.guard.muted_until.keys()))
        if not (names and self._ended):
            self.finished = True
            return []
        self._last_round += 1
        opened = RoundOpened(self._last_round, "delivery", names, (), now)
        result = Result(state.model, names, self._ended.time, self._ended.serial)
        return self._drive(Delivery(self._last_round, result, self._holders()), opened)

    def _holders(self) -> dict[str, str]:
        return {name: holder(name, member.public) for name, member in self.fleet.members.items()}

    def _drive(self, round_: Round | Delivery, opened: RoundOpened) -> list[Effect]:
        study, self.activity = self._study, f"in round {opened.number} ({opened.kind})"
        self._driver = RoundDriver(
            round_, study.id, self.fleet.members, study.settings, self._signer, study.topics
        )
        return [opened, *self._advance(self._driver, opened.time)]

    def _advance(self, driver: RoundDriver, now: float) -> list[Effect]:
        effects = driver.advance(now, self.guard.muted_until)
        round_, outcome, state, health, notes = driver.round, driver.outcome, None, None, []
        if outcome is None or self.state is None:
            return effects
        self._driver, self._consider_at = None, now
        error = None if isinstance(outcome, ReleasedSum) else outcome
        if isinstance(round_, Round):
            self.fleet.take_attendance(round_.plan.cohort, round_.attendance.silent, aborted=bool(error))
            self.fleet.call_afresh()
            self._gathered_by = math.inf if error else now
            notes = [] if self._rehearsal_only else self.scheduler.closed(round_, error, now)
            if isinstance(outcome, ReleasedSum) and round_.plan.charged:
                state, health = self._planner.absorb(self.state, round_.plan, outcome)
                self.state = state
        self.finished = self._rehearsal_only or isinstance(round_, Delivery)
        self.stopped = self.stopped or self.scheduler.stopped
        up, down, self._bytes_up, self._bytes_down = self._bytes_up, self._bytes_down, 0, 0
        failure = str(error) if error else None
        return [
            *effects,
            RoundClosed(round_.number, failure, state, health, round_.attendance, up, down, now),
            *self._end(now),
            *notes,
        ]

    def _counted(self, effects: Sequence[Effect]) -> Sequence[Effect]:
        for effect in effects:
            if isinstance(effect, Publish):
                receivers = len(self.fleet.online()) if effect.topic == self._study.topics.to_all else 1
                self._bytes_down += receivers * packet_bytes(effect.topic, effect.payload)
        return effects
