"""Theft detection as a plug-in for the round engine."""

import functools
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wattveil_edge.learning.network import Loss
from wattveil_edge.learning.task import (
    Examples,
    Metrics,
    NoisedSum,
    PredictionRequest,
    Split,
    SumQuery,
    no_rows,
    split_by_id,
)
from wattveil_edge.readings.meters.households import Meters, pin_meters
from wattveil_edge.readings.meters.labels import Labels, read_labels
from wattveil_edge.readings.tables.tolerance import Tolerance
from wattveil_edge.tasks.theft import inspection, metrics, statistics
from wattveil_edge.tasks.theft.first_weights import first_weights
from wattveil_edge.tasks.theft.inputs import feature_names, features_of
from wattveil_edge.tasks.theft.loss import effective_gamma, focal_loss
from wattveil_edge.tasks.theft.scoring import ModelRanker, Scores, check_model, logits, score_file, to_score
from wattveil_edge.tasks.theft.screening import TheftScreening
from wattveil_protocol.arrays import Doubles, Floats
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel, Guarantee, Schema
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.study import Settings

# By default the honest households together weigh this many times as much as the thieves together.
_HONEST_TO_THIEVES = 2.5
# Until an evaluation gives a better one: flag a household whose odds are this many times the fleet's.
_ALARM_ODDS = 3.0
# A device's own histogram is spread over many bins, so its norm is well below one household's.
_DEVICE_HISTOGRAM_BOUND = 0.5


class Theft(TheftScreening):
    """The theft task: scores how likely each household is to steal."""

    histories = None
    layout_setting = None

    def inspect(self, path: Path, settings: Settings) -> dict[str, Any]:
        return inspection.inspect_file(path, settings.data)

    def feature_rows(self, path: Path, settings: Settings) -> Iterator[Sequence[str]]:
        return inspection.feature_rows(path, settings.data)

    def check_learnable(self, datasets: Mapping[str, Examples], source: Path, settings: Settings) -> None:
        targets = np.concatenate([examples.targets for examples in datasets.values()])
        if not targets.size:
            raise InputError(f"{source} has no readings below its header")
        if np.isnan(targets).all():
            raise InputError(
                f"{source} has no labelled readings up to {settings.window.last_day}: add a column named "
                "label or flag, set data.label_column, or change window.first_day and window.last_day"
            )
        if np.nanmin(targets) == np.nanmax(targets):
            raise InputError(
                f"all labels in {source} are of one class: training needs thieves and honest households"
            )

    def pinned(self, path: Path, data: Data, forgotten: Container[str] = ()) -> Data:
        return pin_meters(path, data, forgotten)

    def read(
        self, path: Path, settings: Settings, labels: Path | None = None, tolerance: Tolerance | None = None
    ) -> Examples:
        data = (tolerance and tolerance.pinned) or settings.data
        inspected = read_labels(labels, data, tolerance) if labels else Labels({}, {})
        meters = Meters(path, settings.data, tolerance=tolerance)
        ids: list[str] = []
        features = [np.empty((0, len(feature_names(meters.schema))), dtype=np.float32)]
        targets = [np.empty(0, dtype=np.float32)]
        presumed, span_days = settings.theft.presume_honest, 0
        for batch in meters.batches(settings.window):
            firsts, lasts = batch.spans
            span_days = max(span_days, int((lasts - firsts + 1).max(initial=0)) * bool(batch.first_day))
            ids += batch.ids
            features.append(features_of(batch))
            if presumed:
                np.nan_to_num(batch.labels, copy=False)
            batch.labels[:] = list(map(inspected.by_id.get, batch.ids, batch.labels))
            targets.append(np.where(batch.empty, np.float32("nan"), batch.labels))
        named = meters.named
        if labels and not named:
            raise InputError(f"{path} has no id column to match {labels} by: add one, or set data.id_column")
        warnings = inspected.warnings(set(ids), tolerance or Tolerance(), labels, path) if labels else []
        rows = (tuple(ids), np.concatenate(features), np.concatenate(targets))
        return Examples(meters.schema, *rows, named, tuple(warnings), span_days=span_days)

    def no_examples(self, schema: Schema, settings: Settings) -> Examples:
        return no_rows(schema, self.widths(schema, settings)[0])

    def predict(self, model: DenseModel, query: PredictionRequest) -> Scores:
        check_model(model, query.source)
        query.allow_only("explain", "last-days")
        return score_file(ModelRanker(model, query.runtime), query)

    def check_model(self, model: DenseModel, source: str) -> None:
        check_model(model, source)

    def split(self, examples: Examples, settings: Settings) -> Split:
        return split_by_id(examples, settings)

    def usual_schema(self, settings: Settings) -> Schema:
        return Schema("readings")

    def widths(self, schema: Schema, settings: Settings) -> tuple[int, ...]:
        return (len(feature_names(schema)), *settings.model.hidden, 2)

    def first_model(self, schema: Schema, settings: Settings, guarantee: Guarantee) -> DenseModel:
        inputs, *_ = widths = self.widths(schema, settings)
        centre, scale = np.zeros(inputs, dtype=np.float32), np.ones(inputs, dtype=np.float32)
        return DenseModel(
            "theft", schema, widths, first_weights(widths, settings.seed), centre, scale, guarantee
        )

    def statistics(self, model: DenseModel, settings: Settings) -> tuple[SumQuery, ...]:
        return statistics.queries(model.widths[0])

    def calibrated(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> DenseModel:
        centre, scale = statistics.scaling(totals)
        share = statistics.thief_share(totals)
        odds = share / (1 - share)
        weight = settings.theft.thief_weight or max(1 / (_HONEST_TO_THIEVES * odds), 1.0)
        alarm_odds = _ALARM_ODDS * odds * weight
        constants = {"thief_share": share, "thief_weight": weight, "threshold": alarm_odds / (1 + alarm_odds)}
        return replace(model, centre=centre, scale=scale, constants=constants)

    def loss(self, model: DenseModel, settings: Settings, noise_multiplier: float) -> Loss:
        theft = settings.theft
        gamma = effective_gamma(theft.focal_gamma, theft.focal_decay, noise_multiplier)
        return functools.partial(
            focal_loss, class_weights=_class_weights(model), gamma=gamma if theft.loss == "focal" else 0.0
        )

    def mean_weight(self, model: DenseModel) -> float:
        share = model.constants["thief_share"]
        return float(_class_weights(model) @ np.array([1 - share, share]))

    def can_train_alone(self, targets: Floats) -> bool:
        return bool(targets.min() != targets.max())

    def evaluation(self, model: DenseModel, settings: Settings) -> tuple[SumQuery, ...]:
        weights = _histogram_weights(model, settings)

        def terms(features: Floats, labels: Floats) -> Doubles:
            classes = labels.astype(np.int64)
            bins = np.searchsorted(metrics.EDGES, logits(model, features), side="right")
            rows = np.zeros((len(labels), 2 * metrics.BINS), dtype=np.float64)
            rows[np.arange(len(labels)), classes * metrics.BINS + bins] = weights[classes]
            return rows

        bound = _DEVICE_HISTOGRAM_BOUND if settings.privacy.unit == "device" else 1.0
        return (SumQuery("score histograms", 2 * metrics.BINS, bound, 1.0, terms),)

    def score_counts(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> metrics.Counts | None:
        """Thieves that the noise alone could account for give none."""
        total, weights = totals["score histograms"], _histogram_weights(model, settings)
        deviations = (total.deviation / weights).tolist()
        released = metrics.Counts(*total.values.reshape(2, metrics.BINS) / weights[:, None])
        counts = metrics.denoise(released, *deviations)
        return counts if metrics.usable(counts) and counts.thieves.sum() >= 3 * deviations[1] else None

    def concluded(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> tuple[DenseModel, Metrics | None]:
        if (counts := self.score_counts(model, totals, settings)) is None:
            return model, None
        total = totals["score histograms"]
        deviations = (total.deviation / _histogram_weights(model, settings)).tolist()
        edge = metrics.choose_edge(counts, settings.theft.alarm_share)
        model = replace(
            model, constants=model.constants | {"threshold": float(to_score(metrics.EDGES[edge]))}
        )
        errors = metrics.noise_errors(counts, edge, *deviations) if total.deviation else {}
        # Under the device unit the histograms count devices, so the number of households is unknown.
        intervals = metrics.intervals(counts, edge, errors) if settings.privacy.unit == "household" else {}
        return model, Metrics(
            "noised" if errors else "exact", metrics.measure(counts, edge), errors, intervals
        )


def _class_weights(model: DenseModel) -> Floats:
    """The larger is 1, so that one clip bound suits any share of thieves."""
    weight = max(model.constants.get("thief_weight", 1.0), 1e-6)
    return np.array([min(1 / weight, 1.0), min(weight, 1.0)], dtype=np.float32)


def _histogram_weights(model: DenseModel, settings: Settings) -> Doubles:
    """Under the device unit a few thieves would drown in the noise, and raising them costs little norm."""
    boost = 1 / math.sqrt(max(model.constants.get("thief_share", 1.0), 0.01))
    return np.array([1.0, boost if settings.privacy.unit == "device" else 1.0])
