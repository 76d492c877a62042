"""Rows to calibrate and check an export on: real ones from a file, or made-up ones that need no data."""

from pathlib import Path

import numpy as np

from wattveil_edge.learning.task import PredictionRequest
from wattveil_edge.readings.buildings.series import Series
from wattveil_edge.tasks.hvac.features import make_windows
from wattveil_edge.tasks.registry import task_named
from wattveil_edge.tasks.theft.features import from_readings
from wattveil_export.graph import numpy_answer
from wattveil_firmware_sim.synthetic_buildings import synthetic_building
from wattveil_firmware_sim.synthetic_meters import FIRST_DAY, synthetic_meters
from wattveil_protocol.arrays import Floats
from wattveil_protocol.model import Model
from wattveil_protocol.settings.data import Data

ROWS = 2000
_MAX_REAL_ROWS = 20_000
_BUILDINGS, _DAYS = 8, 28


def real_inputs(model: Model, path: Path, data: Data) -> list[Floats]:
    """What `predict` would hand to a runtime. Of a long file, rows spread evenly over it."""
    batches = []

    def note(*inputs: Floats) -> Floats:
        batches.append(inputs)
        return numpy_answer(model, inputs)

    task_named(model.task_key).predict(model, PredictionRequest("the model", path, data, runtime=note))
    return _thinned([np.concatenate(parts) for parts in zip(*batches, strict=True)], _MAX_REAL_ROWS)


def made_up_inputs(model: Model) -> list[Floats]:
    return _windows(model) if model.task == "hvac" else [_households(model)]


def _households(model: Model) -> Floats:
    """Each feature has the released mean and spread. How they vary together is only guessed."""
    rng = np.random.default_rng(0)
    standard = rng.standard_normal((ROWS, model.centre.size))
    if model.schema.layout == "readings":
        features = from_readings(synthetic_meters(ROWS, _DAYS, 0, 0.2).readings_kwh, FIRST_DAY.toordinal())
        standard = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 0.05)
    else:
        shared = rng.standard_normal((ROWS, 3)) @ rng.standard_normal((3, model.centre.size)) / np.sqrt(3)
        standard = (standard + shared) / np.sqrt(2)
    return np.asarray(model.centre + model.scale * standard, np.float32)


def _windows(model: Model) -> list[Floats]:
    """An hvac study releases no statistics: each window is scaled by its own building."""
    parts = []
    for number in range(_BUILDINGS):
        values = synthetic_building(_DAYS, 0, number).values
        series = Series(0, values, np.zeros(len(values), np.int64))
        parts.append(make_windows(series, model.schema.layout, int(model.constants["window_steps"])).inputs)
    return _thinned([np.concatenate(each) for each in zip(*parts, strict=True)], ROWS)


def _thinned(inputs: list[Floats], most_rows: int) -> list[Floats]:
    rows = np.sort(np.random.default_rng(0).permutation(len(inputs[0]))[:most_rows])
    return [each[rows] for each in inputs]
