"""Forecasts from a finished model."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, get_args

import numpy as np

from wattveil_edge.learning.forecast import Forecast
from wattveil_edge.learning.network import outputs_of
from wattveil_edge.learning.task import PredictionRequest, Runtime
from wattveil_edge.readings.buildings.series import STEP_MINUTES, Series, buildings_at
from wattveil_edge.readings.buildings.stored import read_series
from wattveil_edge.readings.tables.output import as_text, write_csv
from wattveil_edge.readings.tables.times import format_times
from wattveil_edge.tasks.hvac.features import HISTORY_STEPS, feature_names, make_windows, window_ends
from wattveil_edge.tasks.hvac.loss import in_watts
from wattveil_protocol.arrays import Doubles, Integers
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel
from wattveil_protocol.settings.tasks import HvacInputs

_MAX_WINDOW_STEPS = 96
_WINDOWS_AT_ONCE, _FORECASTS_AT_ONCE = 4096, 65_536


@dataclass(frozen=True, eq=False)
class _Building:
    """A building's series, and the last step of each window to forecast from."""

    name: str
    series: Series
    ends: Integers


@dataclass(frozen=True, eq=False)
class Forecasts:
    """A model's forecasts for a file.

    Each is the mean power of the 15 minutes from its timestamp, as seen `steps_ahead` steps before.
    They are made when they are asked for, and `write` holds only a batch of them at a time.
    """

    _model: DenseModel
    _runtime: Runtime | None
    _buildings: tuple[_Building, ...]
    warnings: tuple[str, ...] = ()

    @functools.cached_property
    def timestamps(self) -> list[str]:
        return [stamp for batch in self._batches() for stamp in self._stamps(batch)]

    @functools.cached_property
    def forecasts_w(self) -> Doubles:
        return np.concatenate([self._powers_w(batch) for batch in self._batches()])

    @functools.cached_property
    def steps_ahead(self) -> list[int]:
        return list(range(1, self._horizon + 1)) * sum(each.ends.size for each in self._buildings)

    @functools.cached_property
    def buildings(self) -> list[str]:
        return [each.name for each in self._buildings for _ in range(each.ends.size * self._horizon)]

    def columns(self) -> dict[str, list[Any]]:
        """`steps_ahead` and `building` are left out where they would say the same in every row."""
        parts = [self._columns(batch, batch.name) for batch in self._batches()]
        return {name: list(itertools.chain.from_iterable(part[name] for part in parts)) for name in parts[0]}

    def write(self, file: IO[str]) -> None:
        """As CSV: `timestamp,forecast_w`."""
        for at, batch in enumerate(self._batches()):
            columns = self._columns(batch, as_text(batch.name))
            if at == 0:
                write_csv(file, [list(columns)])
            write_csv(file, zip(*columns.values(), strict=True))

    def latest(self) -> Forecast | None:
        """The forecast from the last window, or None for several buildings."""
        if len(self._buildings) > 1:
            return None
        (building,) = self._buildings
        columns = self._columns(_Building("", building.series, building.ends[-1:]), "")
        return Forecast("W", STEP_MINUTES, columns["timestamp"], columns["forecast_w"])

    def counts(self) -> dict[str, int]:
        return {"forecasts": self._horizon * sum(each.ends.size for each in self._buildings)}

    def alarms(self) -> dict[str, float]:
        return {}

    @property
    def _horizon(self) -> int:
        return self._model.widths[-1]

    def _batches(self) -> Iterator[_Building]:
        size = max(min(_WINDOWS_AT_ONCE, _FORECASTS_AT_ONCE // self._horizon), 1)
        for each in self._buildings:
            for start in range(0, each.ends.size, size):
                yield _Building(each.name, each.series, each.ends[start : start + size])

    def _columns(self, batch: _Building, name: str) -> dict[str, list[Any]]:
        horizon, windows = self._horizon, batch.ends.size
        return {
            "timestamp": self._stamps(batch),
            "forecast_w": np.round(self._powers_w(batch), 2).tolist(),
            **({"steps_ahead": list(range(1, horizon + 1)) * windows} if horizon > 1 else {}),
            **({"building": [name] * horizon * windows} if name else {}),
        }

    def _stamps(self, batch: _Building) -> list[str]:
        series, ahead = batch.series, np.arange(1, self._horizon + 1, dtype=np.int64)
        steps, places = np.unique((batch.ends[:, None] + ahead).ravel(), return_inverse=True)
        offsets = series.offsets[np.minimum(steps, len(series.offsets) - 1)]
        stamps = format_times(
            series.start + STEP_MINUTES * steps + offsets, offsets if series.zoned else None
        )
        return [stamps[place] for place in places.tolist()]

    def _powers_w(self, batch: _Building) -> Doubles:
        model = self._model
        windows = make_windows(
            batch.series, model.schema.layout, int(model.constants["window_steps"]), batch.ends
        )
        if self._runtime:
            return self._runtime(*windows.inputs).astype(np.float64).ravel()
        return in_watts(outputs_of(model, windows.features), windows.last_w, windows.scale_w).ravel()


def check_model(model: DenseModel, source: str) -> int:
    """Raises unless the model fits this task. It returns the length of the model's window."""
    length = int(model.constants.get("window_steps", 0))
    known = model.schema.layout in get_args(HvacInputs) and 2 <= length <= _MAX_WINDOW_STEPS
    if not (
        model.task == "hvac" and known and model.widths[0] == len(feature_names(model.schema.layout, length))
    ):
        raise InputError(f"{source} is damaged, or is not an hvac model: its layers do not fit its features")
    return length


def forecast_path(model: DenseModel, query: PredictionRequest) -> Forecasts:
    """The forecasts for the building, or the buildings, at the request's path."""
    length, buildings, warnings = check_model(model, query.source), [], list[str]()
    for name, file in buildings_at(query.path).items():
        query.progress(f"reading {file.name}")
        series, noticed = read_series(file, query.data, query.tolerance)
        ends = window_ends(series, length)
        if not ends.size:
            raise InputError(
                f"{file} has no full window: a forecast needs {length} steps in a row "
                "with every signal. See its gaps with `wattveil inspect`, or list a signal in data.absent"
            )
        buildings.append(_Building(name, series, ends[-1:] if "latest" in query.options else ends))
        warnings += noticed
        if model.schema.layout != "window" and len(series.values) < HISTORY_STEPS:
            warnings.append(
                f"{file} spans under three days, which the model looks back over: add earlier readings"
            )
        if "latest" in query.options and (late := len(series.values) - 1 - int(ends[-1])):
            warnings.append(
                f"{file} has a gap near its end, so the latest forecast dates from "
                f"{late * STEP_MINUTES:,} minutes before its last reading"
            )
    warnings += query.tolerance.warnings if query.tolerance else ()
    return Forecasts(model, query.runtime, tuple(buildings), tuple(warnings))
