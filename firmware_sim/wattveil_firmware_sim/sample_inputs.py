"""Rows to calibrate and check an export on: real ones from a file, or made-up ones that need no data."""

from pathlib import Path

import numpy as np

from wattveil_edge.learning.predictions import PredictionRequest
from wattveil_edge.readings.source import Source
from wattveil_edge.tasks.table import task_named
from wattveil_export.graph import reference_outputs
from wattveil_export.tasks import EXPORTS
from wattveil_firmware_sim.task_data import CHECKED_ROWS
from wattveil_firmware_sim.tasks import SYNTHETIC_DATA
from wattveil_protocol.arrays import Floats
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel
from wattveil_protocol.settings.data import Data

_MIN_REAL_ROWS, _MAX_REAL_ROWS = 500, 20_000


def real_inputs(model: DenseModel, path: Path, data: Data) -> list[Floats]:
    """The inputs that `predict` would hand to a runtime. Of a long file, rows spread evenly over it."""
    batches = []

    def note(*inputs: Floats) -> Floats:
        batches.append(inputs)
        return reference_outputs(model, inputs)

    request = PredictionRequest(
        "the model", Source(path, data), runtime=note, options=EXPORTS[model.task].calibration_options
    )
    # A task may put off running the model until its predictions are read.
    task_named(model.task_key).predictor.predict(model, request).columns()
    inputs = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
    if len(inputs[0]) < _MIN_REAL_ROWS:
        raise InputError(f"{path} gives {len(inputs[0])} rows, and ranges need at least {_MIN_REAL_ROWS}")
    return _thinned(inputs, _MAX_REAL_ROWS)


def made_up_inputs(model: DenseModel) -> list[Floats]:
    """Synthetic inputs for a model, which need no data."""
    return _thinned(SYNTHETIC_DATA[model.task].model_inputs(model), CHECKED_ROWS)


def _thinned(inputs: list[Floats], max_rows: int) -> list[Floats]:
    rows = np.sort(np.random.default_rng(0).permutation(len(inputs[0]))[:max_rows])
    return [each[rows] for each in inputs]
