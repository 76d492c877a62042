"""The hours of the day in which a round may start."""

import re
from collections.abc import Sequence
from datetime import datetime

from wattveil_protocol.errors import InputError

_DAY_MINUTES = 24 * 60
_TIME = r"\s*([01]?\d|2[0-4])(?::([0-5]\d))?\s*"


def parse_hours(spans: Sequence[str]) -> set[int]:
    """The minutes of the day that spans such as "22:00-06:00" cover. No span at all covers every minute."""
    minutes: set[int] = set()
    for span in spans:
        match = re.fullmatch(f"{_TIME}[-–]{_TIME}", span, re.ASCII)
        start, end = (60 * int(match[at]) + int(match[at + 1] or 0) if match else 0 for at in (1, 3))
        if start == end or max(start, end) > _DAY_MINUTES:
            raise InputError(f'rounds.hours holds {span!r}: write two different times, like "22:00-06:00"')
        end += _DAY_MINUTES if end < start else 0
        minutes.update(minute % _DAY_MINUTES for minute in range(start, end))
    return minutes or set(range(_DAY_MINUTES))


def next_allowed(minutes: set[int], time: float) -> float:
    """The first time from `time` on that falls in one of these minutes of the day.

    It steps through real time, so that a change to or from daylight saving is followed.
    """
    while True:
        local = datetime.fromtimestamp(time)
        if 60 * local.hour + local.minute in minutes:
            return time
        time = (time // 60 + 1) * 60
