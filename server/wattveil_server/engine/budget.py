"""How a study's budget is shared out among rounds and devices."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from wattveil_accounting.ledger import Ledger
from wattveil_protocol.mechanism import study_cap
from wattveil_protocol.messages import RoundKind
from wattveil_protocol.secure_sum.pairwise.sizing import MAX_DEVICES
from wattveil_protocol.settings.study import Settings
from wattveil_server.engine.schedules import turns_left
from wattveil_server.engine.state import ERRANDS

EVALUATION_TRIES = 2
# A remainder below this share of the cap would buy a round of pure noise.
_CRUMBS = 1e-7


def planned_rounds(settings: Settings) -> int:
    """Statistics, training and evaluation, if no round is aborted. Errands for newcomers come on top."""
    evaluations = EVALUATION_TRIES if settings.is_capped else 1
    return bool(settings.privacy.statistics_share) + settings.training.rounds + evaluations


@dataclass(frozen=True)
class Allocation:
    """Who takes part in a round, and the μ² that it may cost each of them."""

    cohort: tuple[str, ...]
    mu_squared: float


class BudgetSchedule:
    """A ledger for each device. The server knows whom it picks, so sampling earns no discount."""

    def __init__(self, settings: Settings, spent: Mapping[str, float]) -> None:
        privacy = settings.privacy
        self._settings = settings
        self._noised = settings.is_capped
        self._cap = study_cap(privacy)
        self._ledgers = {name: Ledger(self._cap, total) for name, total in spent.items() if self._noised}

    def grant(self, kind: RoundKind, online: Sequence[str], rounds_left: int) -> Allocation | None:
        """The least charged of `online`, ties going by its order; None if too few can pay."""
        privacy, rounds = self._settings.privacy, self._settings.rounds
        evaluation = privacy.evaluation_share * self._cap
        reserved = 0.0 if kind == "evaluation" else EVALUATION_TRIES * evaluation
        able = [name for name in online if self._ledger(name).spread(1, reserved) > _CRUMBS * self._cap]
        able.sort(key=lambda name: self._ledger(name).spent)
        cohort = able[:MAX_DEVICES]
        if kind == "training" and rounds.cohort and self._settings.paper_a.sampling == "fixed":
            cohort = _stratified(able, rounds.strata)[: rounds.cohort]
        if len(cohort) < (1 if kind == "descriptors" else rounds.least_cohort):
            return None
        most_charged = max(map(self._ledger, cohort), key=lambda ledger: ledger.spent)
        if not self._noised:
            mu_squared = math.inf
        elif kind == "training":
            turns = math.ceil(rounds_left * len(cohort) / len(able)) / rounds_left
            mu_squared = most_charged.spread(
                max(turns * turns_left(self._settings, rounds_left), 1), reserved
            )
        elif kind in ERRANDS:  # Never more than half of what is left, however many newcomers there are.
            mu_squared = min(self._settings.cold_start.share * self._cap, most_charged.spread(2, reserved))
        elif kind == "statistics":  # However often it is retried, half of what is left stays for training.
            mu_squared = min(privacy.statistics_share * self._cap, most_charged.spread(2, reserved))
        else:
            mu_squared = min(evaluation, most_charged.spread(1))
        return Allocation(tuple(sorted(cohort)), mu_squared)

    def charge(self, cohort: Sequence[str], mu_squared: float) -> None:
        """Raises OverCapError, and charges nobody, if anyone would pass the cap."""
        if self._noised:
            self._ledgers |= {name: self._ledger(name).charged(mu_squared) for name in cohort}

    def _ledger(self, name: str) -> Ledger:
        return self._ledgers.get(name) or Ledger(self._cap)


def _stratified(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """An order in which each stratum keeps its own order, and has its share of any first part.

    A device is in the stratum of the first pattern that it matches. The rest form one more.
    """
    strata = defaultdict(list)
    for name in names:
        strata[next((each for each in patterns if fnmatchcase(name, each)), None)].append(name)
    places = {name: (at + 0.5) / len(each) for each in strata.values() for at, name in enumerate(each)}
    return sorted(names, key=places.__getitem__)
