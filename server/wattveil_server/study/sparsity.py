"""The sparsity mask that all devices of a round share."""

from collections.abc import Mapping

import numpy as np

from wattveil_protocol.arrays import Flags
from wattveil_server.study.state import StudyState


def choose_kept(
    state: StudyState, ratios: Mapping[str, float], top_share: float, groups: Mapping[str, slice], seed: int
) -> Flags | None:
    """The coordinates that the next round trains, or None for all.

    In each group, part by the size of the last released value and the rest by age.

    Size alone would never let a coordinate back in, as one outside the sparsity mask is never released.
    """
    if min(ratios.values()) == 1:
        return None
    kept = np.zeros(state.last_update.size, dtype=np.bool_)
    rng = np.random.default_rng([seed, 2, state.trained_rounds])
    for name, group in groups.items():
        sizes, inside = np.abs(state.last_update[group]), kept[group]
        count = round(ratios[name] * sizes.size) or min(sizes.size, 1)
        largest = min(int(count * top_share), int(np.count_nonzero(sizes)))
        inside[np.argsort(-sizes, kind="stable")[:largest]] = True
        oldest = np.lexsort((rng.random(sizes.size), state.last_kept[group], inside))
        inside[oldest[: count - largest]] = True
    return kept
