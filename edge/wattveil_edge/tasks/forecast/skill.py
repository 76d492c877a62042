"""Skill: a forecast's error over its baseline's. The sites' mean skill comes from one noised sum."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from wattveil_edge.learning.queries import Metrics, NoisedSum, SumQuery
from wattveil_protocol.arrays import Doubles, Floats

# A site's term is this constant and its skill less 1. Clipping leaves it whole up to a skill of 2.
_PRESENCE, _BOUND = 0.75, 1.25


def skill(error: float, baseline_error: float) -> float:
    """A forecast's skill, of which less is better. It is NaN where the baseline made no error."""
    return error / baseline_error if baseline_error else math.nan


def skill_query(errors: Callable[[Floats, Floats], Floats]) -> SumQuery:
    """The sum of the sites' skills.

    `errors` maps features and targets to each row's error, weighted so that their mean is the skill.
    A row's last target is that weight. It is 0 at a site whose baseline made no error: such a site has no
    skill, and is left out of the mean.
    """

    def terms(features: Floats, targets: Floats) -> Doubles:
        both = np.column_stack([np.full(len(features), _PRESENCE), errors(features, targets) - 1])
        return np.where(targets[:, -1:] > 0, both, 0.0)

    return SumQuery("skill", 2, _BOUND, 1.0, terms)


def mean_skill(totals: Mapping[str, NoisedSum]) -> Metrics | None:
    """The sites' mean skill, or None if the noise hides whether any site answered."""
    total = totals["skill"]
    presence, excess = total.values.tolist()
    if presence < max(3 * total.deviation, _PRESENCE / 100):
        return None
    ratio = excess / presence
    error = _PRESENCE * total.deviation / presence * math.hypot(1, ratio)
    values = {"mean_skill": max(1 + _PRESENCE * ratio, 0.0)}
    return Metrics("noised", values, {"mean_skill": error}) if error else Metrics("exact", values, {})
