"""When the waiting readings are stored. Each write costs an SD card tens of kB, however small."""

import math
from dataclasses import dataclass

MAX_AT_ONCE, LONGEST_WAIT_S = 1000, 600.0
# Whoever has just started a gateway is watching it, so readings wait for at most this share of its age.
_SHARE_OF_AGE = 0.1


@dataclass
class Pace:
    """The rule that gathers a trickle of readings into few writes, and lets a burst through at once."""

    started_at: float
    longest_wait_s: float
    stored_at: float = -math.inf

    def is_due(self, now: float, readings: int) -> bool:
        """Whether to store the waiting readings now."""
        wait_s = min(self.longest_wait_s, _SHARE_OF_AGE * (now - self.started_at))
        return now - self.stored_at >= wait_s or readings >= MAX_AT_ONCE
