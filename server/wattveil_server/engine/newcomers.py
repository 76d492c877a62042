"""The server's part in a cold start: whose descriptors to ask for, and who a newcomer's neighbours are."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wattveil_edge.learning.task import NoisedSum
from wattveil_protocol.arrays import Floats
from wattveil_protocol.mechanism import study_cap
from wattveil_protocol.messages import RoundKind
from wattveil_protocol.settings.study import DESCRIPTORS, ColdStart, Settings
from wattveil_server.engine.state import StudyState

# With more noise than this share of their range, descriptors would pick neighbours at random.
_MAX_USEFUL_MULTIPLIER = 0.25
# Heads are asked for once this share of the training is done: until then they have little to tell.
_SETTLED_SHARE = 0.5


@dataclass(frozen=True)
class Errand:
    """A round for a `newcomer`'s sake, or for all of theirs."""

    kind: RoundKind
    names: tuple[str, ...]
    newcomer: str = ""


def distance(one: Sequence[float], other: Sequence[float], weights: Sequence[float]) -> float | None:
    """D of the PortfolioFL-B paper, §5: over the components that both have, their weights scaled to 1."""
    shared = [
        (weight, a - b) for weight, a, b in zip(weights, one, other, strict=False) if not math.isnan(a - b)
    ]
    total = sum(weight for weight, _ in shared)
    return math.sqrt(sum(weight * gap * gap for weight, gap in shared) / total) if total else None


def nearest(
    newcomer: str, state: StudyState, days: Mapping[str, int], rules: ColdStart, count: int
) -> list[str]:
    """Among those whose history is in `days`. By the paper's rules, one that has left cold start counts."""
    own, found = state.descriptors.get(newcomer, ()), []
    for name, history in days.items():
        eligible = history >= rules.least_days or (rules.in_clear and name not in state.cold)
        apart = distance(own, state.descriptors.get(name, ()), rules.descriptor_weights)
        if eligible and name != newcomer and apart is not None:
            found.append((apart, name))
    return [name for _, name in sorted(found)[:count]]


def next_errand(
    state: StudyState, days: Mapping[str, int], settings: Settings, tried: Collection[Errand]
) -> Errand | None:
    rules, least = settings.cold_start, settings.rounds.least_cohort
    waiting = [
        name for name, history in days.items() if history < rules.least_days and name not in state.guides
    ]
    settled = state.trained_rounds >= _SETTLED_SHARE * settings.training.rounds
    asks = bool(waiting) and settled and _asks_neighbours(settings)
    errands = []
    if undescribed := tuple(name for name in days if name not in state.descriptors):
        errands += [Errand("descriptors", undescribed)] * (asks or (rules.in_clear and rules.least_days > 0))
    for name in waiting if asks else ():
        if len(neighbours := nearest(name, state, days, rules, max(rules.neighbours, least))) >= least:
            errands.append(Errand("neighbours", tuple(neighbours), name))
    asked_for = {errand.newcomer for errand in tried} - {""}
    return next((each for each in errands if each not in tried and each.newcomer not in asked_for), None)


def guides_for(
    state: StudyState, cohort: Sequence[str], days: Mapping[str, int], rules: ColdStart, size: int
) -> dict[str, Floats]:
    """By the paper's letter neighbours lend their global heads, which are all the one that is sent anyway."""
    by_letter = {
        name: np.zeros(size, dtype=np.float32)
        for name in cohort
        if rules.in_clear and name in state.cold and nearest(name, state, days, rules, rules.neighbours)
    }
    return by_letter | {name: guide for name, guide in state.guides.items() if name in cohort}


def mean_head(total: NoisedSum, survivors: int) -> Floats:
    """Shrunk toward the global head by the share of it that is noise (James and Stein 1961)."""
    noise = total.values.size * total.deviation**2
    shrink = max(1 - noise / max(float(total.values @ total.values), 1e-30), 0.0)
    return (shrink * total.values / survivors).astype(np.float32)


def _asks_neighbours(settings: Settings) -> bool:
    rules = settings.cold_start
    if rules.anchor != "auto" or settings.privacy.noise == "none":
        return rules.anchor != "global"
    return DESCRIPTORS / (rules.share * study_cap(settings.privacy)) <= _MAX_USEFUL_MULTIPLIER**2
