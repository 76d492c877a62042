"""The theft paper's examples: a table's own numbers, with a class for each household."""

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from wattveil_edge.learning.examples import Examples, joined, no_rows
from wattveil_edge.readings.meters import reader
from wattveil_edge.readings.meters.households import Meters
from wattveil_edge.readings.meters.layout import Layout, find_layout, open_layout
from wattveil_edge.readings.tables.numbers import parse_number
from wattveil_edge.readings.tables.output import as_text
from wattveil_edge.readings.tables.sheet import Row, Sheet
from wattveil_edge.readings.tables.tolerance import Tolerance, report
from wattveil_edge.readings.tables.vocabulary import MISSING
from wattveil_edge.tasks.theft.inputs import feature_names, features_of
from wattveil_edge.tasks.theft.reader import TheftReader
from wattveil_protocol.arrays import Floats
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import Schema
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.study import Settings

MAX_CLASSES = 50
BINARY_CLASSES = ("0", "1")
_LARGEST_VALUE = 1e30


class PaperReader(TheftReader):
    """The reader of a file with a row for each household. The first class is the honest one."""

    def read(
        self, path: Path, settings: Settings, labels: Path | None = None, tolerance: Tolerance | None = None
    ) -> Examples:
        if labels:
            raise InputError("paper-a takes its labels from a column beside the readings: leave out --labels")
        layout = _layout(path, settings.data, tolerance)
        classes = layout.pinned.classes or _find_classes(layout)
        schema = replace(layout.schema, standardized=True, classes=classes)
        meters = Meters(path, layout.pinned, tolerance=tolerance)
        # A gateway must not fail for want of readings in a window that the server chose.
        batches = (meters.batches if tolerance else meters.filled_batches)(settings.window, labelled=False)
        numbers, parts = _class_numbers(layout, classes), [self.no_examples(schema, settings)]
        for batch in batches:
            targets = np.where(batch.empty, np.nan, [numbers.get(name, math.nan) for name in batch.ids])
            parts.append(Examples(schema, tuple(batch.ids), raw_features(batch), targets.astype(np.float32)))
        return replace(joined(parts), named=layout.id_column is not None)

    def no_examples(self, schema: Schema, settings: Settings) -> Examples:
        return no_rows(schema, count_inputs(schema))

    def feature_rows(self, path: Path, settings: Settings) -> Iterator[Sequence[str]]:
        """A table's are its own numbers, with a gap left empty."""
        layout = _layout(path, settings.data)
        yield ["id", *map(as_text, layout.schema.columns or feature_names(layout.schema))]
        for batch in Meters(path, layout.pinned).filled_batches(labelled=False):
            for name, row in zip(batch.ids, raw_features(batch).tolist(), strict=True):
                yield [as_text(name), *("" if math.isnan(value) else f"{value:.7g}" for value in row)]

    def pinned(self, path: Path, data: Data, forgotten: Container[str] = ()) -> Data:
        layout = _layout(path, data, Tolerance(forgotten=forgotten))
        return replace(layout.pinned, classes=data.classes or _find_classes(layout))


def count_inputs(schema: Schema) -> int:
    """The number of the network's inputs. A table's columns are taken as they are."""
    return len(schema.columns) if schema.layout == "table" else len(feature_names(schema))


def _layout(path: Path, data: Data, tolerance: Tolerance | None = None) -> Layout:
    """A table's columns of text are discarded. With no label named as one, it is the last column."""
    layout = open_layout(path, data, tolerance=tolerance)
    sheet = layout.sheet
    if not layout.is_plain:
        raise InputError(f"{path}: paper-a takes a row a household, with a column a day or a feature")
    if layout.schema.layout != "table" or sheet.is_pinned:
        return layout
    if layout.label_column is None:
        layout = find_layout(sheet, data := replace(data, label_column=sheet.header[-1]))
    return find_layout(
        sheet, replace(data, ignore_columns=(*data.ignore_columns, *_text_columns(sheet, layout)))
    )


def _text_columns(sheet: Sheet, layout: Layout) -> list[str]:
    """Those with no number at all. A stray word among numbers is an error, and loses no column."""
    columns = set(layout.values)
    for _, cells in sheet.rows():
        numbers = {at: parse_number(cells[at], layout.decimal) for at in columns}
        if not (columns := {at for at, number in numbers.items() if number is None or math.isnan(number)}):
            break
    return [sheet.header[at] for at in sorted(columns)]


def raw_features(batch: reader.Batch) -> Floats:
    """A row of inputs for each household, not yet standardized."""
    if batch.first_day:
        return features_of(batch)
    return batch.values.clip(-_LARGEST_VALUE, _LARGEST_VALUE).astype(np.float32)


def _labels(layout: Layout) -> Iterator[tuple[Row, str]]:
    for row in layout.sheet.numbered_rows():
        yield row, "" if layout.label_column is None else row.cells[layout.label_column].strip().lower()


def _find_classes(layout: Layout) -> tuple[str, ...]:
    """The commonest comes first."""
    counts = Counter(label for _, label in _labels(layout) if label not in MISSING)
    if all(label in reader.LABELS for label in counts):
        return BINARY_CLASSES
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise InputError(
            f"{layout.sheet.path} has {len(counts):,} different labels, and may have 2 to {MAX_CLASSES}: "
            "set data.label_column, or list them in data.classes"
        )
    return tuple(sorted(counts, key=lambda label: (-counts[label], label)))


def _class_numbers(layout: Layout, classes: Sequence[str]) -> dict[str, float]:
    """By each household's id."""
    numbers = dict.fromkeys(MISSING, math.nan) | {name.lower(): float(at) for at, name in enumerate(classes)}
    numbers |= reader.LABELS if tuple(classes) == BINARY_CLASSES else {}
    found = {}
    for row, label in _labels(layout):
        if label not in numbers:
            fault = f"{layout.sheet.path}, line {row.line}: the label {label[:40]!r} is not in data.classes"
            report(InputError(fault), layout.sheet.tolerance)
        found[reader.identify(layout, row)] = numbers.get(label, math.nan)
    return found
