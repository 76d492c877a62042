"""Inspection results, kept apart from the readings."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wattveil_edge.readings.meters.layout import find_labels_layout
from wattveil_edge.readings.meters.reader import parse_label
from wattveil_edge.readings.tables.columns import plain
from wattveil_edge.readings.tables.output import from_text
from wattveil_edge.readings.tables.sheet import Sheet, open_sheet, read_by_header
from wattveil_edge.readings.tables.tolerance import Tolerance, report
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data

# A worklist's other columns.
_NOT_IDS = {"rank", "score", "device", "pick"}


@dataclass(frozen=True)
class Inspections:
    """A file of inspection results: a label for each household that has a result.

    If the file was a worklist, `gateways` has the gateway that listed each household.
    """

    labels: dict[str, float]
    gateways: dict[str, str]

    def unknown_among(self, ids: Iterable[str]) -> list[str]:
        """The inspected ids that a gateway with these households should have, and does not.

        A fleet's worklist also names the households of other gateways, which this one is not missing.
        """
        found = self.labels.keys() & ids
        here = {self.gateways.get(each, "") for each in found}
        elsewhere = {each for each, name in self.gateways.items() if found and name and name not in here}
        return sorted(self.labels.keys() - found - elsewhere)


def read_labels(path: Path, data: Data, tolerance: Tolerance | None = None) -> Inspections:
    """Reads a file of inspection results.

    A label is 1 or 0. A household that was inspected twice must have the same label both times.

    With a `tolerance`, a household whose result is at fault has NaN.
    """

    def with_columns(sheet: Sheet) -> tuple[Sheet, tuple[int, int]]:
        columns = find_labels_layout(sheet, data)
        if plain(heading := sheet.header[columns[0]]) in _NOT_IDS - {plain(data.id_column)}:
            raise InputError(
                f"{path} has no column of ids, only {heading!r}: add one, under the heading `id`"
            )
        return sheet, columns

    sheet, (id_column, label_column) = (
        read_by_header(path, tolerance, with_columns) if tolerance else with_columns(open_sheet(path))
    )
    labels, gateways = dict[str, float](), dict[str, str]()
    gateway_column = sheet.header.index("device") if "device" in sheet.header else id_column
    for line, cells in sheet.rows():
        where, household = f"{path}, line {line}", from_text(cells[id_column])
        if gateway_column != id_column:
            gateways[household] = cells[gateway_column]
        try:
            label = parse_label(cells[label_column], where)
            if not household:
                raise InputError(f"{where}: the id is empty. Give one, or remove the line")
            if not math.isnan(label) and labels.setdefault(household, label) == 1 - label:
                raise InputError(
                    f"{where}: {household[:64]!r} has the other label further up. Keep one of them"
                )
        except InputError as fault:
            report(fault, tolerance, household)
            if household:
                labels[household] = math.nan
    return Inspections(labels, gateways)
