"""A model's weights in fewer bits, for the plan that every device downloads in every round.

Only devices see the rounding: the server steps its own exact weights, and hands those out at the end.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from wattveil_protocol.arrays import Floats
from wattveil_protocol.model import MAX_PARAMETERS, count_parameters

_TYPES = {8: "<i1", 16: "<i2"}


def pack_weights(weights: Floats, widths: Sequence[int], bits: int) -> bytes:
    """Quantizes weights to `bits` each.

    A float32 step for each matrix and each bias, then every weight in steps. With 0 bits, nothing.
    """
    if bits not in _TYPES:
        return weights.astype("<f4").tobytes() if bits else b""
    sizes = _sizes(widths)
    largest = np.maximum.reduceat(np.abs(weights), np.cumsum([0, *sizes[:-1]]))
    steps = np.maximum(largest / (2 ** (bits - 1) - 1), 1e-30).astype("<f4")
    return b"".join([steps.data, np.rint(weights / np.repeat(steps, sizes)).astype(_TYPES[bits]).data])


def unpack_weights(packed: bytes, widths: Sequence[int], bits: int) -> Floats:
    """The weights that `pack_weights` packed. Raises ValueError if they cannot be such."""
    if not (all(type(each) is int and each > 0 for each in widths) and bits in (0, 32, *_TYPES)):
        raise ValueError("the layers or the weights' bits are impossible")
    if (count := count_parameters(tuple(widths))) > MAX_PARAMETERS:
        raise ValueError("the model is too large")
    if bits not in _TYPES:
        return np.frombuffer(packed, "<f4") if bits else np.zeros(count, "<f4")
    sizes = _sizes(widths)
    weights = np.repeat(np.frombuffer(packed, "<f4", len(sizes)), sizes)
    with np.errstate(all="ignore"):  # A model refuses values that are not finite.
        weights *= np.frombuffer(packed, _TYPES[bits], count, 4 * len(sizes))
    return weights


def _sizes(widths: Sequence[int]) -> list[int]:
    return [size for inputs, outputs in itertools.pairwise(widths) for size in (inputs * outputs, outputs)]
