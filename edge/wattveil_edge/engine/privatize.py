"""The only two ways in which anything that depends on a device's data is made fit to leave it."""

from collections.abc import Sequence

import numpy as np

from wattveil_edge.learning.task import BoundedValues
from wattveil_protocol.arrays import Doubles, Integers
from wattveil_protocol.mechanism import Block, Mechanism
from wattveil_protocol.randomness import Stream
from wattveil_protocol.secure_sum.pairwise.sizing import SumParameters

# Under `privacy.noise = "none"` a deviation is zero. Rounding to this step changes no value.
_FINEST_STEP = 2.0**-200


def for_secure_sum(
    clipped: Sequence[Doubles],
    blocks: Sequence[Block],
    mechanism: Mechanism,
    sizing: SumParameters,
    stream: Stream,
) -> Integers:
    """The clipped vector with this device's share of the noise, rounded. Nothing is clamped afterwards."""
    steps, start = np.empty(sum(block.values for block in blocks), dtype=np.int64), 0
    for values, block in zip(clipped, blocks, strict=True):
        deviation = mechanism.device_deviation(block, sizing)
        noised = stream.normal(block.values)
        noised *= deviation * block.factors()
        noised += values
        noised /= mechanism.step(block, sizing)
        steps[start : start + block.values] = np.rint(noised, out=noised)
        start += block.values
    return steps


def for_offer(exact: BoundedValues, multiplier: float, stream: Stream) -> tuple[float, ...]:
    """The diagnostics or descriptors with all of their noise, since they travel outside the secure sum."""
    deviations = multiplier * exact.sensitivities
    # The last bits of a noised float can betray the value under it (Mironov 2012): round them off.
    step = np.maximum(deviations / 1024, _FINEST_STEP)
    noised = exact.values + deviations * stream.normal(deviations.size)
    return tuple((np.rint(noised / step) * step).tolist())
