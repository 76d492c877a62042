"""A plain meter file's households, in batches, so that memory does not grow with the file."""

import contextlib
import math
import sqlite3
from collections.abc import Container, Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np

from wattveil_edge.readings.meters.layout import Layout
from wattveil_edge.readings.meters.quantities import refuse_register, without_failures
from wattveil_edge.readings.tables.blocks import Block, read_blocks
from wattveil_edge.readings.tables.intervals import RegisterWatch
from wattveil_edge.readings.tables.output import from_text
from wattveil_edge.readings.tables.sheet import Row, Sheet
from wattveil_edge.readings.tables.tolerance import report
from wattveil_edge.readings.tables.vocabulary import MISSING
from wattveil_edge.readings.units import FACTORS
from wattveil_protocol.arrays import Doubles, Flags, Floats, Integers
from wattveil_protocol.errors import InputError

_BATCH_CELLS, _LARGE_BATCH_CELLS, _FEW_ROWS = 8_000, 64_000, 2000
_MAX_BATCH_ROWS = 512
LABELS = {
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "1,00", "true", "yes", "y", "theft", "thief", "fraud"), 1.0),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "0,00", "false", "no", "n", "normal", "honest"), 0.0),
    **dict.fromkeys(MISSING, math.nan),
}


@dataclass(frozen=True, eq=False)
class Batch:
    """Some households' ids, labels and values.

    `values` has a column for each day from the ordinal `first_day`, or with 0 for each of a table's.

    NaN is a gap. A label is 1, 0 or NaN.
    """

    ids: list[str]
    labels: Floats
    values: Doubles
    first_day: int = 0

    @property
    def empty(self) -> Flags:
        return np.asarray(np.isnan(self.values).all(axis=1))

    @property
    def spans(self) -> tuple[Integers, Integers]:
        """The first and the last day that was read, as ordinals, of each household that has any."""
        read = ~np.isnan(self.values[~self.empty])
        last = read.shape[1] - 1 - read[:, ::-1].argmax(axis=1)
        return self.first_day + read.argmax(axis=1), self.first_day + last

    def without(self, ids: Container[str]) -> "Batch":
        rows = [at for at, name in enumerate(self.ids) if name not in ids]
        return Batch([self.ids[at] for at in rows], self.labels[rows], self.values[rows], self.first_day)


def batch_rows(columns: int, rows_done: int) -> int:
    """How many rows the next batch holds.

    A gateway's file is small, and so is its memory. A large file is worth larger batches.
    """
    cells = min(max(rows_done * columns // 128, _BATCH_CELLS), _LARGE_BATCH_CELLS)
    return min(cells // columns + 1, _MAX_BATCH_ROWS)


def identify(layout: Layout, row: Row) -> str:
    """A row's id. Without an id column it is the row's place, which counts blank rows too."""
    return str(row.place) if layout.id_column is None else from_text(row.cells[layout.id_column])


def no_id(sheet: Sheet, line: int) -> InputError:
    """The error for a row whose id is empty."""
    return InputError(f"{sheet.path}, line {line}: the id is empty. Give one, or remove the line")


def _identified_blocks(layout: Layout) -> Iterator[tuple[Block, list[str]]]:
    """A file's rows, less any whose id is empty, with their ids."""
    for block in read_blocks(layout.sheet):
        if layout.id_column is None:
            yield block, block.places
            continue
        ids = list(map(from_text, block.texts(layout.id_column)))
        if not all(ids):
            is_named = np.array(list(map(bool, ids)))
            for line in block.lines[~is_named].tolist():
                report(no_id(layout.sheet, line), layout.sheet.tolerance)
            block, ids = block.where(is_named), list(filter(None, ids))
        yield block, ids


def read_batches(layout: Layout, first: date, last: date, *, labelled: bool, watch: bool) -> Iterator[Batch]:
    """A plain file's households, a batch at a time.

    A household with a fault that is tolerated has only gaps, unless that is on a day before `first` or after
    `last`. It may `watch` for a register.
    """
    sheet, done, register = layout.sheet, 0, RegisterWatch()
    first_day = layout.days[0].toordinal() if layout.days else 0
    places = np.array([day.toordinal() - first_day for day in layout.days] or range(len(layout.values)))
    unseen = {at for at, day in enumerate(layout.days) if not first <= day <= last}
    # A household's first row is handed on before its second is met, so to leave it out takes a look ahead.
    repeated = _repeated_ids(layout) if sheet.tolerance else {}
    with contextlib.closing(_Ids(sheet)) as seen:
        for block, ids in _identified_blocks(layout):
            lines = block.lines.tolist()
            labels, numbers = _parsed(layout, block, ids, unseen, labelled)
            for row in numbers[: max(_FEW_ROWS - done, 0) if watch and first_day else 0]:
                register.see(row.clip(-1e300, 1e300))
            if done >= _FEW_ROWS:
                refuse_register(register, sheet.path)
            if not sheet.tolerance:
                seen.add(ids, lines)
            rows = [at for at, name in enumerate(ids) if repeated.get(name, lines[at]) == lines[at]]
            twice = [at for at in rows if ids[at] in repeated]
            labels[twice], numbers[twice] = np.nan, np.nan
            numbers[np.isinf(numbers)] = np.nan
            numbers *= FACTORS[layout.unit]
            if first_day:
                numbers[:, list(unseen)] = np.nan
                numbers = without_failures(numbers, layout.unit)
            while rows:
                count = -(-len(rows) // max(round(len(rows) / batch_rows(places[-1] + 1, done)), 1))
                part, rows, done = rows[:count], rows[count:], done + len(rows[:count])
                values = np.full((len(part), places[-1] + 1), np.nan)
                values[:, places] = numbers[part]
                yield Batch([ids[at] for at in part], labels[part], values, first_day)
    refuse_register(register, sheet.path)


def _parsed(
    layout: Layout, block: Block, ids: list[str], unseen: Container[int], labelled: bool
) -> tuple[Floats, Doubles]:
    """The rows' labels and values. A row has neither if it has a fault outside the `unseen` columns."""
    sheet, labels = layout.sheet, np.full(len(block), np.nan, np.float32)
    values, by_cell = block.numbers(layout.values, layout.decimal)
    faults = {row: fault for (row, _), fault in reversed(by_cell.items())}
    spoilt = [row for row, column in by_cell if column not in unseen]
    if labelled and layout.label_column is not None:
        for row, cell in enumerate(block.texts(layout.label_column)):
            try:
                labels[row] = parse_label(cell, f"{sheet.path}, line {block.lines[row]}")
            except InputError as fault:
                faults[row] = fault
                spoilt.append(row)
    for row in sorted(faults):
        report(faults[row], sheet.tolerance, ids[row])
    labels[spoilt], values[spoilt] = np.nan, np.nan
    return labels, values


def _repeated_ids(layout: Layout) -> dict[str, int]:
    """The first line of each id that has several."""
    if layout.id_column is None:
        return {}
    with contextlib.closing(_Ids(layout.sheet)) as seen:
        for block, ids in _identified_blocks(layout):
            seen.add(ids, block.lines.tolist())
        return seen.repeated


class _Ids:
    """Notices an id that comes twice. SQLite moves them to a temporary file once they outgrow its cache."""

    def __init__(self, sheet: Sheet) -> None:
        self.repeated: dict[str, int] = {}
        self._sheet, self._database = sheet, sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            "PRAGMA cache_size = -500; CREATE TABLE ids (id TEXT PRIMARY KEY, line INTEGER) WITHOUT ROWID"
        )

    def add(self, ids: list[str], lines: list[int]) -> None:
        pairs = list(zip(ids, lines, strict=True))
        if self._database.executemany("INSERT OR IGNORE INTO ids VALUES (?, ?)", pairs).rowcount == len(ids):
            return
        for name, line in pairs:
            (first,) = self._database.execute("SELECT line FROM ids WHERE id = ?", (name,)).fetchone()
            if first != line:
                fault = (
                    f"{self._sheet.path}, line {line}: the id {name[:64]!r} is also on line {first}. "
                    "Give each household one row"
                )
                report(InputError(fault), self._sheet.tolerance, name)
                self.repeated[name] = first

    def close(self) -> None:
        self._database.close()


def parse_label(cell: str, where: str) -> float:
    """A label cell as 1, 0 or NaN. `where` names its place in an error."""
    label = LABELS.get(cell.strip().lower())
    if label is None:
        raise InputError(
            f"{where}: the label {cell[:40]!r} must be 1 or 0, yes or no, or empty. "
            "If the column is no label, list it in data.ignore_columns"
        )
    return label
