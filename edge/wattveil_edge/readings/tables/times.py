"""A column of timestamps to minutes."""

import contextlib
import functools
import operator
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from wattveil_edge.readings.tables.dates import DateError, DateOrder, find_date_order, parse_day
from wattveil_edge.readings.tables.zones import DAY_MINUTES, Zone
from wattveil_protocol.arrays import Integers
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data

_MAX_DATES, _MAX_KNOWN = 100_000, 60_000
_COMPACT = re.compile(r"((?:19|20)\d{6})T?(\d\d)(\d\d)(\d\d)?(Z?)", re.ASCII)
_UNIX = re.compile(r"([12]\d{9})(?:\d{3}|\.\d+)?", re.ASCII)
EPOCH = datetime(1970, 1, 1)
EPOCH_DAY = EPOCH.toordinal()
_TIME_STARTS = re.compile(r"(?:[ ,_]+|(?<=\d)[Tt])(?=\d{1,2}:\d\d)", re.ASCII)
_CLOCK = re.compile(
    r"(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? *(?:([ap])\.?m\.?)? *"
    r"(z|utc|gmt)? *(?:([+-])(\d{1,2}):?(\d\d)?)?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Times:
    """A column of parsed timestamps.

    Minutes since 1970. `instants` never jump; the local clock is `offsets` ahead of them.
    """

    instants: Integers
    offsets: Integers
    zoned: bool
    date_order: DateOrder


def is_timestamp(cell: str) -> bool:
    """Whether a cell starts with something like a date, in any order."""
    try:
        return parse_day(_split(cell)[0], "day-first") is not None
    except DateError:
        return True


def names_utc(header: str) -> bool:
    """Whether a column's header says that its times are in UTC."""
    return bool(re.search("(?<![a-z])utc|utc$", header.lower()))


class Stamps:
    """One file's timestamps. Its dates are only numbered at first, as a later one may show their order.

    Seconds are rounded off. A date alone is midnight, as a spreadsheet saves it. `where` begins an error.
    If `isolated`, no stamp can make another a fault: the caller then checks `zoned_days` and `bad_days`.
    """

    def __init__(self, where: str, *, utc: bool = False, isolated: bool = False) -> None:
        self.zoned: bool | None = None
        # How many stamps have each time of day.
        self.clocks = Counter[int]()
        # What is wrong with a date, by its number.
        self.bad_days: dict[int, InputError] = {}
        self._where, self._days, self._lines = where, dict[tuple[str, bool], int](), list[int]()
        self._known: dict[str, tuple[int, int, int, int]] = {}
        self._utc, self._isolated, self._parsed = utc, isolated, 0

    @property
    def zoned_days(self) -> list[bool]:
        """By each date's number, whether its stamps have a UTC offset."""
        return [zoned for _, zoned in self._days]

    def parse(self, cells: Sequence[str], lines: Iterable[int]) -> Integers:
        """Four rows: each one's date by its number, its minutes since midnight, its UTC offset, its
        seconds.
        """
        known, self._parsed = self._known, self._parsed + len(cells)
        parts = [known.get(cell) or self._parse(cell, line) for cell, line in zip(cells, lines, strict=True)]
        self.clocks.update(map(operator.itemgetter(1), parts))
        return np.array(parts, dtype=np.int64).reshape(-1, 4).T

    def date_order(self) -> DateOrder:
        with contextlib.suppress(DateError):
            return find_date_order([day for day, _ in self._days])
        return "auto"

    def day_starts(self, order: DateOrder) -> Integers:
        """By each date's number. With no `order`, a date must read in only one way."""
        starts = np.zeros(len(self._days), dtype=np.int64)
        for (day, _), place in self._days.items():
            try:
                parsed = parse_day(day, find_date_order([day]) if order == "auto" else order)
                if parsed is None or not 1900 <= parsed.year <= 2200:
                    raise DateError(f"{day[:40]!r} is not a date: write it as year-month-day")
                starts[place] = (parsed - EPOCH.date()).days * DAY_MINUTES
            except DateError as error:
                self.bad_days[place] = InputError(f"{self._where}, line {self._lines[place]}: {error}")
                if not self._isolated:
                    raise self.bad_days[place] from None
        return starts

    def _parse(self, cell: str, line: int) -> tuple[int, int, int, int]:
        day, *time = _split(cell)
        if (found := parse_clock(time[0] if time else "0:00")) is None:
            raise InputError(f"{self._where}, line {line}: {cell[:40]!r} is not a date and a time of day")
        zoned = self._utc or found[1] is not None
        if self.zoned not in (None, zoned) and not self._isolated:
            raise InputError(
                f"{self._where}, line {line}: some timestamps have a UTC offset and some have "
                "none. Write them alike"
            )
        self.zoned = zoned
        if (day, zoned) not in self._days:
            if len(self._days) == _MAX_DATES and not self._isolated:
                raise InputError(
                    f"{self._where}, line {line}: over {_MAX_DATES:,} dates. Check data.time_column"
                )
            self._days[day, zoned] = len(self._days)
            self._lines.append(line)
        parsed = self._days[day, zoned], found[0], found[1] or 0, found[2]
        # Only a large file is worth the memory.
        if len(self._known) < min(2000 + self._parsed // 20, _MAX_KNOWN):
            self._known[cell] = parsed
        return parsed


def parse_times(
    cells: Sequence[str], lines: Sequence[int], where: str, data: Data, *, utc: bool = False
) -> Times:
    """Parses a column of timestamps under the owner's settings."""
    stamps, parts = Stamps(where, utc=utc and bool(data.time_zone)), np.empty((4, len(cells)), dtype=np.int64)
    for at in range(0, len(cells), 1000):
        parts[:, at : at + 1000] = stamps.parse(cells[at : at + 1000], lines[at : at + 1000])
    order = stamps.date_order() if data.date_order == "auto" else data.date_order
    local, offsets = stamps.day_starts(order)[parts[0]] + parts[1], parts[2]
    if not data.time_zone:
        return Times(local - offsets, offsets, bool(stamps.zoned), order)
    zone = Zone(data.time_zone)
    if stamps.zoned:
        return Times(local - offsets, zone.offsets_at(local - offsets), True, order)
    offsets, later = zone.offsets_of_local(local)
    # The hour that autumn repeats is told apart by the order of its rows.
    seen, rows = set(), np.flatnonzero(later < offsets).tolist()
    for row in reversed(rows) if local.size and local[0] > local[-1] else rows:
        offsets[row] = later[row] if local[row] in seen else offsets[row]
        seen.add(local[row])
    return Times(local - offsets, offsets, True, order)


def _split(cell: str) -> list[str]:
    """The date, and the time of day if there is one. Unix time is in seconds or milliseconds."""
    if match := _UNIX.fullmatch(text := cell.strip()):
        text = f"{EPOCH + timedelta(seconds=int(match[1]))}Z"
    elif match := _COMPACT.fullmatch(text):
        text = f"{match[1]} {match[2]}:{match[3]}:{match[4] or '00'}{match[5]}"
    return _TIME_STARTS.split(text, 1)


def format_times(local: Integers, offsets: Integers | None) -> list[str]:
    """Times as ISO 8601 text, with the UTC offsets if there are any."""
    texts: list[str] = np.datetime_as_string(local.astype("datetime64[m]"), unit="s").tolist()
    if offsets is None:
        return texts
    return [
        f"{text}{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}"
        for text, offset in zip(texts, offsets.tolist(), strict=True)
    ]


@functools.lru_cache(maxsize=4096)
def parse_clock(text: str) -> tuple[int, int | None, int] | None:
    """Parses a time of day.

    The minutes since midnight, the UTC offset if there is one, and the seconds that were rounded off.
    """
    if not (match := _CLOCK.fullmatch(text)):
        return None
    hours, minutes, seconds, zone_hours, zone_minutes = (int(match[at] or 0) for at in (1, 2, 3, 7, 8))
    if match[4]:
        if not 1 <= hours <= 12:
            return None
        hours = hours % 12 + 12 * (match[4].lower() == "p")
    if minutes > 59 or seconds > 60 or 60 * hours + minutes > DAY_MINUTES or zone_hours > 14:
        return None
    offset = (60 * zone_hours + zone_minutes) * (-1 if match[6] == "-" else 1)
    return 60 * hours + minutes + (seconds >= 30), offset if match[5] or match[6] else None, seconds
