"""Map a ready feature table onto the theft network's inputs.

A column's unit is unknown, and reading its range from the data would cost privacy. So every column goes
onto one signed logarithmic scale, on which shares, standard scores, counts and kWh all have room.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_MIN_INPUTS = 137
# The scale is asinh(value / knee): linear below the knee, and one step for each factor of e above it.
_KNEE = 0.25
_LARGEST_VALUE = 1e15
_SQUASH_STEPS = 8.0
# The bins cover about -7 to 20,000. Few columns are far below zero.
_LOWEST_STEP = -4.0
_HIGHEST_STEP = 12.0
# In bin spacings. Overlapping bins share their evidence, which counts when training is noised.
_BIN_REACH = 1.5
# A table of one or two columns would otherwise get bins too narrow to hold many households.
_MIN_REACH_STEPS = 1.0


def names(columns: Sequence[str]) -> tuple[str, ...]:
    """Name the inputs that `from_table` makes: the columns themselves, then each column's bins."""
    counts = _bin_counts(len(columns))
    bins = (f"{name}_bin_{i + 1}" for name, count in zip(columns, counts, strict=True) for i in range(count))
    return (*columns, *bins)


def from_table(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return max(137, columns) inputs in [-1, 1] for each row, from that row alone.

    A missing value (NaN) is squashed to 0 and falls in none of its column's bins.
    """
    known = ~np.isnan(values)
    steps = np.arcsinh(np.clip(np.where(known, values, 0.0), -_LARGEST_VALUE, _LARGEST_VALUE) / _KNEE)
    blocks = [np.tanh(steps / _SQUASH_STEPS)]
    for column, count in enumerate(_bin_counts(values.shape[1])):
        if count:
            blocks.append(_soft_bins(steps[:, column], count) * known[:, column, None])
    return np.concatenate(blocks, axis=1).astype(np.float32)


def _soft_bins(steps: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    spacing = (_HIGHEST_STEP - _LOWEST_STEP) / count
    centres = _LOWEST_STEP + spacing * (np.arange(count, dtype=np.float64) + 0.5)
    distance = np.abs(np.clip(steps, _LOWEST_STEP, _HIGHEST_STEP)[:, None] - centres)
    bins: NDArray[np.float64] = np.maximum(0.0, 1.0 - distance / max(_BIN_REACH * spacing, _MIN_REACH_STEPS))
    return bins


def _bin_counts(columns: int) -> list[int]:
    if columns < 1:
        raise ValueError("a feature table needs at least one column of numbers")
    each, extra = divmod(max(0, _MIN_INPUTS - columns), columns)
    return [each + (column < extra) for column in range(columns)]
