"""The way to sum with pairwise masks. It needs a cohort that is online together."""

import math
from dataclasses import replace

from wattveil_accounting.ledger import cost
from wattveil_protocol.messages import Declaration, Plan, Result
from wattveil_protocol.randomness import Randomness
from wattveil_protocol.round_kinds import DELIVERY
from wattveil_server.fleet.members import Fleet, Study
from wattveil_server.study.budget import BudgetSchedule
from wattveil_server.study.rounds.base import ReleasedSum
from wattveil_server.study.state import History, RoundOpened
from wattveil_server.study.sums.base import Admit, Driver, Summation, Wait
from wattveil_server.study.sums.pairwise_round import Delivery, Round
from wattveil_server.study.sums.script_driver import ScriptDriver


class PairwiseSummation(Summation):
    """The default way to sum. A device is charged for a sum only when it is asked for its upload."""

    def __init__(self, study: Study, fleet: Fleet, history: History, randomness: Randomness) -> None:
        super().__init__(study, fleet, randomness)
        self.budget = BudgetSchedule(study.settings, history.spent)
        self._gathered_by, self._most_enrolled = math.inf, history.most_enrolled

    def available(self) -> dict[str, Declaration]:
        return self._fleet.online()

    def wait_for_fleet(self, usable: int, now: float, *, patient: bool) -> Wait | None:
        rounds = self._settings.rounds
        quorum = self._fleet.quorum(rounds.quorum or 0.0)
        if patient and usable < max(quorum, rounds.least_cohort):
            self._gathered_by = math.inf
            needed = f"{quorum} (rounds.quorum)" if quorum > rounds.least_cohort else rounds.least_cohort
            return Wait(
                f"waiting for gateways: {usable} with the same kind of "
                f"data are online, and a round needs {needed}"
            )
        return self._gathering("waiting for the rest of the fleet", now)

    def wait_for_roll_call(self, now: float) -> Wait | None:
        """An idle device says Hello rarely, so those not heard from lately must speak up first."""
        if not self._fleet.doubt_the_quiet(now):
            return None
        self._gathered_by = math.inf
        return self._gathering("waiting for the rest of the fleet", now)

    def open(
        self, number: int, plan: Plan, admit: Admit, now: float, *, patient: bool
    ) -> tuple[RoundOpened, Driver]:
        settings, members = self._settings, self._fleet.members
        self._most_enrolled = max(self._most_enrolled, len(members))
        plan = replace(plan, enrolled=self._most_enrolled)
        releases = plan.releases(settings) if plan.charged else ()
        in_sum = plan.sum_releases(settings.privacy.noise) if plan.charged else ()
        at_once = [each for each in releases if each not in in_sum]
        self.budget.charge(plan.cohort, cost(at_once))
        max_rows = self._fleet.max_rows(self.available())

        def units(name: str) -> int:
            return min(self._fleet.units(name), max_rows)

        round_ = Round(self._study.id, number, plan, units, admit, settings, self._randomness)
        driver = ScriptDriver(
            round_, self._study, self._fleet, lambda names: self.budget.charge(names, cost(in_sum))
        )
        driver.has_cost = bool(at_once) or not in_sum
        deferred = tuple(each.channel for each in in_sum)
        return RoundOpened(number, plan.kind, plan.cohort, releases, now, deferred, len(members)), driver

    def closed(self, driver: Driver, now: float) -> None:
        aborted = not isinstance(driver.outcome, ReleasedSum)
        self._fleet.take_attendance(
            driver.plan.cohort if driver.plan else (), driver.attendance.silent, aborted=aborted
        )
        self._gathered_by = math.inf if aborted else now

    def wait_to_deliver(self, now: float) -> Wait | None:
        return self._gathering("waiting for gateways, to hand out the model", now)

    def deliver(self, number: int, result: Result, now: float) -> tuple[RoundOpened, Driver] | None:
        fleet = self._fleet
        reachable = {name for name, member in fleet.members.items() if member.is_reachable}
        if not (names := tuple(sorted(reachable - fleet.guard.muted_until.keys()))):
            return None
        delivery = Delivery(number, replace(result, names=names), fleet.holders())
        return RoundOpened(number, DELIVERY, names, (), now), ScriptDriver(delivery, self._study, fleet)

    def _gathering(self, activity: str, now: float) -> Wait | None:
        """After a start or an abort, the absent have one deadline to appear."""
        absent = any(
            not (member.online or member.objection or name in self._fleet.guard.muted_until)
            for name, member in self._fleet.members.items()
        )
        self._gathered_by = min(self._gathered_by, now + self._settings.rounds.deadline_s * absent)
        return Wait(activity, self._gathered_by) if now < self._gathered_by else None
