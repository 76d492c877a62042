"""The terms of one sum through a custodian, which the device, the server and the custodian each check."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wattveil_protocol import codec
from wattveil_protocol.arrays import Integers
from wattveil_protocol.mechanism import RING_DEVIATIONS, STEPS_PER_DEVIATION, Block, full_noise
from wattveil_protocol.model import MAX_PARAMETERS
from wattveil_protocol.randomness import Stream
from wattveil_protocol.secure_sum.ring import MAX_BITS

# With more steps in a deviation than this, float64 noise would leave the low bits of the sum bare.
MAX_STEPS_PER_DEVIATION = 2**16
# The noise that all devices add before they round is at most this share of the plan's variance.
_FLEET_NOISE_SHARE = 0.1
_MAX_VALUES = MAX_PARAMETERS + 1_000


@dataclass(frozen=True)
class CustodianPlan:
    """The part of a plan that names the custodian's key, the ring's width and each block's step."""

    key: bytes
    ring_bits: int
    steps: tuple[float, ...]


@dataclass(frozen=True)
class CustodianTerms:
    """Every parameter of one sum. Neither a device nor the custodian uses any from elsewhere."""

    study: bytes
    number: int
    blocks: tuple[Block, ...]
    plan: CustodianPlan

    @property
    def values(self) -> int:
        return sum(block.values for block in self.blocks)

    def digest(self) -> bytes:
        return hashlib.sha256(b"wattveil custodian 1 " + codec.encode(self)).digest()

    def fault(self) -> str | None:
        """Why these terms would not give the guarantee."""
        plan = self.plan
        if not 0 < self.number < 2**32:
            return "the round's number is impossible"
        if not (
            0 < len(self.blocks) == len(plan.steps)
            and self.values <= _MAX_VALUES
            and 1 <= plan.ring_bits <= MAX_BITS
        ):
            return "the plan's ring or steps do not fit its blocks"
        for block, step in zip(self.blocks, plan.steps, strict=True):
            is_noised = step > 0 and block.deviation >= STEPS_PER_DEVIATION * step
            if not (is_noised and block.deviation * block.loudest <= MAX_STEPS_PER_DEVIATION * step):
                return (
                    f"the noise of {block.name} must span {STEPS_PER_DEVIATION} "
                    f"to {MAX_STEPS_PER_DEVIATION:,} steps"
                )
        return None

    def noise(self, stream: Stream) -> Integers:
        """The plan's full noise, in steps. The custodian adds it once, and the server once."""
        return full_noise(self.blocks, self.plan.steps, stream)

    def released_deviations(self, uploads: int) -> list[float]:
        """The deviation of each block's noise in a sum of this many uploads, the devices' included."""
        devices = STEPS_PER_DEVIATION * math.sqrt(uploads)
        pairs = zip(self.blocks, self.plan.steps, strict=True)
        return [math.hypot(math.sqrt(2) * block.deviation, devices * step) for block, step in pairs]


def plan_for(
    blocks: Sequence[Block], key: bytes, devices: int, units: int, ring_bits: int | None
) -> CustodianPlan:
    """The steps for a fleet of this size, and a ring that holds `units` terms at their bound, plus noise."""
    wanted = STEPS_PER_DEVIATION * math.sqrt(devices / _FLEET_NOISE_SHARE)
    steps = [
        block.deviation / min(wanted, 0.99 * MAX_STEPS_PER_DEVIATION / block.loudest) for block in blocks
    ]
    noise = math.sqrt(2 + _FLEET_NOISE_SHARE) * RING_DEVIATIONS
    largest = np.max(
        [
            (units * block.bound + noise * block.deviation * block.loudest) / step
            for block, step in zip(blocks, steps, strict=True)
        ]
    )
    enough = math.ceil(largest + devices / 2).bit_length() + 1
    return CustodianPlan(key, ring_bits or min(enough, MAX_BITS), tuple(steps))
