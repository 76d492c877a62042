"""A model file, opened."""

import os
from dataclasses import replace
from pathlib import Path

from wattveil.api.arguments import Overrides, PathLike, Progress, check_ranges, resolve, silent
from wattveil_edge.learning.predictions import PredictionRequest, Predictions
from wattveil_edge.readings.source import Source
from wattveil_edge.tasks.table import STARTER, starter_ranking, task_named
from wattveil_export.runtimes import open_model
from wattveil_protocol.settings.learning import Window

__all__ = ["Model", "Predictions", "load_model", "predict"]


class Model:
    """What `load_model` gives. `epsilon` is None where there is no guarantee, and `guarantee` says why."""

    task: str
    layers: tuple[int, ...]
    threshold: float | None
    epsilon: float | None
    guarantee: str

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path)
        self._model, self._runtime = open_model(self._path)
        self.task, self.layers = self._model.task, self._model.widths
        self.threshold = self._model.constants.get("threshold")
        self.epsilon, self.guarantee = self._model.guarantee.epsilon, self._model.guarantee.statement


def load_model(path: PathLike) -> Model:
    """Open a .npz model for numpy, or an .onnx or .tflite one for its runtime, to `predict` with often."""
    return Model(path)


def predict(
    model: PathLike | Model,
    data: PathLike,
    *,
    explain: bool = False,
    latest: bool = False,
    weather: PathLike | None = None,
    holidays: PathLike | None = None,
    backtest: bool = False,
    last_days: int | None = None,
    study: PathLike | None = None,
    settings: Overrides | None = None,
    progress: Progress = silent,
) -> Predictions:
    """Apply a model to `data`. The result's `columns()` are those of its CSV, which `write(file)` writes.

    For theft it also has `ids`, `scores` and `flags`, in the file's order; with `explain`, each flagged
    household gets three reasons. Households are scored on their `last_days`, or on all of them. The `model`
    "starter" ranks by plain rules, and needs no study.
    For hvac it has `timestamps` and `forecasts_w`, for every full window,
    or with `latest` for each building's last one.
    For load it forecasts the 48 hours after each meter's last reading or, with `backtest`, each day from
    its midnight. `weather` and `holidays` are files of temperatures and of dates.
    """
    if last_days is not None:
        check_ranges(last_days=(last_days, 1, 20_000))
    is_starter = not isinstance(model, Model) and os.fspath(model) == STARTER and not Path(model).is_file()
    opened = None if is_starter else model if isinstance(model, Model) else Model(model)
    resolved = resolve(opened.task if opened else None, None, study, settings, "predict")
    data_settings = replace(
        resolved.data,
        weather=os.fspath(weather) if weather else resolved.data.weather,
        holidays=os.fspath(holidays) if holidays else resolved.data.holidays,
    )
    options = {
        "latest": latest,
        "backtest": backtest,
        "weather": weather,
        "holidays": holidays,
        "explain": explain or is_starter,
        "last-days": last_days,
    }
    request = PredictionRequest(
        str(opened._path) if opened else f"the {STARTER}",
        Source(Path(data), data_settings),
        progress,
        opened._runtime if opened else None,
        options=tuple(name for name, value in options.items() if value),
        window=_days_to_score(resolved.window, settings or {}),
        last_days=last_days,
    )
    if opened is None:
        return starter_ranking().starter(request)
    return task_named(opened._model.task_key).predictor.predict(opened._model, request)


def _days_to_score(window: Window, overrides: Overrides) -> Window:
    """A study's file has the window that was trained on, so only an override says which days to score."""
    return Window(
        window.first_day if "window.first_day" in overrides else None,
        window.last_day if "window.last_day" in overrides else None,
    )
