"""Small groups against liars: who is summed with whom, and how the groups' sums become one."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from wattveil_edge.learning.queries import NoisedSum
from wattveil_protocol.arrays import Doubles, Integers
from wattveil_protocol.settings.rounds import Groups

# The median of many Gaussian values varies this much more than their mean.
_MEDIAN_INFLATION = math.sqrt(math.pi / 2)
_MIN_GROUPS = 3


def assign_groups(roster: Sequence[str], size: int | None) -> list[Sequence[str]]:
    """The groups of a shuffled roster. Those left over join full groups, so none is smaller than `size`."""
    count = max(len(roster) // size, 1) if size else 1
    return [roster[start::count] for start in range(count)]


def roster_sizes(devices: int, rules: Groups) -> list[int]:
    """The size of each group that so many gateways would form."""
    return [len(group) for group in assign_groups([""] * devices, rules.size)]


def too_few_groups(devices: int, rules: Groups) -> str | None:
    """A warning. Of two sums, nothing can tell which one lies."""
    if rules.size is None or devices // rules.size >= _MIN_GROUPS:
        return None
    return (
        f"{devices} gateways make fewer than {_MIN_GROUPS} groups, so no liar can be outvoted: "
        f"groups.size = {rules.size} needs {_MIN_GROUPS * rules.size} in each round"
    )


def multi_krum(vectors: Doubles, suspects: int) -> Integers:
    """All but the `suspects` rows that lie furthest from their nearest others (Blanchard et al. 2017)."""
    squares = np.einsum("ij,ij->i", vectors, vectors)
    distances = np.sort(squares[:, None] + squares - 2 * vectors @ vectors.T, axis=1)
    scores = distances[:, 1 : max(len(vectors) - suspects - 1, 2)].sum(axis=1)
    return np.argsort(scores, kind="stable")[: len(vectors) - suspects].astype(np.int64)


def combine(
    sums: Sequence[Mapping[str, NoisedSum]], units: Sequence[int], rules: Groups
) -> dict[str, NoisedSum]:
    """An estimate of the sum over all the groups, from each one's mean for a unit."""
    if len(sums) == 1:
        return dict(sums[0])
    sizes = np.array(units, dtype=np.float64)
    means = {name: np.array([each[name].values for each in sums]) / sizes[:, None] for name in sums[0]}
    chosen, inflation = np.arange(len(sums), dtype=np.int64), _MEDIAN_INFLATION
    if rules.combine == "multi-krum":
        chosen, inflation = multi_krum(next(iter(means.values())), int(rules.suspect_share * len(sums))), 1.0
    totals = {}
    for name, rows in means.items():
        centre = np.median(rows, axis=0) if rules.combine == "median" else rows[chosen].mean(axis=0)
        deviation = (
            math.hypot(*(sums[at][name].deviation / sizes[at] for at in chosen.tolist())) / chosen.size
        )
        totals[name] = NoisedSum(centre * sizes.sum(), float(inflation * deviation * sizes.sum()))
    return totals
