"""Which column is which in a meter file with a row for each reading, or for each household's day."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

from wattveil_edge.readings.tables.columns import plain, take_column
from wattveil_edge.readings.tables.numbers import parse_number
from wattveil_edge.readings.tables.sheet import Sheet
from wattveil_edge.readings.tables.times import is_timestamp, parse_clock
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.task_spec import tasks_reading

_SAMPLED_ROWS, _ROWS_A_HOUSEHOLD = 200, 4
Sample: TypeAlias = list[list[str]]
_TIME = re.compile(
    r"(reading|read|interval|period|local|start)?(date|day|time|datetime|timestamp|tstp|ts|start|end|at)"
    r"(time|start|end)?(local|utc|gmt)?"
)
_NO_ID = re.compile("quality|status|flag|note|hour|period|interval|slot|temp|cost|price")
_NOT_AN_ID = re.compile(r"|-?\d*[.,]\d+|yes|no|true|false|.*\d:\d\d.*|\d+[-/.]\d+[-/.]\d+", re.IGNORECASE)
_VALUE = re.compile(
    r"(meter|interval|active|mean|avg|average|total|cumulative)?"
    r"(value|reading|energy|consumption|usage|import|power|demand|register|k?wh|k?w)?"
    r"(in)?(k?wh{0,3}|k?w)?(perhalfhour)?"
)
# A header that names a quantity, a tariff or a direction is no meter's name.
_NO_METER = re.compile(
    r"temp|humid|setpoint|wind(speed|$)|solar|irradi|volt|current|reactive|kvar|tariff|rate|peak|night|import|"
    r"export|generat|deliver|receiv|cost|price|quality|status|flag|^(t\d|l[123]|[hn]t|day|hour|period|slot)(k?wh?)?$"
)


def sample_rows(sheet: Sheet, id_column: int | None) -> Sample:
    """The rows from which the columns are told apart. On a gateway, no household gives more than a few."""
    if sheet.is_pinned:
        return []
    seen = Counter[str]()

    def counts(cells: list[str]) -> bool:
        if not sheet.tolerance or id_column is None:
            return True
        seen[cells[id_column]] += 1
        return seen[cells[id_column]] <= _ROWS_A_HOUSEHOLD

    with contextlib.closing(sheet.rows()) as rows:
        return list(itertools.islice(filter(counts, (cells for _, cells in rows)), _SAMPLED_ROWS))


def find_time_columns(sheet: Sheet, rows: Sample, free: dict[int, str], data: Data) -> tuple[int, ...]:
    """Finds the columns of time, and takes them out of `free`. There are none in a feature table."""
    if data.time_column:
        found = (take_column(sheet, free, name, _TIME, "data.time_column") for name in data.time_column)
        return tuple(column for column in found if column is not None)
    named = {_letters(name): column for column, name in free.items() if _TIME.fullmatch(_letters(name))}
    dated = [
        column for column in free if _mostly(_is_date(row[column], column in named.values()) for row in rows)
    ]
    dated = [column for column in dated if column in named.values()] or dated or list(named.values())[:1]
    if len(dated) > 1:
        starts = [column for column in dated if re.search("start|from|begin", _letters(free[column]))]
        if len(starts) != 1 or data.stamp == "end":
            raise InputError(
                f"{sheet.path}: which of {_listed(free, dated)} is a reading's time? Set data.time_column"
            )
        dated = starts
    if dated and not _mostly(":" in row[dated[0]] for row in rows):
        clocks = [column for column in free if _mostly(parse_clock(row[column].strip()) for row in rows)]
        dated += clocks[:1]
    for column in dated:
        del free[column]
    return tuple(dated)


def has_meter_columns(rows: Sample, free: dict[int, str], times: tuple[int, ...]) -> bool:
    """Whether time runs down the file, and each of several other columns can only be a meter."""
    names = list(map(_letters, free.values()))
    if len(free) < 2 or any(map(parse_clock, free.values())):
        return False
    if any(_NO_METER.search(name) or (name and _VALUE.fullmatch(name)) for name in names):
        return False
    stamps = {tuple(row[at] for at in times) for row in rows}
    has_text = any(
        _mostly(parse_number(row[at], "point") is None and not _is_number(row[at]) for row in rows)
        for at in free
    )
    return 3 * len(stamps) > 2 * len(rows) and not has_text


def find_value_columns(sheet: Sheet, rows: Sample, free: dict[int, str], data: Data) -> dict[int, int]:
    """Finds the columns of readings.

    Takes them out of `free`. One that is headed by a clock has those minutes to add to its row's time.
    """
    found = [take_column(sheet, free, name, _VALUE, "data.value_column") for name in data.value_column]
    if found:
        return {column: 0 for column in found if column is not None}
    clocks = {column: clock[0] for column, name in free.items() if (clock := parse_clock(name))}
    if len(clocks) < 2:
        numeric = [column for column in free if any(_is_number(row[column]) for row in rows)] or list(free)
        named = [
            column for column in free if _letters(free[column]) and _VALUE.fullmatch(_letters(free[column]))
        ]
        if len(found_columns := named or numeric) != 1:
            raise InputError(
                f"{sheet.path}: which of {_listed(free, found_columns) or 'its columns'} holds the readings? "
                "Set data.layout to columns if each is a meter. "
                f"Set data.value_column or, for a building, use the task {tasks_reading('building')}"
            )
        clocks = {found_columns[0]: 0}
    elif list(clocks.values())[-1] == 0:  # A day that runs from 0:30 to 0:00.
        clocks[max(clocks)] = DAY_MINUTES
    for column in clocks:
        del free[column]
    return clocks


def id_candidates(sheet: Sheet, rows: Sample, free: dict[int, str], times: tuple[int, ...]) -> list[int]:
    """The columns that may hold the ids.

    Of the columns left, those that start like ids: the same in every row, or what tells rows of one time
    apart.
    """
    stamps = [tuple(row[at] for at in times) for row in rows]

    def may_be(column: int) -> bool:
        cells = [row[column].strip() for row in rows]
        unlike_ids = (_mostly if sheet.tolerance else any)(map(_NOT_AN_ID.fullmatch, cells))
        if _NO_ID.search(plain(free[column])) or unlike_ids:
            return False
        return len(set(cells)) <= 1 or len(set(zip(cells, stamps, strict=True))) > len(set(stamps))

    return list(filter(may_be, free))


def _mostly(votes: Iterable[object]) -> bool:
    """Whether there are votes, and at least half of them are true."""
    cast = list(map(bool, votes))
    return any(cast) and 2 * sum(cast) >= len(cast)


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.casefold())


def _is_date(cell: str, named_as_one: bool) -> bool:
    """Digits alone may as well be an id."""
    return is_timestamp(cell) and (named_as_one or not cell.strip().isdigit())


def _is_number(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and (parse_number(cell, "point"), parse_number(cell, "comma")) != (
        None,
        None,
    )


def _listed(free: dict[int, str], columns: list[int]) -> str:
    return ", ".join(repr(free[column]) for column in columns[:5])
