"""A column of timestamps to minutes."""

import array
import contextlib
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from wattveil_edge.readings.tables.dates import DateError, DateOrder, find_date_order, parse_day
from wattveil_edge.readings.tables.tolerance import Tolerance, report
from wattveil_edge.readings.tables.vocabulary import ZONE_OFFSETS
from wattveil_edge.readings.tables.zones import DAY_MINUTES, Zone
from wattveil_protocol.arrays import Integers
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data

_MAX_DATES = 100_000
_COMPACT = re.compile(r"((?:19|20)\d{6})T?(\d\d)(\d\d)(\d\d)?(Z?)", re.ASCII)
_UNIX = re.compile(r"([12]\d{9})(?:\d{3}|\.\d+)?", re.ASCII)
# A spreadsheet counts days from the end of 1899. These numbers span 1982 to 2091.
_SERIAL, _SERIAL_EPOCH = re.compile(r"([3-6]\d{4}(?:[.,]\d+)?)(?: (.*))?", re.ASCII), datetime(1899, 12, 30)
# What ends the start of a range. A bare dash may also begin a UTC offset, so only a file can tell.
_RANGE = re.compile(r"(?<=[\dMmZT])(?: +(?:to|bis|à|-) +| *[–—] *|(?<=:\d\d)/|(?<=Z)/)(?=\d)", re.IGNORECASE)
DASHED_RANGE = re.compile(r"(?<=:\d\d)-(\d{1,2}:\d\d(?::\d\d)?)$")
EPOCH = datetime(1970, 1, 1)
EPOCH_DAY = EPOCH.toordinal()
_TIME_STARTS = re.compile(r"(?:[ ,_]+|(?<=\d)[Tt])(?=\d{1,2}[:h]\d\d)", re.ASCII)
_CLOCK = re.compile(
    r"(\d{1,2})(?:[:h](\d\d)|(?= *[ap]\.?m))(?::(\d\d)(?:[.,]\d+)?)? *(?:([ap])\.?m\.?)? *"
    rf"\(?({'|'.join(ZONE_OFFSETS)})?\)? *(?:([+-])(\d{{1,2}}):?(\d\d)?)?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Times:
    """A column of parsed timestamps.

    Minutes since 1970. `instants` never jump; the local clock is `offsets` ahead of them.
    `rows` are the places of the cells that they come from.
    """

    instants: Integers
    offsets: Integers
    zoned: bool
    date_order: DateOrder
    rows: Integers


def is_timestamp(cell: str) -> bool:
    """Whether a cell starts with something like a date, in any order."""
    try:
        return parse_day(_split(cell[:100])[0], "day-first") is not None
    except DateError:
        return True


def names_utc(header: str) -> bool:
    """Whether a column's header says that its times are in UTC."""
    return bool(re.search("(?<![a-z])utc|utc$", header.lower()))


def serial_time(text: str) -> str | None:
    """A spreadsheet's date serial as a timestamp.

    It is followed by any time of day that follows the serial.
    """
    if not (match := _SERIAL.fullmatch(text)):
        return None
    moment = _SERIAL_EPOCH + timedelta(seconds=round(float(match[1].replace(",", ".")) * 86_400))
    return f"{moment.date()} {match[2]}" if match[2] else str(moment)


def start_of(text: str, *, is_dashed: bool = False) -> str:
    """The start of a range such as `A to B`, or else the text. If it `is_dashed`, `A-B` is a range too."""
    start = _RANGE.split(text, 1)[0]
    # In "1 May - 10:00" the dash only parts the date from the time.
    start = start if ":" in start or ":" not in text else text.replace(" - ", " ", 1)
    return DASHED_RANGE.sub("", start) if is_dashed else start


class Stamps:
    """One file's timestamps. Its dates are only numbered at first, as a later one may show their order.

    Seconds are rounded off. A date alone is midnight, as a spreadsheet saves it. `where` begins an error.
    If `isolated`, no stamp can make another a fault: the caller then checks `zoned_days` and `bad_days`.
    """

    def __init__(self, where: str, *, utc: bool = False, isolated: bool = False) -> None:
        self.zoned: bool | None = None
        # What is wrong with a date, by its number.
        self.bad_days: dict[int, InputError] = {}
        self._where, self._days, self._lines = where, dict[tuple[str, bool], int](), list[int]()
        self._utc, self._isolated = utc, isolated

    @property
    def zoned_days(self) -> list[bool]:
        """By each date's number, whether its stamps have a UTC offset."""
        return [zoned for _, zoned in self._days]

    def parse(self, cells: Sequence[str], lines: Iterable[int]) -> Integers:
        """A row for each of the four parts that `parse_one` gives."""
        parts = [self.parse_one(cell, line) for cell, line in zip(cells, lines, strict=True)]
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

    def parse_one(self, cell: str, line: int) -> tuple[int, int, int, int]:
        """A stamp's date by its number, its minutes since midnight, its UTC offset, and its seconds."""
        day, *time = _split(serial_time(cell.strip()) or cell)
        if (found := parse_clock(time[0] if time else "0:00")) is None:
            raise InputError(f"{self._where}, line {line}: {cell[:40]!r} is not a date and a time of day")
        zoned = self._utc or found[1] is not None
        if self.zoned not in (None, zoned) and not self._isolated:
            raise _mixed_offsets(self._where, line)
        self.zoned = zoned
        if (day, zoned) not in self._days:
            if len(self._days) == _MAX_DATES and not self._isolated:
                raise InputError(
                    f"{self._where}, line {line}: over {_MAX_DATES:,} dates. Check data.time_column"
                )
            self._days[day, zoned] = len(self._days)
            self._lines.append(line)
        return self._days[day, zoned], found[0], found[1] or 0, found[2]


def has_dashed_ranges(cells: Iterable[str]) -> bool:
    """Whether the dash in these stamps joins a range, whose end always comes just after its start."""
    pairs = {
        (parse_clock(_split(cell[: match.start()])[-1]), parse_clock(match[1]))
        for cell in map(str.strip, cells)
        if (match := DASHED_RANGE.search(cell))
    }
    lengths = {(end[0] - start[0]) % DAY_MINUTES if start and end else 0 for start, end in pairs}
    return len(pairs) > 1 and all(0 < each <= 120 for each in lengths) and len({end for _, end in pairs}) > 1


def parse_times(
    cells: Sequence[str],
    lines: Sequence[int],
    where: str,
    data: Data,
    *,
    utc: bool = False,
    tolerance: Tolerance | None = None,
) -> Times:
    """Parses a column of timestamps under the owner's settings. A `tolerance` leaves faulty ones out."""
    if data.times == "ranges" or (data.times == "auto" and has_dashed_ranges(cells[:50])):
        cells = [start_of(cell.strip(), is_dashed=True) for cell in cells]
    stamps = Stamps(where, utc=utc and bool(data.time_zone), isolated=bool(tolerance))
    parsed = array.array("q")
    for row, (cell, line) in enumerate(zip(cells, lines, strict=True)):
        try:
            parsed.extend((row, *stamps.parse_one(cell, line)[:3]))
        except InputError as fault:
            report(fault, tolerance)
    rows, dates, clocks, offsets = np.frombuffer(parsed, np.int64).reshape(-1, 4).T
    order = stamps.date_order() if data.date_order == "auto" else data.date_order
    local = stamps.day_starts(order)[dates] + clocks
    for bad_day in stamps.bad_days.values():
        report(bad_day, tolerance)
    has_offset = np.array(stamps.zoned_days, np.bool_)[dates]
    zoned = bool(2 * has_offset.sum() > has_offset.size)
    for row in rows[has_offset != zoned].tolist():
        report(_mixed_offsets(where, lines[row]), tolerance)
    is_sound = (has_offset == zoned) & ~np.isin(dates, list(stamps.bad_days))
    rows, local, offsets = rows[is_sound], local[is_sound], offsets[is_sound]
    if not data.time_zone:
        return Times(local - offsets, offsets, zoned, order, rows)
    zone = Zone(data.time_zone)
    if zoned:
        return Times(local - offsets, zone.offsets_at(local - offsets), True, order, rows)
    offsets, later = zone.offsets_of_local(local)
    # The hour that autumn repeats is told apart by the order of its rows.
    seen, doubled = set(), np.flatnonzero(later < offsets).tolist()
    for row in reversed(doubled) if local.size and local[0] > local[-1] else doubled:
        offsets[row] = later[row] if local[row] in seen else offsets[row]
        seen.add(local[row])
    return Times(local - offsets, offsets, True, order, rows)


def _mixed_offsets(where: str, line: int) -> InputError:
    return InputError(
        f"{where}, line {line}: some timestamps have a UTC offset and some have none. Write them alike"
    )


def _split(cell: str) -> list[str]:
    """The date, and the time of day if there is one. Unix time is in seconds or milliseconds."""
    if match := _UNIX.fullmatch(text := start_of(cell.strip())):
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
    offset = offset if match[6] else ZONE_OFFSETS[(match[5] or "z").lower()]
    return 60 * hours + minutes + (seconds >= 30), offset if match[5] or match[6] else None, seconds
