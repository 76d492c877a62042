"""The sections `[theft]`, `[hvac]` and `[load]`, which each belong to one task."""

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from wattveil_protocol.settings.table import About

HvacInputs: TypeAlias = Literal["guesses", "enriched", "window", "all"]
DataKind: TypeAlias = Literal["meters", "building"]
# The kind of data that each task with a section reads.
DATA_KINDS: dict[str, DataKind] = {"theft": "meters", "hvac": "building", "load": "meters"}


def tasks_reading(kind: DataKind) -> str:
    """The names of the built-in tasks that read this kind of data, for the remedy in an error."""
    return " or ".join(task for task, reads in DATA_KINDS.items() if reads == kind)


@dataclass(frozen=True)
class TheftSettings:
    """The `[theft]` section: the loss, the use of unlabelled households, and how many households to flag."""

    loss: Annotated[
        Literal["cross-entropy", "focal"], About("The loss function. Both choices are weighted by class.")
    ] = "cross-entropy"
    thief_weight: Annotated[
        float | None, About("A thief's weight in the loss. Unset: from the class counts.", 0.01, 1000)
    ] = None
    focal_gamma: Annotated[float, About("The focal loss's γ without noise.", 0, 10)] = 2.0
    focal_decay: Annotated[float, About("λ in γ / (1 + λ·σ), σ being the noise multiplier.", 0, 100)] = 0.5
    alarm_share: Annotated[
        float | None, About("The share of households to flag. Unset: for the best macro-F1.", 1e-4, 1)
    ] = None
    presume_honest: Annotated[
        bool, About("Train on households with no label too, as if they were honest.")
    ] = False


@dataclass(frozen=True)
class HvacSettings:
    """The `[hvac]` section: the window, the horizon, the inputs and the loss."""

    window_steps: Annotated[int, About("L: the 15-minute steps that a forecast looks back over.", 2, 96)] = 8
    horizon_steps: Annotated[int, About("H: the steps that it looks ahead.", 1, 96)] = 1
    inputs: Annotated[
        HvacInputs,
        About(
            "The shared model's inputs: guesses from the last week's power, the window with or without "
            "extra features, or all of those."
        ),
    ] = "enriched"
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
    def own_inputs(self) -> HvacInputs:
        """The inputs of a network that a site trains alone. They begin with the shared model's."""
        return "all" if self.inputs == "guesses" else self.inputs


@dataclass(frozen=True)
class LoadSettings:
    """The `[load]` section: how much history is trained on."""

    history_days: Annotated[
        int, About("A meter trains on at most this many of its latest days.", 8, 3660)
    ] = 400
