"""From a secure sum to released values: add central noise, then check that the sum is possible."""

import math
from collections.abc import Sequence

import numpy as np

from wattveil_edge.learning.task import NoisedSum
from wattveil_protocol.arrays import Integers
from wattveil_protocol.mechanism import Block, Mechanism
from wattveil_protocol.randomness import Stream
from wattveil_protocol.secure_sum.pairwise.sizing import SumParameters

# A Gaussian vector's norm exceeds √values by this many deviations with a chance below e^-32.
_NORM_DEVIATIONS = 8


class ImpossibleSumError(Exception):
    """A sum that no set of honest devices could have produced."""


def server_noise(
    blocks: Sequence[Block], mechanism: Mechanism, sizing: SumParameters, stream: Stream
) -> Integers:
    """The full noise, in steps. Adding it to whole steps equals rounding the noised sum."""
    steps = [
        block.deviation / mechanism.step(block, sizing) * block.factors() * stream.normal(block.values)
        for block in blocks
    ]
    return np.rint(np.concatenate(steps)).astype(np.int64)


def release_sum(
    steps: Integers,
    blocks: Sequence[Block],
    mechanism: Mechanism,
    sizing: SumParameters,
    survivors: int,
    units: int,
) -> dict[str, NoisedSum]:
    """The totals of a sum that already carries all of its noise, so that no test here can leak."""
    totals, start = {}, 0
    for block in blocks:
        step = mechanism.step(block, sizing)
        values = steps[start : start + block.values].astype(np.float64) * step
        start += block.values
        root = math.sqrt(block.values)
        shares = mechanism.device_deviation(block, sizing) * math.sqrt(survivors)
        deviation = block.deviation if mechanism.server_adds else shares
        # Rounding after noise acts as a little more noise. Without noise, it is at most half a step each.
        spread = math.sqrt(np.mean(np.square(block.factors()))) * root + block.loudest * _NORM_DEVIATIONS
        slack = 1.01 * deviation * spread + (0.0 if shares else (survivors + 1) * root * step / 2)
        if np.linalg.norm(values) > units * block.bound + slack:
            raise ImpossibleSumError(f"the sum of {block.name} is larger than clipped uploads can make it")
        totals[block.name] = NoisedSum(values, deviation)
    return totals
