"""From the runs of a plan to its table, and to whether its criterion was met."""

import math
import statistics
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from wattveil_protocol.as_json import Inline
from wattveil_protocol.settings.simulation import Attack
from wattveil_studies.declaration import VERSION
from wattveil_studies.plan import Criterion
from wattveil_studies.sweep import Result

Measures: TypeAlias = dict[str, float | None]


@dataclass(frozen=True)
class Verdict:
    """Each arm's value for a criterion, and whether all of them meet it."""

    values: dict[str, float | None]
    met: bool


@dataclass(frozen=True)
class JudgedCriterion:
    """A criterion, with its verdict and that of its sensitivity checks, if it has any."""

    criterion: Inline[Criterion]
    verdict: Inline[Verdict]
    sensitivity: Verdict | None


@dataclass(frozen=True, kw_only=True)
class ExperimentResult:
    """An experiment, as `result.json` holds it. `stopped` says why each of its arms stopped early."""

    format: int = VERSION
    question: str
    quick: bool
    seeds: list[int]
    mape_floor_w: list[float]
    noise: str = "seeded, so that runs repeat: epsilon is what the same study would have with true noise"
    met: bool
    criteria: list[JudgedCriterion]
    stopped: dict[str, str]
    show: list[str]
    arms: dict[str, Measures]
    folder: str


def attack_impact(attacked: Result, unharmed: Result, attack: Attack, tolerance: float) -> Measures:
    """The measures of what an attack did to a study.

    §7 of the PortfolioFL-B paper. The horizon is the attack's rounds. A stopped study keeps its model.
    """
    clean, hit = unharmed["curves"]["mae_w"], attacked["curves"]["mae_w"]
    hit = [*hit, *[attacked["measures"]["mae_w"]] * (len(clean) - len(hit))]
    end = min(attack.last_round or len(clean), len(clean))
    horizon = slice(attack.first_round - 1, end)
    if not clean[horizon]:
        return {}
    inflation_w = statistics.fmean(hit[horizon]) - statistics.fmean(clean[horizon])
    within = [
        one <= other * (1 + tolerance) for one, other in zip(hit[end - 1 :], clean[end - 1 :], strict=False)
    ]
    return {
        "mae_inflation_w": inflation_w,
        "mae_inflation": inflation_w / statistics.fmean(clean[horizon]),
        "recovery_rounds": within.index(True) if any(within) else None,
    }


def mean_over_seeds(runs: Sequence[Measures]) -> Measures:
    """The mean of each measure over an arm's runs.

    A measure that one seed lacks, such as a recovery that never came, has no mean.
    """
    means: Measures = {}
    for name in dict.fromkeys(name for run in runs for name in run):
        known = [value for run in runs if (value := run.get(name)) is not None and math.isfinite(value)]
        means[name] = statistics.fmean(known) if len(known) == len(runs) else None
    return means


def judge(
    criterion: Criterion, table: Mapping[str, Measures], arms: Sequence[str], stopped: Container[str]
) -> Verdict:
    """Whether these arms meet a criterion.

    A value that could not be measured does not meet it, and nor does an arm that was `stopped`.
    """
    reference = table[criterion.against].get(criterion.measure) if criterion.against else 1.0
    values = {
        arm: value / reference
        if (value := table[arm].get(criterion.measure)) is not None and reference
        else None
        for arm in arms
    }
    whole = not any(arm in stopped for arm in (*arms, criterion.against))
    met = whole and all(value is not None and criterion.holds_for(value) for value in values.values())
    return Verdict(values, met)
