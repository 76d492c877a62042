"""The way to sum through a custodian. No device waits for another, so a fleet may sleep."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

from wattveil_accounting.ledger import cost
from wattveil_protocol.custodian_terms import plan_for
from wattveil_protocol.machine import Effect, Entry, earliest
from wattveil_protocol.messages import Acknowledgement, Declaration, Kept, Message, Plan, Result
from wattveil_protocol.randomness import Randomness
from wattveil_protocol.round_kinds import DELIVERY
from wattveil_server.fleet.members import CustodianMember, Fleet, Study
from wattveil_server.study.budget import BudgetSchedule
from wattveil_server.study.rounds.base import ReleasedSum
from wattveil_server.study.state import (
    EVERY_DEVICE,
    AnswersStored,
    History,
    OpenRound,
    RoundOpened,
    StudyState,
)
from wattveil_server.study.sums.base import Admit, Driver, Summation, Wait
from wattveil_server.study.sums.broadcast import Broadcast
from wattveil_server.study.sums.custodian_round import CustodianRound

# The ring allows a device that has not yet declared its size this many times the largest that has.
_UNKNOWN_SIZE = 4
# The model is on offer for this long to a device that took part and has not come for it.
MAX_DELIVERY_S = 2 * 86_400.0


class CustodianSummation(Summation):
    """The way to sum of `privacy.noise = "custodian"`."""

    def __init__(
        self, study: Study, fleet: Fleet, custodian: CustodianMember, history: History, randomness: Randomness
    ) -> None:
        super().__init__(study, fleet, randomness)
        self.budget = BudgetSchedule(study.settings, history.spent, min_cohort=1)
        self._custodian, self._open_round = custodian, history.open_round
        self._served, self._took_part = history.served, set(history.took_part)
        self._gathered_by = math.inf

    def available(self) -> dict[str, Declaration]:
        """All that have declared their data since the server started, awake or not."""
        return {name: each.declaration for name, each in self._fleet.members.items() if each.declaration}

    def wait_for_fleet(self, usable: int, now: float, *, patient: bool) -> Wait | None:
        """The first few show the fleet's kind of data and its sizes, and whether the record is up to date."""
        rounds = self._settings.rounds
        self._gathered_by = min(self._gathered_by, now + rounds.deadline_s)
        if usable >= rounds.least_cohort or not (patient or now < self._gathered_by):
            return None
        text = (
            f"waiting for gateways: {usable} with the same kind of data have "
            f"joined, and a round needs {rounds.least_cohort}"
        )
        return Wait(text, math.inf if patient else self._gathered_by)

    def candidates(self, usable: Mapping[str, Declaration]) -> Mapping[str, Declaration]:
        self._known_units = [self._fleet.units(name) for name in usable]
        rows = statistics.median_low(each.rows for each in usable.values())
        return {EVERY_DEVICE: replace(next(iter(usable.values())), rows=rows)}

    def open(
        self, number: int, plan: Plan, admit: Admit, now: float, *, patient: bool
    ) -> tuple[RoundOpened, Driver]:
        settings, devices, known = self._settings, len(self._fleet.members), self._known_units
        releases = plan.releases(settings) if plan.charged else ()
        self.budget.charge([EVERY_DEVICE], cost(releases))
        units = sum(known) + (devices - len(known)) * max(known) * (
            1 if self._fleet.is_one_unit_each else _UNKNOWN_SIZE
        )
        terms = plan_for(
            plan.blocks, self._custodian.public.exchange, devices, units, settings.secure_sum.ring_bits
        )
        plan = replace(plan, cohort=(), custodian=terms)
        progress = OpenRound(plan, self._fleet.max_rows(self.available()), now, AnswersStored(number, {}))
        deferred = tuple(each.channel for each in releases)
        self._fleet.call_afresh(now + settings.rounds.deadline_s / 2)
        driver = CustodianRound(
            progress, self._study, self._fleet, self._custodian, self._randomness, patient=patient
        )
        return RoundOpened(number, plan.kind, (), releases, now, deferred, devices, progress), driver

    def resume(self, state: StudyState) -> Driver | None:
        if self._open_round is None:
            return None
        # The stored plan has rounded weights. With the exact ones, its frames are the same as before.
        progress = replace(self._open_round, plan=replace(self._open_round.plan, model=state.model))
        return CustodianRound(progress, self._study, self._fleet, self._custodian, self._randomness)

    def closed(self, driver: Driver, now: float) -> None:
        self._took_part.update(driver.survivors)

    def greet(self, name: str, last_round: int) -> Sequence[Effect]:
        return self._fleet.members[name].channel.post(Acknowledgement(), self._study.id, last_round)

    def deliver(self, number: int, result: Result, now: float) -> tuple[RoundOpened, Driver] | None:
        holders = self._fleet.holders()
        lacking = {name for name, each in holders.items() if each not in self._served}
        expected = lacking & (self._took_part | self.available().keys())
        driver = _OpenDelivery(number, result, self._study, self._fleet, holders, expected, now)
        return RoundOpened(number, DELIVERY, (), (), now), driver


class _OpenDelivery(Broadcast):
    """The finished model, on offer until each `expected` device has it. The others get one deadline."""

    def __init__(
        self,
        number: int,
        result: Result,
        study: Study,
        fleet: Fleet,
        holders: Mapping[str, str],
        expected: set[str],
        now: float,
    ) -> None:
        super().__init__(number, result, Kept, study, fleet, now)
        self._holders, self._expected = holders, expected

    def take(self, name: str, message: Message, now: float) -> Sequence[Effect]:
        self._expected.discard(name)
        return super().take(name, message, now)

    def fleet_changed(self) -> None:
        super().fleet_changed()
        self._holders = {**self._holders, **self._fleet.holders()}
        self._expected &= self._fleet.members.keys()

    def next_wake(self) -> float | None:
        return earliest([super().next_wake(), self._end_at])

    def advance(self, now: float) -> list[Effect]:
        effects = self._publish(now)
        self.activity = f"handing out the model: {len(self._expected):,} gateways have yet to wake for it"
        is_over = now >= self._end_at or self._answers >= self._able
        effects += self._store(now, at_once=is_over)
        if is_over:
            self._close()
            self.outcome = ReleasedSum({}, len(self._stored))
        return effects

    @property
    def _end_at(self) -> float:
        return self._opened + max(self._settings.rounds.deadline_s, MAX_DELIVERY_S * bool(self._expected))

    def _exclusion(self, name: str) -> str | None:
        return None

    def _accept(self, name: str, message: Message) -> None:
        """The answer holds nothing but the news that the device has the model."""

    def _entry(self, names: Sequence[str]) -> Entry:
        return AnswersStored(self.number, {self._holders[name]: b"" for name in names})
