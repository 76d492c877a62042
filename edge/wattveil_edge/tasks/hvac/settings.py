"""The hvac task's settings and presets. Every process loads this module, so it imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeAlias, get_args

from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.table import About
from wattveil_protocol.settings.task_spec import TaskSpec

Inputs: TypeAlias = Literal["guesses", "enriched", "window", "all"]
INPUTS: tuple[Inputs, ...] = get_args(Inputs)


@dataclass(frozen=True)
class HvacSettings:
    """The `[hvac]` section: the window, the horizon, the inputs and the loss."""

    window_steps: Annotated[int, About("L: the 15-minute steps that a forecast looks back over.", 2, 96)] = 8
    horizon_steps: Annotated[int, About("H: the steps that it looks ahead.", 1, 96)] = 1
    inputs: Annotated[
        Inputs,
        About(
            "The shared model's inputs: guesses from the last week's power, the window with or without "
            "extra features, or all of those."
        ),
    ] = "enriched"
    own_hidden: Annotated[
        tuple[int, ...],
        About("If only guesses are shared: the hidden layers of a site's own network.", 1, 512),
    ] = (64, 32)
    newcomer_lead: Annotated[
        float | None,
        About(
            "How much better in skill than the head another model must be, if a site has one day to "
            "validate on.",
            0,
            1,
        ),
    ] = None
    loss: Annotated[Literal["absolute", "squared"], About("The error to minimise.")] = "absolute"
    mape_floor_w: Annotated[float, About("η: MAPE divides by at least this.", 1e-3, 1e9)] = 500.0
    occupied_heating_c: Annotated[
        float, About("A building counts as occupied if its heating setpoint is this high or higher.", 0, 40)
    ] = 19.0
    occupied_cooling_c: Annotated[
        float, About("A building counts as occupied if its cooling setpoint is this low or lower.", 0, 40)
    ] = 26.5

    @property
    def own_inputs(self) -> Inputs:
        """The inputs of a network that a site trains alone. They begin with the shared model's."""
        return "all" if self.inputs == "guesses" else self.inputs


def _rules(settings: Settings) -> dict[str, bool]:
    # Windows overlap, so one reading is in several rows, and no row's term would be bounded.
    return {"the task hvac needs privacy.unit=device": settings.privacy.unit == "device"}


SPEC = TaskSpec(
    "wattveil_edge.tasks.hvac.task.Hvac",
    HvacSettings,
    Path(__file__).with_name("presets"),
    reads=("building",),
    rules=_rules,
    layout_setting="hvac.inputs",
)
