"""The theft paper's ε for a study that ran its Algorithm 4. None of these is a guarantee."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from wattveil_accounting.accountants import ACCOUNTANTS, PAPER_ESTIMATE, Usage, moments, schedule_trajectory
from wattveil_accounting.gaussian import epsilon_for
from wattveil_accounting.ledger import Release
from wattveil_protocol.settings.study import Settings
from wattveil_server.study.state import Health

# Each round's cohort, and its health if it trained.
RoundsRun: TypeAlias = Sequence[tuple[Sequence[str], Health | None]]
# The one order at which the moments accountant gives the paper's Table 2.
_PAPERS_ORDER = 2.5
ESTIMATES: Mapping[str, Callable[[Usage], float]] = {
    **{name: each.epsilon for name, each in ACCOUNTANTS.items() if name != "exact"},
    "moments at order 2.5": lambda usage: moments(usage, [_PAPERS_ORDER]),
}


def paper_figures(settings: Settings, rounds: RoundsRun) -> dict[str, Any] | None:
    """The ε of each of the theft paper's accountants.

    `updates_alone` is the updates' exact ε, as if nothing else had left a device and C_t were public.
    """
    rules, reference, delta = settings.paper_a, settings.clip.bound, settings.privacy.delta
    trained = [(cohort, health) for cohort, health in rounds if health]
    if not trained or settings.privacy.noise == "none":
        return None
    devices = len({name for cohort, _ in rounds for name in cohort})
    rate = min(
        (settings.rounds.cohort or statistics.fmean(len(cohort) for cohort, _ in trained)) / devices, 1.0
    )
    is_local, spent = settings.privacy.noise == "local", dict[str, float]()
    releases = []
    for cohort, health in trained:
        deviation = rules.noise_multiplier * (health.clip_bound if is_local else reference)
        releases.append(Release("update", health.clip_bound, deviation))
        mu = health.clip_bound * (1.0 if is_local else health.largest_weight) / deviation
        spent |= {name: spent.get(name, 0.0) + mu * mu for name in cohort}
    usage = Usage(releases, delta, rate, 0.0 if is_local else reference)
    epsilons = {name: each(usage) for name, each in ESTIMATES.items()}
    return {
        "epsilon": epsilons["local" if is_local else "schedule-aware"],
        "label": PAPER_ESTIMATE,
        "accountants": epsilons,
        "by_round": schedule_trajectory(usage),
        "clip_bounds": [each.sensitivity for each in releases],
        "sampling_rate": rate,
        "updates_alone": epsilon_for(math.sqrt(max(spent.values())), delta),
    }
