"""A building's file to its signals on a grid of 15-minute steps."""

import array
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wattveil_edge.readings.buildings.layout import Layout, find_layout
from wattveil_edge.readings.signals import ENERGY_UNITS, POSSIBLE, POWER, SIGNALS, UNITS
from wattveil_edge.readings.tables.intervals import RegisterWatch, held_minutes
from wattveil_edge.readings.tables.numbers import FAILED, parse_row
from wattveil_edge.readings.tables.sheet import Sheet, open_sheet, sheets_in
from wattveil_edge.readings.tables.times import Times, names_utc, parse_times
from wattveil_edge.readings.tables.tolerance import Tolerance, report
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_protocol.arrays import Doubles, Flags, Integers
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data

STEP_MINUTES = 15
DAY_STEPS = DAY_MINUTES // STEP_MINUTES
MAX_ROWS = 3_000_000
MAX_YEARS = 20
LONGEST_INTERVAL_MINUTES = 60
_LARGEST_VALUE = 1e9


@dataclass(frozen=True, eq=False)
class Series:
    """A building's signals on the grid of 15-minute steps.

    A row for each step from `start`, and a column for each of SIGNALS. NaN is a gap.

    Times are minutes since 1970, at the start of a step. The local clock is `offsets` ahead of them.
    """

    start: int
    values: Doubles
    offsets: Integers
    zoned: bool = False

    @property
    def instants(self) -> Integers:
        return self.start + STEP_MINUTES * np.arange(len(self.values), dtype=np.int64)

    @property
    def measured(self) -> Flags:
        """For each signal, whether the building has it."""
        return np.asarray(~np.isnan(self.values).all(axis=0))

    @property
    def whole(self) -> Flags:
        """For each step, whether it has power and every other signal of this building."""
        lacking = np.isnan(self.values)
        return np.asarray(~lacking[:, self.measured].any(axis=1) & ~lacking[:, POWER])

    def part(self, first: int, stop: int) -> "Series":
        """The steps from `first` up to `stop`, in the same memory."""
        start = self.start + STEP_MINUTES * first
        return replace(self, start=start, values=self.values[first:stop], offsets=self.offsets[first:stop])


@dataclass(frozen=True, eq=False)
class BuildingFile:
    """A series, and how it came from its file."""

    series: Series
    layout: Layout
    times: Times
    interval_minutes: int
    repeats: int

    @property
    def warnings(self) -> tuple[str, ...]:
        path = self.layout.sheet.path
        found = gap_warnings(path, self.series)
        if self.interval_minutes > STEP_MINUTES:
            found.append(
                f"{path}: a row holds for {self.interval_minutes} minutes, so most steps "
                "only repeat the last, and errors will look small"
            )
        return tuple(found)


def gap_warnings(path: Path, series: Series) -> list[str]:
    """Warnings for the owner about the gaps in a series."""
    gaps, steps = int((~series.whole).sum()), len(series.values)
    text = (
        f"{path}: {gaps:,} of {steps:,} steps are gaps, as a reading is missing or impossible. No "
        "window spans one"
    )
    return [text] if gaps else []


def is_possible(values: Doubles, signal: int) -> Flags:
    """Whether each value lies in its signal's plausible range."""
    least, most = POSSIBLE[SIGNALS[signal].quantity]
    return (least <= values) & (values <= most)


def buildings_at(path: Path) -> dict[str, Path]:
    """Each building's file, by name. A file is one building, and a folder is an owner's several."""
    if not path.is_dir():
        return {"": path}
    found = sheets_in(path)
    if not found or len(dict(found)) < len(found):
        raise InputError(f"{path} must hold one CSV file for each building, each with a name of its own")
    return dict(found)


def read_building(path: Path, data: Data, tolerance: Tolerance | None = None) -> BuildingFile:
    """Reads a building's file onto the grid. With a `tolerance`, a faulty row is a gap."""
    layout = find_layout(open_sheet(path, tolerance), data)
    lines, times, cells = _read_rows(layout, data)
    distinct = _distinct_rows(layout.sheet, lines, times, cells)
    rows = _within_years(layout.sheet, lines, times, distinct)
    instants = times.instants[rows]
    gaps, counts = np.unique(np.diff(instants), return_counts=True)
    if not gaps.size:
        if tolerance and tolerance.faults:
            raise InputError(tolerance.faults[0])
        raise InputError(f"{path} has fewer than two timestamps: a forecast needs a run of readings")
    if (interval := int(gaps[counts.argmax()])) > LONGEST_INTERVAL_MINUTES:
        raise InputError(f"{path} has a row every {interval:,} minutes: export one at least every hour")
    at_end, cells = data.stamp == "end", cells[rows]
    metered = [
        layout.columns.index(each.column) for each in layout.sources[POWER] if each.unit in ENERGY_UNITS
    ]
    energies = cells[:, metered].sum(axis=1) if metered else None
    lengths = held_minutes(
        instants, interval, at_end=at_end, longest=LONGEST_INTERVAL_MINUTES, energies=energies
    ).astype(np.int64)
    instants = instants - lengths * at_end
    grid = _Grid(instants, lengths)
    values = np.full((grid.steps, len(SIGNALS)), np.nan, dtype=np.float64)
    for at, sources in enumerate(layout.sources):
        if sources:
            values[:, at] = grid.means(_signal(layout, at, cells, lengths))
    starts = grid.start + STEP_MINUTES * np.arange(grid.steps, dtype=np.int64)
    offsets = times.offsets[rows][np.maximum(np.searchsorted(instants, starts, side="right") - 1, 0)]
    series = Series(grid.start, values, offsets, times.zoned)
    return BuildingFile(series, layout, times, interval, len(lines) - distinct.size)


def _read_rows(layout: Layout, data: Data) -> tuple[Integers, Times, Doubles]:
    sheet, columns = layout.sheet, layout.columns
    lines, numbers, stamps = array.array("q"), array.array("d"), []
    for line, cells in sheet.rows():
        if len(lines) == MAX_ROWS:
            raise InputError(f"{sheet.path} has more than {MAX_ROWS:,} rows: keep the latest years")
        lines.append(line)
        stamps.append(" ".join(cells[column] for column in layout.time_columns))
        try:
            numbers.extend(parse_row(sheet, line, cells, columns, layout.decimal))
        except InputError as fault:
            report(fault, sheet.tolerance)
            numbers.extend([math.nan] * len(columns))
    times = parse_times(
        stamps,
        lines,
        f"{sheet.path}, column {sheet.header[layout.time_columns[0]]!r}",
        data,
        utc=names_utc(sheet.header[layout.time_columns[0]]),
        tolerance=sheet.tolerance,
    )
    values = np.frombuffer(numbers, dtype=np.float64).reshape(-1, len(columns))
    values[(values < FAILED) | (values > _LARGEST_VALUE)] = np.nan
    # To choose rows makes a copy, which a sound file is spared.
    timed = times.rows if times.rows.size < len(lines) else slice(None)
    return np.frombuffer(lines, dtype=np.int64)[timed], times, values[timed]


def _distinct_rows(sheet: Sheet, lines: Integers, times: Times, cells: Doubles) -> Integers:
    """In time order. A row that is given twice counts once. The `cells` of unequal twins are emptied."""
    order = np.argsort(times.instants, kind="stable").astype(np.int64)
    again = np.flatnonzero(np.diff(times.instants[order]) == 0)
    first, second = cells[order[again]], cells[order[again + 1]]
    clashes = again[((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=1)]
    for at in clashes.tolist():
        fault = (
            f"{sheet.path}, lines {lines[order[at]]} and {lines[order[at + 1]]}: two different rows are "
            "stamped with the same minute. Remove one or, if the clocks went back then, set data.time_zone"
        )
        report(InputError(fault), sheet.tolerance)
    cells[np.isin(times.instants, times.instants[order[clashes]])] = np.nan
    return np.delete(order, again + 1)


def _within_years(sheet: Sheet, lines: Integers, times: Times, rows: Integers) -> Integers:
    """The rows, which are in time order. If they span too long, those far from the middle one are faults."""
    instants, longest = times.instants[rows], MAX_YEARS * 366 * DAY_MINUTES
    if not rows.size or instants[-1] - instants[0] <= longest:
        return rows
    fault = (
        f"{sheet.path}, lines {lines[rows[0]]} and {lines[rows[-1]]}: the timestamps span more than "
        f"{MAX_YEARS} years. Correct the wrong one, or split the file"
    )
    report(InputError(fault), sheet.tolerance)
    is_near: Flags = np.abs(instants - instants[rows.size // 2]) <= longest // 2
    return rows[is_near]


def _signal(layout: Layout, at: int, cells: Doubles, minutes: Integers) -> Doubles:
    """In the schema's unit, from rows in time order."""
    signal, path = SIGNALS[at], layout.sheet.path
    total = np.zeros(len(cells), dtype=np.float64)
    for source in layout.sources[at]:
        header, raw = layout.sheet.header[source.column], cells[:, layout.columns.index(source.column)]
        factor, shift = UNITS[signal.quantity][source.unit]
        values = raw * (factor / minutes if source.unit in ENERGY_UNITS else factor) + shift
        if np.isnan(raw).all():
            remedy = f"set data.columns.{signal.name}" + (
                ", or list it in data.absent" if at != POWER else ""
            )
            raise InputError(f"{path}: the column {header!r} is empty. Fill it, {remedy}")
        if not signal.plausible[0] <= np.nanmedian(values) <= signal.plausible[1]:
            raise InputError(
                f"{path}: the column {header!r} is about {np.nanmedian(raw):.4g}, which cannot be in "
                f"{source.unit}. Set data.units.{signal.quantity}, or data.units.{signal.name}"
            )
        if source.unit in ENERGY_UNITS and RegisterWatch().see(raw).is_alarmed:
            raise InputError(
                f"{path}: the column {header!r} only rises, like a meter's running total. "
                "Export the energy of each interval, or the power"
            )
        total += np.where(is_possible(values, at), values, np.nan)
    return total if at == POWER else total / len(layout.sources[at])


class _Grid:
    """Each row holds for its interval. A step has a mean only if rows cover all of it."""

    def __init__(self, instants: Integers, lengths: Integers) -> None:
        self.start = int(instants[0]) // STEP_MINUTES * STEP_MINUTES
        self.steps = -(-(int(instants[-1] + lengths[-1]) - self.start) // STEP_MINUTES)
        tick = math.gcd(STEP_MINUTES, int(np.gcd.reduce(lengths)), int(np.gcd.reduce(instants - self.start)))
        ticks = np.arange(self.start, self.start + STEP_MINUTES * self.steps, tick, dtype=np.int64)
        self._rows = np.searchsorted(instants, ticks, side="right") - 1
        self._covered = (self._rows >= 0) & (ticks < (instants + lengths)[self._rows])

    def means(self, values: Doubles) -> Doubles:
        ticks = np.where(self._covered, values[self._rows], np.nan)
        return np.asarray(ticks.reshape(self.steps, -1).mean(axis=1), dtype=np.float64)
