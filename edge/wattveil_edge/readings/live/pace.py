"""When the waiting readings are stored. Each write costs an SD card a few kB for every series in it."""

import math
from dataclasses import dataclass

MAX_AT_ONCE = 1000
# The wait grows with the number of series, so that a day's writes do not.
_SHORTEST_WAIT_S, _WAIT_FOR_EACH_SERIES_S, LONGEST_WAIT_S = 300.0, 18.0, 1800.0
# Those waits suit this gap between refreshes. An owner who asks for a shorter gap gets shorter waits.
_USUAL_REFRESH_S = 900.0
# Whoever has just started a gateway is watching it, so readings wait for at most this share of its age.
_SHARE_OF_AGE = 0.1


@dataclass
class Pace:
    """The rule that gathers a trickle of readings into few writes, and lets a burst through at once."""

    started_at: float
    refresh_s: float
    stored_at: float = -math.inf

    def is_due(self, now: float, readings: int, series: int) -> bool:
        """Whether to store the waiting `readings` now. They belong to this many `series`."""
        wait_s = min(max(_WAIT_FOR_EACH_SERIES_S * series, _SHORTEST_WAIT_S), LONGEST_WAIT_S)
        wait_s *= min(self.refresh_s / _USUAL_REFRESH_S, 1)
        wait_s = min(wait_s, _SHARE_OF_AGE * (now - self.started_at))
        return now - self.stored_at >= wait_s or readings >= MAX_AT_ONCE
