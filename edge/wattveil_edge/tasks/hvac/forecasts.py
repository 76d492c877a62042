"""Forecasts from a finished model."""

from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from wattveil_edge.learning.network import outputs_of
from wattveil_edge.learning.task import PredictionRequest
from wattveil_edge.readings.buildings.series import STEP_MINUTES, buildings_at
from wattveil_edge.readings.buildings.stored import read_series
from wattveil_edge.readings.tables.output import as_text, write_csv
from wattveil_edge.readings.tables.times import format_times
from wattveil_edge.tasks.hvac.features import HISTORY_STEPS, feature_names, make_windows
from wattveil_edge.tasks.hvac.loss import in_watts
from wattveil_protocol.arrays import Doubles
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import Model

_MAX_WINDOW_STEPS = 96


@dataclass(frozen=True, eq=False)
class Forecasts:
    """A model's forecasts for a file.

    Each is the mean power of the 15 minutes from its timestamp, as seen `steps_ahead` steps before.
    """

    timestamps: list[str]
    forecasts_w: Doubles
    steps_ahead: list[int]
    buildings: list[str]
    warnings: tuple[str, ...] = ()

    def columns(self) -> dict[str, list[Any]]:
        """The last two are left out where they would say the same in every row."""
        return {
            "timestamp": self.timestamps,
            "forecast_w": np.round(self.forecasts_w, 2).tolist(),
            **({"steps_ahead": self.steps_ahead} if max(self.steps_ahead) > 1 else {}),
            **({"building": self.buildings} if self.buildings[0] else {}),
        }

    def write(self, file: IO[str]) -> None:
        """As CSV: `timestamp,forecast_w`."""
        columns = self.columns()
        if "building" in columns:
            columns["building"] = list(map(as_text, self.buildings))
        write_csv(file, [list(columns)])
        write_csv(file, zip(*columns.values(), strict=True))

    def counts(self) -> dict[str, int]:
        return {"forecasts": len(self.timestamps)}

    def alarms(self) -> dict[str, float]:
        return {}


def check_model(model: Model, source: str) -> int:
    """Raises unless the model fits this task. It returns the length of the model's window."""
    length = int(model.constants.get("window_steps", 0))
    known = model.schema.layout in ("enriched", "window") and 2 <= length <= _MAX_WINDOW_STEPS
    if not (
        model.task == "hvac" and known and model.widths[0] == len(feature_names(model.schema.layout, length))
    ):
        raise InputError(f"{source} is damaged, or is not an hvac model: its layers do not fit its features")
    return length


def forecast_path(model: Model, query: PredictionRequest) -> Forecasts:
    """The forecasts for the building, or the buildings, at the request's path."""
    length, ahead = check_model(model, query.source), np.arange(1, model.widths[-1] + 1)
    timestamps, parts, buildings = [], [], []
    warnings: list[str] = []
    for building, file in buildings_at(query.path).items():
        query.progress(f"reading {file.name}")
        series, noticed = read_series(file, query.data)
        windows = make_windows(series, model.schema.layout, length)
        if not windows.ends.size:
            raise InputError(
                f"{file} has no full window: a forecast needs {length} steps in a row "
                "with every signal. See its gaps with `wattveil inspect`, or list a signal in data.absent"
            )
        if query.runtime:
            parts.append(query.runtime(*windows.inputs).astype(np.float64).ravel())
        else:
            parts.append(
                in_watts(outputs_of(model, windows.features), windows.last_w, windows.scale_w).ravel()
            )
        steps = (windows.ends[:, None] + ahead).ravel()
        offsets = series.offsets[np.minimum(steps, len(series.offsets) - 1)]
        timestamps += format_times(
            series.start + STEP_MINUTES * steps + offsets, offsets if series.zoned else None
        )
        buildings += [building] * steps.size
        warnings += noticed
        if model.schema.layout == "enriched" and len(series.values) < HISTORY_STEPS:
            warnings.append(
                f"{file} spans under three days, which the model looks back over: add earlier readings"
            )
    steps_ahead = np.tile(ahead, len(timestamps) // ahead.size).tolist()
    return Forecasts(timestamps, np.concatenate(parts), steps_ahead, buildings, tuple(warnings))
