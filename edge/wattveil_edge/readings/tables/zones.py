"""A time zone's UTC offsets, for many times at once. Times and offsets are in minutes."""

import functools
import zoneinfo
from datetime import UTC, datetime, timedelta

import numpy as np

from wattveil_protocol.arrays import Integers
from wattveil_protocol.errors import InputError

DAY_MINUTES = 1440


class Zone:
    """A time zone, looked up for many times at once."""

    def __init__(self, name: str) -> None:
        try:
            self.info = zoneinfo.ZoneInfo(name)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            raise InputError(f"data.time_zone is {name!r}: name a zone such as Europe/Madrid") from None
        self._offset = functools.lru_cache(maxsize=50_000)(self._offset_at)

    def offsets_at(self, instants: Integers) -> Integers:
        days, places = np.unique(instants // DAY_MINUTES, return_inverse=True)
        first, last = (self._offsets((days + more) * DAY_MINUTES)[places] for more in (0, 1))
        first[first != last] = self._offsets(instants[first != last])
        return first

    def offsets_of_local(self, local: Integers) -> tuple[Integers, Integers]:
        """The two differ in the hour that autumn repeats: they are those of its first and second pass."""
        before, after = (self.offsets_at(local + shift) for shift in (-DAY_MINUTES, DAY_MINUTES))
        fits_before, fits_after = (self.offsets_at(local - each) == each for each in (before, after))
        first = np.where(fits_before | ~fits_after, before, after)
        return first, np.where(fits_after, after, first)

    def _offsets(self, instants: Integers) -> Integers:
        return np.fromiter(map(self._offset, instants.tolist()), np.int64, instants.size)

    def _offset_at(self, instant: int) -> int:
        # Not by fromtimestamp, which on 32-bit ARM ends in 2038.
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(minutes=instant)
        return (moment.astimezone(self.info).utcoffset() or timedelta()) // timedelta(minutes=1)
