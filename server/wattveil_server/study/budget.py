"""How a study's budget is shared out among rounds and devices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wattveil_accounting.ledger import Ledger
from wattveil_protocol.mechanism import study_cap
from wattveil_protocol.settings.privacy import Privacy
from wattveil_protocol.settings.study import Settings

EVALUATION_TRIES = 2
# A remainder below this share of the cap would buy a round of pure noise.
_CRUMBS = 1e-7


def planned_rounds(settings: Settings) -> int:
    """The number of statistics, training and evaluation rounds, if none is aborted."""
    evaluations = EVALUATION_TRIES if settings.is_capped else 1
    return bool(settings.privacy.statistics_share) + settings.training.rounds + evaluations


@dataclass(frozen=True)
class Allocation:
    """Who takes part in a round, and the μ² that it may cost each of them. It may be for one `newcomer`."""

    cohort: tuple[str, ...]
    mu_squared: float
    newcomer: str = ""


class BudgetSchedule:
    """The server's ledger for each device. The server knows whom it picks, so sampling earns no discount."""

    def __init__(
        self, privacy: Privacy, spent: Mapping[str, float], min_cohort: int, *, noised: bool
    ) -> None:
        self._evaluation_share, self._min_cohort = privacy.evaluation_share, min_cohort
        self._noised = noised
        self._cap = study_cap(privacy)
        self._ledgers = {name: Ledger(self._cap, total) for name, total in spent.items() if self._noised}

    def able_to_pay(self, names: Sequence[str], *, from_reserve: bool = False) -> list[str]:
        """Those with budget left, the least charged first. The reserve is kept for the evaluation."""
        reserved = self._reserved(from_reserve)
        able = [name for name in names if self._ledger(name).spread(1, reserved) > _CRUMBS * self._cap]
        return sorted(able, key=lambda name: self._ledger(name).spent)

    def allocate(
        self,
        names: Sequence[str],
        *,
        share: float = math.inf,
        turns: float = 1,
        from_reserve: bool = False,
        min_cohort: int | None = None,
    ) -> Allocation | None:
        """One of `turns` equal parts of what the most charged has left, but at most `share` of the cap.

        It is None if the names are too few for a round.
        """
        if len(names) < (min_cohort or self._min_cohort):
            return None
        most_charged = max(map(self._ledger, names), key=lambda ledger: ledger.spent)
        mu_squared = min(share * self._cap, most_charged.spread(turns, self._reserved(from_reserve)))
        return Allocation(tuple(sorted(names)), mu_squared if self._noised else math.inf)

    def charge(self, cohort: Sequence[str], mu_squared: float) -> None:
        """Raises OverCapError, and charges nobody, if anyone would pass the cap."""
        if self._noised:
            self._ledgers |= {name: self._ledger(name).charged(mu_squared) for name in cohort}

    def _reserved(self, from_reserve: bool) -> float:
        return 0.0 if from_reserve else EVALUATION_TRIES * (self._evaluation_share * self._cap)

    def _ledger(self, name: str) -> Ledger:
        return self._ledgers.get(name) or Ledger(self._cap)
