"""How the theft paper learns.

Its sums are exact and unbounded, so it serves only a study that sends them in clear.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from wattveil_edge.learning.network import Loss
from wattveil_edge.learning.queries import Metrics, NoisedSum, SumQuery
from wattveil_edge.papers.predictor import classify
from wattveil_edge.papers.reader import BINARY_CLASSES, count_inputs
from wattveil_edge.tasks.theft import metrics
from wattveil_edge.tasks.theft.loss import effective_gamma, focal_loss
from wattveil_edge.tasks.theft.trainer import TheftTrainer
from wattveil_protocol.arrays import Doubles, Floats
from wattveil_protocol.model import DenseModel, Schema
from wattveil_protocol.settings.privacy import Privacy
from wattveil_protocol.settings.study import Settings


class PaperTrainer(TheftTrainer):
    """The trainer of a network with an output for each class, on standardized inputs."""

    def usual_schema(self, settings: Settings) -> Schema:
        return Schema("readings", standardized=True, classes=settings.data.classes or BINARY_CLASSES)

    def widths(self, schema: Schema, settings: Settings) -> tuple[int, ...]:
        return (count_inputs(schema), *settings.model.hidden, len(schema.classes))

    def first_weights(self, widths: tuple[int, ...], seed: int) -> Floats:
        """Each value is uniform within ±1/√inputs, as torch starts a linear layer."""
        rng = np.random.default_rng([seed, 1])
        parts = [
            rng.uniform(-1, 1, (ins + 1) * outs) / math.sqrt(ins) for ins, outs in itertools.pairwise(widths)
        ]
        return np.concatenate(parts).astype(np.float32)

    def statistics(self, model: DenseModel) -> tuple[SumQuery, ...]:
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
        gamma = effective_gamma(settings.theft, noise_multiplier)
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
        self, model: DenseModel, totals: Mapping[str, NoisedSum], privacy: Privacy
    ) -> metrics.Counts | None:
        counts = metrics.Counts(*totals["scores and classes"].values[: 2 * metrics.BINS].reshape(2, -1))
        return counts if metrics.usable(counts) else None

    def concluded(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> tuple[DenseModel, Metrics | None]:
        if (counts := self.score_counts(model, totals, settings.privacy)) is None:
            return model, None
        confusion = totals["scores and classes"].values[2 * metrics.BINS :].reshape(model.widths[-1], -1)
        values = metrics.measure(counts, int(np.searchsorted(metrics.EDGES, 0))) | metrics.by_class(confusion)
        return model, Metrics("exact", values, {})
