"""Theft detection with the preprocessing of §3.4 of the theft paper, and any number of classes.

Its sums are exact and unbounded, so it serves only a study that sends them in clear.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from wattveil_edge.learning.network import Loss, outputs_of
from wattveil_edge.learning.task import Examples, Metrics, NoisedSum, PredictionRequest, SumQuery, joined
from wattveil_edge.readings.meters import reader
from wattveil_edge.readings.meters.households import Meters
from wattveil_edge.readings.meters.layout import Layout, find_layout, open_layout
from wattveil_edge.readings.tables.numbers import parse_number
from wattveil_edge.readings.tables.output import as_text
from wattveil_edge.readings.tables.sheet import Row, Sheet
from wattveil_edge.readings.tables.tolerance import Tolerance, report
from wattveil_edge.readings.tables.vocabulary import MISSING
from wattveil_edge.tasks.theft import metrics
from wattveil_edge.tasks.theft.inputs import feature_names, features_of
from wattveil_edge.tasks.theft.loss import effective_gamma, focal_loss
from wattveil_edge.tasks.theft.scoring import Scores, to_score
from wattveil_edge.tasks.theft.task import Theft
from wattveil_protocol.arrays import Doubles, Floats, Integers
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel, Guarantee, Schema
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.study import Settings

MAX_CLASSES = 50
_BINARY = ("0", "1")
_LARGEST_VALUE = 1e30


class PaperTheft(Theft):
    """The theft task as the theft paper defines it.

    The first class is the honest one. A score is the chance of any other.
    """

    def feature_rows(self, path: Path, settings: Settings) -> Iterator[Sequence[str]]:
        """A table's are its own numbers, with a gap left empty."""
        layout = _layout(path, settings.data)
        yield ["id", *map(as_text, layout.schema.columns or feature_names(layout.schema))]
        for batch in Meters(path, layout.pinned).filled_batches(labelled=False):
            for name, row in zip(batch.ids, _features(batch).tolist(), strict=True):
                yield [as_text(name), *("" if math.isnan(value) else f"{value:.7g}" for value in row)]

    def pinned(self, path: Path, data: Data, forgotten: Container[str] = ()) -> Data:
        layout = _layout(path, data, Tolerance(forgotten=forgotten))
        return replace(layout.pinned, classes=data.classes or _find_classes(layout))

    def read(
        self, path: Path, settings: Settings, labels: Path | None = None, tolerance: Tolerance | None = None
    ) -> Examples:
        if labels:
            raise InputError("paper-a takes its labels from a column beside the readings: leave out --labels")
        layout = _layout(path, settings.data, tolerance)
        classes = layout.pinned.classes or _find_classes(layout)
        schema, meters = (
            replace(layout.schema, standardized=True, classes=classes),
            Meters(path, layout.pinned, tolerance=tolerance),
        )
        # A gateway must not fail for want of readings in a window that the server chose.
        batches = (meters.batches if tolerance else meters.filled_batches)(settings.window, labelled=False)
        numbers, parts = _class_numbers(layout, classes), [self.no_examples(schema, settings)]
        for batch in batches:
            targets = np.where(batch.empty, np.nan, [numbers.get(name, math.nan) for name in batch.ids])
            parts.append(Examples(schema, tuple(batch.ids), _features(batch), targets.astype(np.float32)))
        return replace(joined(parts), named=layout.id_column is not None)

    def predict(self, model: DenseModel, query: PredictionRequest) -> Scores:
        schema, runtime = model.schema, query.runtime
        self.check_model(model, query.source)
        query.allow_only("last-days")
        tolerance = query.tolerance
        meters = Meters(query.path, query.data, schema, tolerance)
        batches = meters.filled_batches(query.window, labelled=False, last_days=query.last_days)
        ids, features, empty = zip(
            *((each.ids, _features(each), each.empty) for each in batches), strict=True
        )
        rows = np.concatenate(features)
        if runtime:
            chances = runtime(np.where(np.isnan(rows), model.centre, rows)).astype(np.float64)
            chances = np.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances
            scores, chosen = 1 - chances[:, 0], chances.argmax(axis=1)
        else:
            logits, chosen = classify(model, rows)
            scores = to_score(logits)
        names = {"class": [schema.classes[each] for each in chosen]} if len(schema.classes) > 2 else {}
        is_read = ~np.concatenate(empty)
        scores, flags = np.where(is_read, scores, 0.0), (chosen > 0) & is_read
        scored = Scores([(list(itertools.chain(*ids)), scores, flags, names)])
        scored.warnings = tolerance.warnings if tolerance else ()
        return scored

    def check_model(self, model: DenseModel, source: str) -> None:
        schema = model.schema
        known = schema.layout in ("readings", "table") and len(schema.classes) > 1
        if not known or (model.widths[0], model.widths[-1]) != (_inputs(schema), len(schema.classes)):
            raise InputError(f"{source} is damaged: its layers do not fit its features")

    def usual_schema(self, settings: Settings) -> Schema:
        return Schema("readings", standardized=True, classes=settings.data.classes or _BINARY)

    def widths(self, schema: Schema, settings: Settings) -> tuple[int, ...]:
        return (_inputs(schema), *settings.model.hidden, len(schema.classes))

    def first_model(self, schema: Schema, settings: Settings, guarantee: Guarantee) -> DenseModel:
        """Each value is uniform within ±1/√inputs, as torch starts a linear layer."""
        widths, rng = self.widths(schema, settings), np.random.default_rng([settings.seed, 1])
        parts = [
            rng.uniform(-1, 1, (ins + 1) * outs) / math.sqrt(ins) for ins, outs in itertools.pairwise(widths)
        ]
        centre, scale = np.zeros(widths[0], dtype=np.float32), np.ones(widths[0], dtype=np.float32)
        return DenseModel(
            "theft", schema, widths, np.concatenate(parts).astype(np.float32), centre, scale, guarantee
        )

    def statistics(self, model: DenseModel, settings: Settings) -> tuple[SumQuery, ...]:
        inputs, classes = model.widths[0], model.widths[-1]

        def moments(features: Floats, _: Floats) -> Doubles:
            values = np.nan_to_num(features).astype(np.float64)
            return np.hstack([~np.isnan(features), values, np.square(values)])

        return (
            SumQuery("moments", 3 * inputs, math.inf, 0.5, moments),
            SumQuery(
                "class counts",
                classes,
                math.inf,
                0.5,
                lambda _, labels: np.eye(classes)[labels.astype(np.int64)],
            ),
        )

    def calibrated(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> DenseModel:
        """Eq. 10 and 11. A filled gap counts in N, and not in the squares. Class weights average 1."""
        (seen, sums, squares), counts = totals["moments"].values.reshape(3, -1), totals["class counts"].values
        mean = sums / np.maximum(seen, 1)
        spread = np.sqrt(np.maximum(squares - seen * mean**2, 0) / max(counts.sum(), 1))
        rarity = 1 / np.maximum(counts, 1)
        weights = {f"weight_{at}": float(each) for at, each in enumerate(rarity / rarity.mean())}
        centre, scale = mean.astype(np.float32), (spread + 1e-8).astype(np.float32)
        return replace(model, centre=centre, scale=scale, constants=weights)

    def loss(self, model: DenseModel, settings: Settings, noise_multiplier: float) -> Loss:
        theft = settings.theft
        gamma = effective_gamma(theft.focal_gamma, theft.focal_decay, noise_multiplier) * (
            theft.loss == "focal"
        )
        weights = [model.constants.get(f"weight_{at}", 1.0) for at in range(model.widths[-1])]
        return functools.partial(focal_loss, class_weights=np.array(weights, dtype=np.float32), gamma=gamma)

    def can_train_alone(self, targets: Floats) -> bool:
        return True

    def evaluation(self, model: DenseModel, settings: Settings) -> tuple[SumQuery, ...]:
        classes = model.widths[-1]

        def terms(features: Floats, labels: Floats) -> Doubles:
            (logits, chosen), actual = classify(model, features), labels.astype(np.int64)
            rows = np.zeros((len(labels), 2 * metrics.BINS + classes**2), dtype=np.float64)
            at = np.arange(len(labels))
            rows[at, (actual > 0) * metrics.BINS + np.searchsorted(metrics.EDGES, logits, side="right")] = 1
            rows[at, 2 * metrics.BINS + actual * classes + chosen] = 1
            return rows

        return (SumQuery("scores and classes", 2 * metrics.BINS + classes**2, math.inf, 1.0, terms),)

    def score_counts(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> metrics.Counts | None:
        counts = metrics.Counts(*totals["scores and classes"].values[: 2 * metrics.BINS].reshape(2, -1))
        return counts if metrics.usable(counts) else None

    def concluded(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> tuple[DenseModel, Metrics | None]:
        if (counts := self.score_counts(model, totals, settings)) is None:
            return model, None
        confusion = totals["scores and classes"].values[2 * metrics.BINS :].reshape(model.widths[-1], -1)
        values = metrics.measure(counts, int(np.searchsorted(metrics.EDGES, 0))) | metrics.by_class(confusion)
        return model, Metrics("exact", values, {})


def classify(model: DenseModel, features: Floats) -> tuple[Doubles, Integers]:
    """The log odds against the first class, and the likeliest class. Noise can make outputs overflow."""
    with np.errstate(all="ignore"):
        outputs = np.nan_to_num(outputs_of(model, features)).astype(np.float64)
    return np.logaddexp.reduce(outputs[:, 1:], axis=1) - outputs[:, 0], outputs.argmax(axis=1).astype(
        np.int64
    )


def _inputs(schema: Schema) -> int:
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


def _features(batch: reader.Batch) -> Floats:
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
        return _BINARY
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise InputError(
            f"{layout.sheet.path} has {len(counts):,} different labels, and may have 2 to {MAX_CLASSES}: "
            "set data.label_column, or list them in data.classes"
        )
    return tuple(sorted(counts, key=lambda label: (-counts[label], label)))


def _class_numbers(layout: Layout, classes: Sequence[str]) -> dict[str, float]:
    """By each household's id."""
    numbers = dict.fromkeys(MISSING, math.nan) | {name.lower(): float(at) for at, name in enumerate(classes)}
    numbers |= reader.LABELS if tuple(classes) == _BINARY else {}
    found = {}
    for row, label in _labels(layout):
        if label not in numbers:
            fault = f"{layout.sheet.path}, line {row.line}: the label {label[:40]!r} is not in data.classes"
            report(InputError(fault), layout.sheet.tolerance)
        found[reader.identify(layout, row)] = numbers.get(label, math.nan)
    return found
