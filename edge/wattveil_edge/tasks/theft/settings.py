"""The theft task's settings and presets. Every process loads this module, so it imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from wattveil_protocol.settings.study import PAPER_A
from wattveil_protocol.settings.table import About
from wattveil_protocol.settings.task_spec import TaskSpec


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


SPEC = TaskSpec(
    "wattveil_edge.tasks.theft.task.Theft",
    TheftSettings,
    Path(__file__).with_name("presets"),
    reads=("meters",),
    variants={PAPER_A: "wattveil_edge.tasks.theft.paper.PaperTheft"},
    low_traffic_preset="lean",
)
