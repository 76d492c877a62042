"""The hvac task's settings and presets. Every process loads this module, so it imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.table import About
from wattveil_protocol.settings.task_spec import TaskSpec


@dataclass(frozen=True)
class HvacSettings:
    """The `[hvac]` section: the window, the horizon, the inputs and the loss."""

    window_steps: Annotated[int, About("L: the 15-minute steps that a forecast looks back over.", 2, 96)] = 8
    horizon_steps: Annotated[int, About("H: the steps that it looks ahead.", 1, 96)] = 1
    inputs: Annotated[
        Literal["enriched", "window"],
        About("With the clock and the last three days, or the bare window."),
    ] = "enriched"
    loss: Annotated[Literal["absolute", "squared"], About("The error to minimise.")] = "absolute"
    mape_floor_w: Annotated[float, About("η: MAPE divides by at least this.", 1e-3, 1e9)] = 500.0
    occupied_heating_c: Annotated[float, About("A heating setpoint from here up is occupied.", 0, 40)] = 19.0
    occupied_cooling_c: Annotated[float, About("So is a cooling setpoint from here down.", 0, 40)] = 26.5


def _rules(settings: Settings) -> dict[str, bool]:
    # Windows overlap, so one reading is in several rows, and no row's term would be bounded.
    return {"the task hvac needs privacy.unit=device": settings.privacy.unit == "device"}


SPEC = TaskSpec(
    "wattveil_edge.tasks.hvac.task.Hvac",
    HvacSettings,
    Path(__file__).with_name("presets"),
    reads=("building",),
    rules=_rules,
)
