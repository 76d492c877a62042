"""The only two ways in which anything that depends on a device's data is made fit to leave it."""

from collections.abc import Sequence

import numpy as np

from wattveil_edge.learning.task import BoundedValues
from wattveil_protocol.arrays import Doubles, Integers
from wattveil_protocol.mechanism import Block, Mechanism
from wattveil_protocol.randomness import Stream
from wattveil_protocol.secure_sum.pairwise.sizing import SumParameters


def for_secure_sum(
    clipped: Sequence[Doubles],
    blocks: Sequence[Block],
    mechanism: Mechanism,
    sizing: SumParameters,
    stream: Stream,
) -> Integers:
    """Add this device's share of the noise to every value, then round. Nothing is clamped afterwards."""
    steps, start = np.empty(sum(block.values for block in blocks), dtype=np.int64), 0
    for values, block in zip(clipped, blocks, strict=True):
        deviation = mechanism.device_deviation(block, sizing)
        noised = stream.normal(block.values) if deviation else np.zeros(block.values)
        noised *= deviation * block.factors()
        noised += values
        noised /= mechanism.step(block, sizing)
        steps[start : start + block.values] = np.rint(noised, out=noised)
        start += block.values
    return steps


def for_offer(exact: BoundedValues, multiplier: float, stream: Stream) -> tuple[float, ...]:
    """Diagnostics and descriptors travel outside the secure sum, so they carry all of their noise."""
    if not multiplier:
        return tuple(exact.values.tolist())
    deviations = multiplier * exact.sensitivities
    # The last bits of a noised float can betray the value under it (Mironov 2012): round them off.
    step = deviations / 1024
    noised = exact.values + deviations * stream.normal(deviations.size)
    return tuple((np.rint(noised / step) * step).tolist())
