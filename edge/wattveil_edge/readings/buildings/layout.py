"""Which columns of a building's file hold which signals, and in which units."""

import contextlib
import itertools
import json
import re
from dataclasses import dataclass, replace

from wattveil_edge.readings.signals import POWER, SIGNALS, UNITS, Signal, split_header, unit_named, words_of
from wattveil_edge.readings.tables.numbers import DecimalMark, find_decimal_mark
from wattveil_edge.readings.tables.sheet import Sheet
from wattveil_edge.readings.tables.times import is_timestamp, parse_clock
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.tasks import tasks_reading

_TIME_NAME = re.compile("(local)?(timestamp|datetime|time|date)(local|utc)?")


@dataclass(frozen=True)
class Source:
    """A column that holds a signal, and its unit."""

    column: int
    unit: str


@dataclass(frozen=True)
class Layout:
    """The columns of a building's file.

    `sources` has an entry for each of SIGNALS, which is empty if the building lacks it.
    """

    sheet: Sheet
    time_columns: tuple[int, ...]
    sources: tuple[tuple[Source, ...], ...]
    decimal: DecimalMark

    @property
    def columns(self) -> list[int]:
        return sorted({source.column for sources in self.sources for source in sources})

    def pinned(self, data: Data) -> Data:
        header, named = self.sheet.header, zip(SIGNALS, self.sources, strict=True)
        return replace(
            data,
            decimal=self.decimal,
            time_column=tuple(header[column] for column in self.time_columns),
            columns={signal.name: tuple(header[each.column] for each in of) for signal, of in named if of},
        )


def find_layout(sheet: Sheet, data: Data) -> Layout:
    """Finds the columns of time and of each signal, from the header and the owner's settings."""
    _check_names(data)
    time_columns = _time_columns(sheet, data)
    found = {signal: _columns(sheet, data, signal) for signal in SIGNALS if signal.name not in data.absent}
    if missing := [signal for signal, columns in found.items() if not columns]:
        raise InputError(
            _explain_missing(sheet, missing, set(itertools.chain(time_columns, *found.values())))
        )
    sources = tuple(
        tuple(Source(column, _unit(sheet, data, signal, column)) for column in found.get(signal, ()))
        for signal in SIGNALS
    )
    columns = sorted(set(itertools.chain(*found.values())))
    sheet = replace(sheet, needed=max([*columns, *time_columns]) + 1)
    decimal = find_decimal_mark(sheet, columns) if data.decimal == "auto" else data.decimal
    return Layout(sheet, time_columns, sources, decimal)


def _check_names(data: Data) -> None:
    names = [signal.name for signal in SIGNALS]
    settings = {"columns": names, "absent": names[:POWER], "units": [*UNITS, *names]}
    for setting, allowed in settings.items():
        for name in getattr(data, setting):
            if name not in allowed:
                raise InputError(f"data.{setting} cannot name {name!r}: choose from {', '.join(allowed)}")


def _named(sheet: Sheet, name: str, setting: str) -> int:
    matches = [at for at, header in enumerate(sheet.header) if header.casefold() == name.strip().casefold()]
    if len(matches) != 1:
        raise InputError(f"{sheet.path} has {len(matches)} columns named {name!r}: correct {setting}")
    return matches[0]


def _time_columns(sheet: Sheet, data: Data) -> tuple[int, ...]:
    if data.time_column:
        return tuple(_named(sheet, name, "data.time_column") for name in data.time_column)
    words = ["".join(words_of(header)) for header in sheet.header]
    named = [at for at, word in enumerate(words) if _TIME_NAME.fullmatch(word)]
    if sorted(words[at] for at in named) == ["date", "time"]:
        return words.index("date"), words.index("time")
    if not named:
        with contextlib.closing(replace(sheet, needed=1).rows()) as rows:
            _, first = next(rows, (0, []))
        named = [at for at, cell in enumerate(first) if is_timestamp(cell)]
        clocks = [at for at, cell in enumerate(first) if parse_clock(cell.strip())]
        if len(named) == len(clocks) == 1 and ":" not in first[named[0]]:
            return named[0], clocks[0]
    if len(named) != 1:
        count = "several columns" if named else "no column"
        raise InputError(
            f"{sheet.path} has {count} of timestamps: name the one in data.time_column. "
            f"Households' readings need the task {tasks_reading('meters')}, and its model"
        )
    return tuple(named)


def _columns(sheet: Sheet, data: Data, signal: Signal) -> list[int]:
    setting = f"data.columns.{signal.name}"
    if signal.name in data.columns:
        return [_named(sheet, name, setting) for name in dict.fromkeys(data.columns[signal.name])]
    matches = [
        at
        for at, header in enumerate(sheet.header)
        if _is_named_as(header, signal) and header.casefold() not in map(str.casefold, data.ignore_columns)
    ]
    if len(matches) > 1:
        first, second = (sheet.header[at] for at in matches[:2])
        raise InputError(f"{sheet.path}: both {first!r} and {second!r} may be {signal.name}. Set {setting}")
    return matches


def _is_named_as(header: str, signal: Signal) -> bool:
    """A row of units may repeat the unit that a heading ends with."""
    above, _, last = header.rpartition(" ")
    names = [header, above] if unit_named(last, signal.quantity) else [header]
    return any(re.fullmatch(signal.names, split_header(name, signal.quantity)[0]) for name in names)


def _unit(sheet: Sheet, data: Data, signal: Signal, column: int) -> str:
    units, header = list(UNITS[signal.quantity]), sheet.header[column]
    key = signal.name if signal.name in data.units else signal.quantity
    if key in data.units:
        if unit := unit_named(data.units[key], signal.quantity):
            return unit
        raise InputError(f"data.units.{key} must be one of {', '.join(units)}, not {data.units[key]!r}")
    if unit := split_header(header, signal.quantity)[1] or (units[0] if len(units) == 1 else None):
        return unit
    raise InputError(
        f"{sheet.path}: the column {header!r} names no unit. Set data.units.{key} to {' or '.join(units)}"
    )


def _explain_missing(sheet: Sheet, missing: list[Signal], taken: set[int]) -> str:
    proposals, absent, unitless = [], [], {}
    for signal in missing:
        hinted = [
            header
            for at, header in enumerate(sheet.header)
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
        f"{sheet.path} has no column for {', '.join(signal.name for signal in missing)}. Name each one's "
        f"column, as in data.columns.{missing[0].name}, or list in data.absent those that are not measured"
    )
    return "\n  ".join([f"{text}. Going by the names, these may fit:", *proposals]) if proposals else text
