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
# The rest of a burst waits only this long, and the burst is over when fewer readings come in that time.
_BURST_WAIT_S, _BURST_READINGS = 1.0, 100


@dataclass
class Pace:
    """The rule that gathers a trickle of readings into few writes, and lets a burst through at once."""

    started_at: float
    refresh_s: float
    _stored_at: float = -math.inf
    _is_in_burst: bool = False

    def is_due(self, now: float, readings: int, series: int) -> bool:
        """Whether to store the waiting `readings` now. They belong to this many `series`."""
        wait_s = min(max(_WAIT_FOR_EACH_SERIES_S * series, _SHORTEST_WAIT_S), LONGEST_WAIT_S)
        wait_s *= min(self.refresh_s / _USUAL_REFRESH_S, 1)
        wait_s = min(wait_s, _SHARE_OF_AGE * (now - self.started_at))
        if self._is_in_burst:
            wait_s = min(wait_s, _BURST_WAIT_S)
        return now - self._stored_at >= wait_s or readings >= MAX_AT_ONCE

    def stored(self, now: float, readings: int) -> None:
        self._stored_at = now
        self._is_in_burst = readings >= (_BURST_READINGS if self._is_in_burst else MAX_AT_ONCE)
