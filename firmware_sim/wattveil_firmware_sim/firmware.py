"""What a model's C costs on an emulated Cortex-M4, and how near its answers are to numpy's."""

import numpy as np

from wattveil_export.c_source import takes_readings
from wattveil_export.exporting import Export
from wattveil_firmware_sim.microcontroller import run_on_m4
from wattveil_firmware_sim.sample_inputs import made_up_inputs
from wattveil_firmware_sim.tasks import SYNTHETIC_DATA
from wattveil_protocol.model import DenseModel

_ROWS, _HOUSEHOLDS = 50, 10


def measure_firmware(model: DenseModel, kind: str, days: int) -> dict[str, dict[str, float]]:
    """Figures for the `network` and, if C makes the features too, for all the way `from_readings`."""
    made = Export(model, kind, made_up_inputs(model))
    c, inputs = made.c("model"), [each[:_ROWS] for each in made.inputs]
    runs = {"network": (run_on_m4(c, np.hstack(inputs)), inputs)}
    if takes_readings(made.description) and (daily_readings := SYNTHETIC_DATA[model.task].daily_readings):
        kwh, first_weekday, features = daily_readings(_HOUSEHOLDS, days)
        runs["from_readings"] = run_on_m4(c, kwh, first_weekday), [features]
    return {
        name: {
            "flash_bytes": ran.flash_bytes,
            "ram_bytes": ran.ram_bytes,
            "instructions": int(ran.answers.instructions.sum(axis=1).max()),
            **made.compared(ran.answers.outputs, given),
        }
        for name, (ran, given) in runs.items()
    }
