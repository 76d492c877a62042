"""The survey of a building's file: which columns hold which signals, and in which units."""

import itertools
import json
import re
from dataclasses import dataclass, replace

from wattveil_edge.readings.formats import open_table
from wattveil_edge.readings.signals import POWER, SIGNALS, UNITS, Signal, split_header, unit_named, words_of
from wattveil_edge.readings.source import Source
from wattveil_edge.readings.tables.columns import Columns, sample_rows
from wattveil_edge.readings.tables.numbers import DecimalMark
from wattveil_edge.readings.tables.table import Table
from wattveil_edge.readings.tables.time_columns import take_time_columns
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.tasks import tasks_reading


@dataclass(frozen=True)
class Sensor:
    """A column that holds a signal, and its unit."""

    column: int
    unit: str


@dataclass(frozen=True)
class BuildingLayout:
    """The columns of a building's file. It has `sensors` for each of SIGNALS, or none for one it lacks."""

    table: Table
    time_columns: tuple[int, ...]
    sensors: tuple[tuple[Sensor, ...], ...]
    decimal: DecimalMark

    @property
    def columns(self) -> list[int]:
        return sorted({sensor.column for sensors in self.sensors for sensor in sensors})

    @property
    def settings(self) -> Data:
        """Those under which nothing about its columns is left to guess."""
        header, named = self.table.header, zip(SIGNALS, self.sensors, strict=True)
        return replace(
            self.table.source.settings,
            decimal=self.decimal,
            time_column=tuple(header[column] for column in self.time_columns),
            columns={signal.name: tuple(header[each.column] for each in of) for signal, of in named if of},
        )


def survey(source: Source) -> BuildingLayout:
    """Finds the columns of time and of each signal, from the first rows and the settings."""
    data = source.settings
    with open_table(source) as table:
        _check_names(data)
        sample = [] if data.time_column else sample_rows(table)
        if not (times := take_time_columns(Columns(table, dict(enumerate(table.header)), sample), data)):
            raise InputError(
                f"{table.path} has no column of timestamps: name the one in data.time_column. "
                f"Households' readings need the task {tasks_reading('meters')}, and its model"
            )
        found = {each: _columns(table, data, each) for each in SIGNALS if each.name not in data.absent}
        if missing := [signal for signal, columns in found.items() if not columns]:
            raise InputError(_explain_missing(table, missing, set(itertools.chain(times, *found.values()))))
        sensors = tuple(
            tuple(Sensor(column, _unit(table, data, signal, column)) for column in found.get(signal, ()))
            for signal in SIGNALS
        )
        columns = sorted(set(itertools.chain(*found.values())))
        table = replace(table, needed=max([*columns, *times]) + 1)
        decimal = table.decimal_mark(columns) if data.decimal == "auto" else data.decimal
    return BuildingLayout(table, times, sensors, decimal)


def _check_names(data: Data) -> None:
    names = [signal.name for signal in SIGNALS]
    settings = {"columns": names, "absent": names[:POWER], "units": [*UNITS, *names]}
    for setting, allowed in settings.items():
        for name in getattr(data, setting):
            if name not in allowed:
                raise InputError(f"data.{setting} cannot name {name!r}: choose from {', '.join(allowed)}")


def _named(table: Table, name: str, setting: str) -> int:
    matches = [at for at, header in enumerate(table.header) if header.casefold() == name.strip().casefold()]
    if len(matches) != 1:
        raise InputError(f"{table.path} has {len(matches)} columns named {name!r}: correct {setting}")
    return matches[0]


def _columns(table: Table, data: Data, signal: Signal) -> list[int]:
    setting = f"data.columns.{signal.name}"
    if signal.name in data.columns:
        return [_named(table, name, setting) for name in dict.fromkeys(data.columns[signal.name])]
    matches = [
        at
        for at, header in enumerate(table.header)
        if _is_named_as(header, signal) and header.casefold() not in map(str.casefold, data.ignore_columns)
    ]
    if len(matches) > 1:
        first, second = (table.header[at] for at in matches[:2])
        raise InputError(f"{table.path}: both {first!r} and {second!r} may be {signal.name}. Set {setting}")
    return matches


def _is_named_as(header: str, signal: Signal) -> bool:
    """A row of units may repeat the unit that a heading ends with."""
    above, _, last = header.rpartition(" ")
    names = [header, above] if unit_named(last, signal.quantity) else [header]
    return any(re.fullmatch(signal.names, split_header(name, signal.quantity)[0]) for name in names)


def _unit(table: Table, data: Data, signal: Signal, column: int) -> str:
    units, header = list(UNITS[signal.quantity]), table.header[column]
    key = signal.name if signal.name in data.units else signal.quantity
    if key in data.units:
        if unit := unit_named(data.units[key], signal.quantity):
            return unit
        raise InputError(f"data.units.{key} must be one of {', '.join(units)}, not {data.units[key]!r}")
    if unit := split_header(header, signal.quantity)[1] or (units[0] if len(units) == 1 else None):
        return unit
    raise InputError(
        f"{table.path}: the column {header!r} names no unit. Set data.units.{key} to {' or '.join(units)}"
    )


def _explain_missing(table: Table, missing: list[Signal], taken: set[int]) -> str:
    proposals, absent, unitless = [], [], {}
    for signal in missing:
        hinted = [
            header
            for at, header in enumerate(table.header)
            if at not in taken and re.search(signal.hints, "".join(words_of(header)))
        ]
        if hinted:
            chosen = hinted[:4] if signal is SIGNALS[POWER] else hinted[0]
            proposals.append(f"data.columns.{signal.name} = {json.dumps(chosen, ensure_ascii=False)}")
            if len(units := UNITS[signal.quantity]) > 1 and not split_header(hinted[0], signal.quantity)[1]:
                unitless[signal.quantity] = " or ".join(map(json.dumps, units))
        elif signal is not SIGNALS[POWER]:
            absent.append(signal.name)
    proposals += [f"data.absent = {json.dumps(absent)}"] if absent else []
    proposals += [f"# and data.units.{quantity}: {units}" for quantity, units in unitless.items()]
    text = (
        f"{table.path} has no column for {', '.join(signal.name for signal in missing)}. Name each one's "
        f"column, as in data.columns.{missing[0].name}, or list in data.absent those that are not measured"
    )
    return "\n  ".join([f"{text}. Going by the names, these may fit:", *proposals]) if proposals else text
