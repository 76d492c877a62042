"""Which columns hold the readings, the channels and the ids, in a meter file whose time runs down."""

import contextlib
import itertools
import re
from collections import Counter
from dataclasses import replace

from wattveil_edge.readings.meters.channels import is_left_out, tells_channels
from wattveil_edge.readings.meters.time_columns import Sample, clock_headings, count_cells, mostly
from wattveil_edge.readings.tables.columns import listed, take_named
from wattveil_edge.readings.tables.header import is_twin, stated_unit
from wattveil_edge.readings.tables.numbers import is_number, parse_number
from wattveil_edge.readings.tables.sheet import Sheet
from wattveil_edge.readings.tables.vocabulary import UNIT_CELL, has_part, has_word, is_heading
from wattveil_edge.readings.units import unit_in
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.tasks import tasks_reading

_SAMPLED_ROWS, _ROWS_A_HOUSEHOLD = 200, 4
_MANY_METERS = 8
_NOT_AN_ID = re.compile(r"|-?\d*[.,]\d+|yes|no|true|false|.*\d:\d\d.*|\d+[-/.]\d+[-/.]\d+", re.IGNORECASE)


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

    with contextlib.closing(replace(sheet, needed=2).rows()) as rows:
        looked_at = itertools.islice((cells for _, cells in rows), 500 * _SAMPLED_ROWS)
        return list(itertools.islice(filter(counts, looked_at), _SAMPLED_ROWS))


def has_meter_columns(rows: Sample, free: dict[int, str], times: tuple[int, ...]) -> bool:
    """Whether time runs down the file, and each of several other columns can only be a meter."""
    if len(free) < 2 or (_headed_by_clocks(rows, free, times)[0]):
        return False
    names = free.values()
    if any(has_part(name, "no_meter") or is_heading(name, "value") for name in names):
        return False
    # A few columns that differ in unit or direction are one meter's quantities.
    kinds = {
        (unit_in(name), has_word(name, "import"), len(name) > 2 and is_left_out([name])) for name in names
    }
    has_codes = all(any(has_word(name, kind) for name in names) for kind in ("import_code", "export_code"))
    if len(free) < _MANY_METERS and (len(kinds) > 1 or has_codes):
        return False
    stamps = {tuple(row[at] for at in times) for row in rows}
    has_text = any(
        mostly(parse_number(row[at], "point") is None and not is_number(row[at]) for row in rows)
        for at in free
    )
    return 3 * len(stamps) > 2 * len(rows) and not has_text


def _headed_by_clocks(
    rows: Sample, free: dict[int, str], times: tuple[int, ...]
) -> tuple[dict[int, int], str]:
    """Numbers above the columns name meters, not hours, if each row has a time of day of its own."""
    clocks, form = clock_headings(free)
    is_timed = (
        len(times) > 1
        or len({row[times[0]].partition(":")[0][-2:] for row in rows if ":" in row[times[0]]}) > 1
    )
    return ({}, "") if is_timed and form not in ("plain", "ranges") else (clocks, form)


def find_value_columns(
    sheet: Sheet, rows: Sample, free: dict[int, str], times: tuple[int, ...], data: Data
) -> tuple[dict[int, int], str]:
    """Finds the columns of readings, and takes them out of `free`.

    One that is headed by a time of day has those minutes to add to its row's time, and their form comes too.
    """
    if data.value_column:
        return dict.fromkeys(take_named(sheet, free, data.value_column, "data.value_column"), 0), ""
    clocks, form = _headed_by_clocks(rows, free, times)
    clocks = clocks or dict.fromkeys(_imports(sheet, rows, free, data), 0)
    for column in clocks:
        del free[column]
    return clocks, form


def _imports(sheet: Sheet, rows: Sample, free: dict[int, str], data: Data) -> list[int]:
    numeric = [column for column in free if any(is_number(row[column]) for row in rows)]
    numeric = [column for column in numeric if not is_heading(free[column], "index", "meter")] or numeric
    named = [column for column in free if is_heading(free[column], "value")]
    named = [column for column in named if column in numeric] or (
        named if len(named) == 1 and not numeric else []
    )
    wanted = [
        column for column in numeric or free if not (is_left_out([free[column]]) and len(free[column]) > 2)
    ]
    with_unit = [column for column in wanted if unit_in(free[column]) or has_word(free[column], "import")]
    # Power beside energy says the same again.
    with_unit = [each for each in with_unit if unit_in(free[each]) not in ("W", "kW")] or with_unit
    found = named or with_unit or numeric or wanted
    # A column that may hold more of the same energy is never dropped in silence.
    siblings = [
        column
        for column in wanted
        if column not in found
        and len(found) == 1
        and (unit_in(free[column]) or "kWh").endswith("h") == (unit_in(free[found[0]]) or "kWh").endswith("h")
        and (column in with_unit or is_twin(free[column]) or has_word(free[column], "tariff"))
    ]
    found = sorted(found + siblings)
    are_tariffs = all(has_word(free[each], "tariff") and each in with_unit for each in found)
    is_one = len(found) == 1 or (found and are_tariffs and len({unit_in(free[each]) for each in found}) == 1)
    # The power of a building's plant is no meter's reading.
    if is_one and (named or not any(re.search("(?i)setpoint|indoor", name) for name in sheet.header)):
        return found
    advice = ["Set data.value_column to one of them, or to several that are to be summed"]
    if len(found) > 1 and not any(is_heading(name, "id") for name in sheet.header):
        advice.append("if each is a meter, set data.layout to columns instead")
    if data.unit == "auto" and not any(map(unit_in, (*sheet.header, stated_unit(sheet.titles) or ""))):
        advice.append("no unit is stated, so also set data.unit unless it is kWh")
    if any(re.search("temp|setpoint", name, re.IGNORECASE) for name in sheet.header):
        advice.append(f"for a building's signals, use the task {tasks_reading('building')}")
    raise InputError(
        f"{sheet.path}: which of {listed(free, found) or 'its columns'} "
        f"holds the readings? {'; '.join(advice)}"
    )


def find_channel_columns(sheet: Sheet, rows: Sample, free: dict[int, str], data: Data) -> tuple[int, ...]:
    """Finds the columns that tell channels apart, and takes them out of `free`."""
    found = [at for at, name in free.items() if _tells_channels(sheet, name, at, rows)]
    for column in found:
        del free[column]
        texts = {row[column] for row in rows if not is_left_out([row[column]])}
        is_unit = is_heading(sheet.header[column], "unit") and data.unit == "auto"
        if is_unit and texts and len({row[column] for row in rows}) > 1 and not any(map(unit_in, texts)):
            raise InputError(
                f"{sheet.path}: {sheet.header[column]!r} holds no unit of energy. Name it in data.id_column "
                "if it tells households apart, or else in data.ignore_columns"
            )
        if len(texts) > 1 and (summary := next((each for each in texts if has_word(each, "summary")), None)):
            raise InputError(
                f"{sheet.path}: the rows with {summary[:40]!r} in {sheet.header[column]!r} repeat the other "
                "rows' energy. Remove them"
            )
    return tuple(found)


def _tells_channels(sheet: Sheet, heading: str, column: int, rows: Sample) -> bool:
    """If the first rows would all be left out, the rest of the column decides."""
    cells = list({row[column] for row in rows})
    if not tells_channels(heading, cells):
        return False
    is_all_left_out = bool(cells) and all(is_left_out([cell]) for cell in cells)
    return not is_all_left_out or tells_channels(heading, list(count_cells(sheet, column)))


def id_candidates(sheet: Sheet, rows: Sample, free: dict[int, str], times: tuple[int, ...]) -> list[int]:
    """The columns that may hold the ids.

    Of the columns left, those that start like ids: the same in every row, or what tells rows of one time
    apart.
    """
    stamps = [tuple(row[at] for at in times) for row in rows]

    def may_be(column: int) -> bool:
        cells = [row[column].strip() for row in rows]
        unlike_ids = (mostly if sheet.tolerance else any)(map(_NOT_AN_ID.fullmatch, cells))
        name = free[column]
        is_measured = unit_in(name) or UNIT_CELL.fullmatch(name.split()[-1].strip("()[]"))
        if has_part(name, "no_id") or unlike_ids or is_measured or has_word(name, "export"):
            return False
        return len(set(cells)) <= 1 or len(set(zip(cells, stamps, strict=True))) > len(set(stamps))

    return [
        column
        for column in free
        if may_be(column) and not is_heading(free[column], "index", "time", "hour", "total")
    ]
