"""A building's file to its signals in steps of 15 minutes."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wattveil_edge.readings.buildings.survey import BuildingLayout, survey
from wattveil_edge.readings.formats import files_in
from wattveil_edge.readings.intervals import RegisterWatch, held_minutes
from wattveil_edge.readings.series import Readings, Series, SiteClock, resample
from wattveil_edge.readings.signals import ENERGY_UNITS, POSSIBLE, POWER, SIGNALS, UNITS
from wattveil_edge.readings.source import Fault, Source
from wattveil_edge.readings.tables.timed_rows import TimedRows, read_timed_rows
from wattveil_edge.readings.tables.times import Times
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_protocol.arrays import Doubles, Flags, Integers
from wattveil_protocol.errors import InputError

STEP_MINUTES = 15
DAY_STEPS = DAY_MINUTES // STEP_MINUTES
MAX_YEARS = 20
LONGEST_INTERVAL_MINUTES = 60
# A building's loggers write numbers from here down, such as -999, for a failed reading.
FAILED = -98.5
_LARGEST_VALUE = 1e9


@dataclass(frozen=True, eq=False)
class BuildingFile:
    """A series with a column for each of SIGNALS, and how it came from its file."""

    series: Series
    layout: BuildingLayout
    times: Times
    interval_minutes: int
    repeats: int

    @property
    def warnings(self) -> tuple[str, ...]:
        path = self.layout.table.path
        found = gap_warnings(path, self.series)
        if self.interval_minutes > STEP_MINUTES:
            found.append(
                f"{path}: a row holds for {self.interval_minutes} minutes, so most steps "
                "only repeat the last, and errors will look small"
            )
        return tuple(found)


def whole_steps(series: Series) -> Flags:
    """For each step, whether it has power and every other signal of this building."""
    lacking = np.isnan(series.values)
    return np.asarray(~lacking[:, series.measured].any(axis=1) & ~lacking[:, POWER])


def gap_warnings(path: Path, series: Series) -> list[str]:
    """Warnings for the owner about the gaps in a series."""
    if not (gaps := int((~whole_steps(series)).sum())):
        return []
    return [
        f"{path}: {gaps:,} of {len(series.values):,} steps are gaps, as a reading is missing or impossible. "
        "No window spans one"
    ]


def is_possible(values: Doubles, signal: int) -> Flags:
    """Whether each value lies in its signal's plausible range."""
    least, most = POSSIBLE[SIGNALS[signal].quantity]
    return (least <= values) & (values <= most)


def buildings_at(path: Path) -> dict[str, Path]:
    """Each building's file, by name. A file is one building, and a folder is an owner's several."""
    if not path.is_dir():
        return {"": path}
    found = files_in(path)
    if not found or len(dict(found)) < len(found):
        raise InputError(f"{path} must hold one CSV file for each building, each with a name of its own")
    return dict(found)


def read_building(source: Source) -> BuildingFile:
    """Surveys, reads and resamples a building's file. A faulty row is a gap."""
    layout = survey(source)
    times, kept, cells, repeats = _read(layout)
    instants = times.instants[kept]
    interval, at_end = _commonest_interval(source, instants), source.settings.stamp == "end"
    metered = [
        layout.columns.index(each.column) for each in layout.sensors[POWER] if each.unit in ENERGY_UNITS
    ]
    energies = cells[:, metered].sum(axis=1) if metered else None
    lengths = held_minutes(
        instants, interval, at_end=at_end, longest=LONGEST_INTERVAL_MINUTES, energies=energies
    )
    starts = instants - lengths * at_end
    clock = SiteClock(starts, times.offsets[kept], times.zoned)
    columns = []
    for at, sensors in enumerate(layout.sensors):
        levels = _signal(layout, at, cells, lengths) if sensors else np.full(kept.size, np.nan)
        series = resample(Readings(starts, starts + lengths, levels, clock, are_levels=True), STEP_MINUTES)
        columns.append(series.values)
    series = replace(series, values=np.column_stack(columns))
    return BuildingFile(series, layout, times, interval, repeats)


def _read(layout: BuildingLayout) -> tuple[Times, Integers, Doubles, int]:
    """All the rows' times, the rows that are kept in time order, their numbers, and how many were repeats."""
    with layout.table.reopened() as table:
        rows = read_timed_rows(table, layout.time_columns, layout.columns, layout.decimal)
    rows.values[(rows.values < FAILED) | (rows.values > _LARGEST_VALUE)] = np.nan
    distinct = _distinct_rows(table.source, rows)
    kept = _within_years(table.source, rows, distinct)
    return rows.times, kept, rows.values[kept], rows.lines.size - distinct.size


def _distinct_rows(source: Source, rows: TimedRows) -> Integers:
    """In time order. A row that is given twice counts once, and the values of unequal twins are emptied."""
    instants = rows.times.instants
    order = np.argsort(instants, kind="stable").astype(np.int64)
    again = np.flatnonzero(np.diff(instants[order]) == 0)
    first, second = rows.values[order[again]], rows.values[order[again + 1]]
    clashes = again[((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=1)]
    for at in clashes.tolist():
        where = f"{source.path}, lines {rows.lines[order[at]]} and {rows.lines[order[at + 1]]}"
        remedy = "Remove one or, if the clocks went back then, set data.time_zone"
        source.report(Fault(where, "two different rows are stamped with the same minute", remedy))
    rows.values[np.isin(instants, instants[order[clashes]])] = np.nan
    return np.delete(order, again + 1)


def _within_years(source: Source, rows: TimedRows, order: Integers) -> Integers:
    """The rows in this `order` of time. If they span too long, those far from the middle one are faults."""
    instants, longest = rows.times.instants[order], MAX_YEARS * 366 * DAY_MINUTES
    if not order.size or instants[-1] - instants[0] <= longest:
        return order
    where = f"{source.path}, lines {rows.lines[order[0]]} and {rows.lines[order[-1]]}"
    remedy = "Correct the wrong one, or split the file"
    source.report(Fault(where, f"the timestamps span more than {MAX_YEARS} years", remedy))
    is_near: Flags = np.abs(instants - instants[order.size // 2]) <= longest // 2
    return order[is_near]


def _commonest_interval(source: Source, instants: Integers) -> int:
    gaps, counts = np.unique(np.diff(instants), return_counts=True)
    if not gaps.size:
        source.raise_first_fault()
        raise InputError(f"{source.path} has fewer than two timestamps: a forecast needs a run of readings")
    if (interval := int(gaps[counts.argmax()])) > LONGEST_INTERVAL_MINUTES:
        raise InputError(
            f"{source.path} has a row every {interval:,} minutes: export one at least every hour"
        )
    return interval


def _signal(layout: BuildingLayout, at: int, cells: Doubles, minutes: Doubles) -> Doubles:
    """In the schema's unit, from rows in time order."""
    signal, path = SIGNALS[at], layout.table.path
    total = np.zeros(len(cells), dtype=np.float64)
    for sensor in layout.sensors[at]:
        header, raw = layout.table.header[sensor.column], cells[:, layout.columns.index(sensor.column)]
        factor, shift = UNITS[signal.quantity][sensor.unit]
        values = raw * (factor / minutes if sensor.unit in ENERGY_UNITS else factor) + shift
        if np.isnan(raw).all():
            otherwise = "" if at == POWER else ", or list it in data.absent"
            raise InputError(
                f"{path}: the column {header!r} is empty. Fill it, set data.columns.{signal.name}{otherwise}"
            )
        if not signal.plausible[0] <= np.nanmedian(values) <= signal.plausible[1]:
            raise InputError(
                f"{path}: the column {header!r} is about {np.nanmedian(raw):.4g}, which cannot be in "
                f"{sensor.unit}. Set data.units.{signal.quantity}, or data.units.{signal.name}"
            )
        if sensor.unit in ENERGY_UNITS and RegisterWatch().see(raw).is_alarmed:
            raise InputError(
                f"{path}: the column {header!r} only rises, like a meter's running total. "
                "Export the energy of each interval, or the power"
            )
        total += np.where(is_possible(values, at), values, np.nan)
    return total if at == POWER else total / len(layout.sensors[at])
