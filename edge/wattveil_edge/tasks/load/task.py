"""Day-ahead load forecasting as a plug-in for the round engine."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from wattveil_edge.learning.network import Loss, outputs_of
from wattveil_edge.learning.task import (
    Examples,
    Metrics,
    NoisedSum,
    PredictionRequest,
    Split,
    SumQuery,
    joined,
)
from wattveil_edge.readings.meters.households import pin_meters
from wattveil_edge.readings.tables.times import EPOCH_DAY
from wattveil_edge.readings.tables.tolerance import Tolerance
from wattveil_edge.readings.weather import NO_WEATHER
from wattveil_edge.tasks.load import inspection, rows
from wattveil_edge.tasks.load.features import DAY, FEATURE_NAMES
from wattveil_edge.tasks.load.forecasts import LoadForecasts, check_model, forecast_path
from wattveil_edge.tasks.load.site import MeterHistories, untrained_weights
from wattveil_edge.tasks.load.sources import Sources, too_short
from wattveil_edge.tasks.skill import mean_skill, skill_query
from wattveil_protocol.arrays import Floats
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel, Guarantee, Schema
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.study import Settings


class Load:
    """The load task: forecasts a meter's next two days, hour by hour."""

    histories = MeterHistories()
    layout_setting = None

    def inspect(self, path: Path, settings: Settings) -> dict[str, Any]:
        return inspection.inspect_path(path, settings.data)

    def feature_rows(self, path: Path, settings: Settings) -> Iterator[Sequence[str]]:
        return inspection.feature_rows(path, settings.data)

    def check_learnable(self, datasets: Mapping[str, Examples], source: Path, settings: Settings) -> None:
        if not any(each.ids for each in datasets.values()):
            raise too_short(source)

    def pinned(self, path: Path, data: Data, forgotten: Container[str] = ()) -> Data:
        return pin_meters(path, data, forgotten)

    def read_sites(
        self, path: Path, settings: Settings, tolerance: Tolerance | None = None
    ) -> dict[str, Examples]:
        """Each meter's rows. One with too short a history has none, and a warning."""
        window, data = settings.window, settings.data
        sources = Sources(path, data, window.last_day, tolerance)
        first_hour = ((window.first_day or date.min).toordinal() - EPOCH_DAY) * DAY
        kept_hours = settings.load.history_days * DAY
        sites, warnings = dict.fromkeys(sources.hours, rows.NO_ROWS), list(sources.warnings)
        for meter in sources.meters():
            line = meter.timeline
            since = max(first_hour, line.first + line.kwh.size - kept_hours)
            sites[meter.name] = joined(rows.make_rows(line, meter.name, since))
            is_first = warnings == sources.warnings
            if (
                sources.weather is not NO_WEATHER
                and is_first
                and np.isnan(line.outdoor_c[line.begins :]).all()
            ):
                warnings.append(f"{data.weather} has no temperature for any hour of {meter.name[:64]!r}")
        for name, examples in sites.items():
            short = f"{name[:64]!r} has nothing to train on: that takes over a week of hourly readings"
            sites[name], warnings = replace(examples, warnings=(*warnings, *[short] * (not examples.ids))), []
        return sites

    def read(
        self, path: Path, settings: Settings, labels: Path | None = None, tolerance: Tolerance | None = None
    ) -> Examples:
        """A device's meters are one unit."""
        if labels:
            raise InputError("the task load takes no labels: leave out --labels")
        sites = list(self.read_sites(path, settings, tolerance).values())
        return sites[0] if len(sites) == 1 else joined([rows.NO_ROWS, *sites])

    def no_examples(self, schema: Schema, settings: Settings) -> Examples:
        return rows.NO_ROWS

    def predict(self, model: DenseModel, query: PredictionRequest) -> LoadForecasts:
        query.allow_only("latest", "backtest", "weather", "holidays")
        if {"latest", "backtest"} <= set(query.options):
            raise InputError("--backtest forecasts each past day, and --latest the next two: give only one")
        return forecast_path(model, query)

    def check_model(self, model: DenseModel, source: str) -> None:
        check_model(model, source)

    def split(self, examples: Examples, settings: Settings) -> Split:
        return rows.split_in_time(examples, settings.window.holdout, settings.site.validation)

    def usual_schema(self, settings: Settings) -> Schema:
        return rows.SCHEMA

    def widths(self, schema: Schema, settings: Settings) -> tuple[int, ...]:
        return (len(FEATURE_NAMES), *settings.model.hidden, rows.QUANTILES.size)

    def first_model(self, schema: Schema, settings: Settings, guarantee: Guarantee) -> DenseModel:
        inputs, *_ = widths = self.widths(schema, settings)
        centre, scale = np.zeros(inputs, dtype=np.float32), np.ones(inputs, dtype=np.float32)
        return DenseModel(
            "load", schema, widths, untrained_weights(widths, settings.seed), centre, scale, guarantee
        )

    def statistics(self, model: DenseModel, settings: Settings) -> tuple[SumQuery, ...]:
        """Each row is scaled by its own meter's last weeks."""
        return ()

    def calibrated(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> DenseModel:
        return model

    def loss(self, model: DenseModel, settings: Settings, noise_multiplier: float) -> Loss:
        return rows.pinball_loss

    def mean_weight(self, model: DenseModel) -> float:
        return 1.0

    def can_train_alone(self, targets: Floats) -> bool:
        return True

    def evaluation(self, model: DenseModel, settings: Settings) -> tuple[SumQuery, ...]:
        return (
            skill_query(lambda inputs, targets: rows.forecast_errors(outputs_of(model, inputs), targets)),
        )

    def concluded(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> tuple[DenseModel, Metrics | None]:
        return model, mean_skill(totals)
