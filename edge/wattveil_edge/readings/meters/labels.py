"""Inspection results, kept apart from the readings."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

from wattveil_edge.readings.meters.layout import find_labels_layout
from wattveil_edge.readings.meters.reader import parse_label
from wattveil_edge.readings.tables.columns import plain
from wattveil_edge.readings.tables.dates import DateError, DateOrder, parse_day
from wattveil_edge.readings.tables.output import from_text
from wattveil_edge.readings.tables.sheet import Sheet, open_sheet, read_by_header
from wattveil_edge.readings.tables.tolerance import Tolerance, report
from wattveil_edge.readings.tables.vocabulary import is_heading
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data

# A worklist's other columns.
_NOT_IDS = {"rank", "score", "device", "pick"}
_DATE_ORDERS: tuple[DateOrder, ...] = ("day-first", "month-first")


class Inspection(NamedTuple):
    """A row that has a result. Its `gateway` is as `gateway_of` gives it, and a `label` at fault is NaN."""

    line: int
    household: str
    gateway: str
    label: float
    cells: Sequence[str]


@dataclass(frozen=True)
class Labels:
    """The label of each of a gateway's inspected households.

    `elsewhere` has the ids to which another gateway's row gives a different label, each with that gateway.
    """

    by_id: dict[str, float]
    elsewhere: dict[str, str]

    def warnings(self, ids: Collection[str], tolerance: Tolerance, path: Path, readings: Path) -> list[str]:
        """Names the results that these households, which are those of the `readings`, may have missed."""
        warnings = []
        if strays := [each for each in self.by_id if each not in ids and each not in tolerance.forgotten]:
            warnings.append(
                f"{len(strays):,} of the {len(self.by_id):,} ids in {path}, such as {min(strays)[:64]!r}, "
                f"are not in {readings}. Unless they are another gateway's households, "
                "check that they match exactly, in letter case and leading zeros too"
            )
        if unused := [each for each in self.elsewhere if each in ids]:
            warnings.append(
                f"results for {len(unused):,} ids of {readings} are not used, as {path} gives them to "
                f"another device, such as {unused[0][:64]!r} to {self.elsewhere[unused[0]][:64]!r}. If they "
                f"are this gateway's households, write {tolerance.gateway} under `device`"
            )
        return warnings


def gateway_of(sheet: Sheet, cells: Sequence[str]) -> str:
    """A row's cell under `device`, in lower case as that tells no gateways apart. Empty if it has none."""
    named = (cell for name, cell in zip(sheet.header, cells, strict=False) if name.lower() == "device")
    return from_text(next(named, "").strip()).lower()


class LabelsFile:
    """A file of inspection results, in which a label is 1 or 0."""

    def __init__(self, path: Path, data: Data, tolerance: Tolerance | None = None) -> None:
        def with_columns(sheet: Sheet) -> tuple[Sheet, tuple[int, int]]:
            columns = find_labels_layout(sheet, data)
            if plain(heading := sheet.header[columns[0]]) in _NOT_IDS - {plain(data.id_column)}:
                raise InputError(
                    f"{path} has no column of ids, only {heading!r}: add one, under the heading `id`"
                )
            return sheet, columns

        self._sheet, (self._id_column, self._label_column) = (
            read_by_header(path, tolerance, with_columns) if tolerance else with_columns(open_sheet(path))
        )
        self._path, self._tolerance = path, tolerance
        self.id_heading = self._sheet.header[self._id_column]

    def is_own(self, gateway: str) -> bool:
        """Whether a row with this gateway is for the one that is reading. To a command, every row is."""
        own = self._tolerance.gateway.lower() if self._tolerance else ""
        return not own or gateway in ("", own)

    def inspections(self) -> Iterator[Inspection]:
        """The rows that have a result. A fault in another gateway's row is not reported."""
        for line, cells in self._sheet.rows():
            where, household = f"{self._path}, line {line}", from_text(cells[self._id_column])
            gateway = "" if self.id_heading.lower() == "device" else gateway_of(self._sheet, cells)
            try:
                label = parse_label(cells[self._label_column], where)
                if not household:
                    raise InputError(f"{where}: the id is empty. Give one, or remove the line")
                if math.isnan(label):
                    continue
            except InputError as fault:
                label = math.nan
                if self.is_own(gateway):
                    report(fault, self._tolerance, household)
            if household:
                yield Inspection(line, household, gateway, label, cells)

    def latest_label(self, rows: Sequence[Inspection]) -> float:
        """The label of one household's latest inspection: by its dates or, if it has none, by its last row.

        No other household's row has a say, even in whether the day or the month comes first.
        """
        is_dated, labels = False, set[float]()
        for column, heading in enumerate(self._sheet.header):
            if column in (self._id_column, self._label_column):
                continue
            cells = [row.cells[column].strip() for row in rows]
            readings = [[_day(cell, order) for cell in cells] for order in _DATE_ORDERS]
            is_dated |= any(map(any, readings)) or (is_heading(heading, "time") and any(cells))
            for days in ([day for day in reading if day] for reading in readings):
                if len(days) == len(rows) and len(set(days)) > 1:
                    labels |= {row.label for row, day in zip(rows, days, strict=True) if day == max(days)}
        if not is_dated:
            return rows[-1].label
        if len(labels) == 1:
            return labels.pop()
        last = rows[-1]
        fault = InputError(
            f"{self._path}, line {last.line}: {last.household[:64]!r} has the other label further up, and "
            "the dates do not show which is the later. Write each as year-month-day, or keep one label"
        )
        report(fault, self._tolerance, last.household)
        return math.nan


def _day(cell: str, order: DateOrder) -> date | None:
    try:
        return parse_day(cell, order)
    except DateError:
        return None


def read_labels(path: Path, data: Data, tolerance: Tolerance | None = None) -> Labels:
    """Reads a gateway's labels. With a `tolerance`, a household whose result is at fault has NaN."""
    file, labels = LabelsFile(path, data, tolerance), dict[str, float]()
    changed, others = set[str](), dict[tuple[str, float], str]()
    for row in file.inspections():
        if not file.is_own(row.gateway):
            others[row.household, row.label] = row.gateway
        elif math.isnan(row.label):
            labels[row.household] = math.nan
        elif labels.setdefault(row.household, row.label) == 1 - row.label:
            changed.add(row.household)
    # The file may be large, so only the rows of households with both labels are kept, on a second pass.
    histories = defaultdict[str, list[Inspection]](list)
    for row in file.inspections() if changed else ():
        if row.household in changed and file.is_own(row.gateway) and not math.isnan(labels[row.household]):
            histories[row.household].append(row)
    labels |= {household: file.latest_label(rows) for household, rows in histories.items()}
    elsewhere = {each: name for (each, label), name in others.items() if label != labels.get(each)}
    return Labels(labels, elsewhere)
