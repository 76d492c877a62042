"""HVAC power forecasting as a plug-in for the round engine."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wattveil_edge.learning.network import Loss, outputs_of
from wattveil_edge.learning.random_weights import first_weights
from wattveil_edge.learning.task import (
    Examples,
    Metrics,
    NoisedSum,
    PredictionRequest,
    Split,
    SumQuery,
    joined,
)
from wattveil_edge.readings.buildings.series import Series, buildings_at
from wattveil_edge.readings.buildings.stored import pin_building, read_series
from wattveil_edge.readings.signals import SIGNALS
from wattveil_edge.readings.tables.tolerance import Tolerance
from wattveil_edge.tasks.hvac import inspection, windows
from wattveil_edge.tasks.hvac.features import feature_names
from wattveil_edge.tasks.hvac.forecasts import Forecasts, check_model, forecast_path
from wattveil_edge.tasks.hvac.histories import BuildingHistories
from wattveil_edge.tasks.hvac.loss import LOSSES, forecast_errors
from wattveil_edge.tasks.skill import mean_skill, skill_query
from wattveil_protocol.arrays import Floats
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel, Guarantee, Schema
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.study import Settings


class Hvac:
    """The hvac task: forecasts a building's HVAC power from its last hours."""

    histories = BuildingHistories()
    layout_setting = "hvac.inputs"

    def inspect(self, path: Path, settings: Settings) -> dict[str, Any]:
        return inspection.inspect_file(path, settings)

    def feature_rows(self, path: Path, settings: Settings) -> Iterator[Sequence[str]]:
        return inspection.feature_rows(path, settings)

    def check_learnable(self, datasets: Mapping[str, Examples], source: Path, settings: Settings) -> None:
        rules = settings.cold_start
        for name, examples in datasets.items():
            if len(examples.ids) < rules.least_windows:
                raise InputError(
                    f"{source}: {name} has {len(examples.ids)} windows with every signal and timestamp, "
                    f"and needs {rules.least_windows} (cold_start.least_windows). See its gaps with "
                    "`wattveil inspect`. List an unreliable one in data.absent, or change hvac.window_steps, "
                    "window.first_day or window.last_day"
                )
        if (
            days := max(self.histories.days(each, settings) for each in datasets.values())
        ) < rules.least_days:
            raise InputError(
                f"no building in {source} has more than {days} days of windows, so all would stay in "
                f"cold start, sharing nothing: lower cold_start.least_days from {rules.least_days}"
            )

    def pinned(self, path: Path, data: Data, forgotten: Container[str] = ()) -> Data:
        return pin_building(path, data)

    def read(
        self, path: Path, settings: Settings, labels: Path | None = None, tolerance: Tolerance | None = None
    ) -> Examples:
        """A device's buildings are one unit. With a `tolerance`, a faulty row is a gap."""
        if labels:
            raise InputError("the task hvac takes no labels: leave out --labels")
        data, parts = (tolerance and tolerance.pinned) or settings.data, []
        for building, file in buildings_at(path).items():
            series, warnings = read_series(file, data, tolerance)
            examples = windows.make_examples(series, building, settings)
            parts.append(replace(examples, warnings=warnings, absent=data.absent))
        return joined(parts) if len(parts) > 1 else parts[0]

    def no_examples(self, schema: Schema, settings: Settings) -> Examples:
        gap = Series(0, np.full((1, len(SIGNALS)), np.nan), np.zeros(1, dtype=np.int64))
        return replace(windows.make_examples(gap, "", settings), absent=settings.data.absent)

    def predict(self, model: DenseModel, query: PredictionRequest) -> Forecasts:
        query.allow_only("latest")
        return forecast_path(model, query)

    def check_model(self, model: DenseModel, source: str) -> None:
        check_model(model, source)

    def split(self, examples: Examples, settings: Settings) -> Split:
        held_out = windows.latest(examples, settings.window.holdout)
        earlier = examples.where(windows.apart_from(held_out, examples))
        validation = windows.latest(earlier, settings.site.validation)
        training = earlier.where(windows.apart_from(validation, earlier))
        return Split(
            windows.weighted(training),
            windows.weighted(earlier.where(validation)),
            windows.weighted(examples.where(held_out), to_score=True),
        )

    def usual_schema(self, settings: Settings) -> Schema:
        return Schema(settings.hvac.inputs)

    def widths(self, schema: Schema, settings: Settings) -> tuple[int, ...]:
        hvac = settings.hvac
        return (
            len(feature_names(hvac.inputs, hvac.window_steps)),
            *settings.model.hidden,
            hvac.horizon_steps,
        )

    def first_model(self, schema: Schema, settings: Settings, guarantee: Guarantee) -> DenseModel:
        inputs, *_ = widths = self.widths(schema, settings)
        centre, scale = np.zeros(inputs, dtype=np.float32), np.ones(inputs, dtype=np.float32)
        constants = {"window_steps": float(settings.hvac.window_steps)}
        return DenseModel(
            "hvac", schema, widths, first_weights(widths, settings.seed), centre, scale, guarantee, constants
        )

    def statistics(self, model: DenseModel, settings: Settings) -> tuple[SumQuery, ...]:
        """Each window is scaled by its own building's last three days."""
        return ()

    def calibrated(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> DenseModel:
        return model

    def loss(self, model: DenseModel, settings: Settings, noise_multiplier: float) -> Loss:
        return LOSSES[settings.hvac.loss]

    def mean_weight(self, model: DenseModel) -> float:
        return 1.0

    def can_train_alone(self, targets: Floats) -> bool:
        return True

    def evaluation(self, model: DenseModel, settings: Settings) -> tuple[SumQuery, ...]:
        return (skill_query(lambda inputs, targets: forecast_errors(outputs_of(model, inputs), targets)),)

    def concluded(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> tuple[DenseModel, Metrics | None]:
        return model, mean_skill(totals)
