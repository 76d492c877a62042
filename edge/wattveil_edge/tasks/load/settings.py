"""The load task's settings and presets. Every process loads this module, so it imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.table import About
from wattveil_protocol.settings.task_spec import TaskSpec


@dataclass(frozen=True)
class LoadSettings:
    """The `[load]` section: how much history is trained on, and the size of a site's own model."""

    history_days: Annotated[
        int, About("A meter trains on at most this many of its latest days.", 8, 3660)
    ] = 400
    own_units: Annotated[int, About("Hidden units that a site adds to its own model.", 0, 1024)] = 96


def _rules(settings: Settings) -> dict[str, bool]:
    return {
        # One reading is in many rows, so no row's term would be bounded.
        "the task load needs privacy.unit=device": settings.privacy.unit == "device",
        "the task load has no staged entry: leave "
        "out cold_start.least_days": not settings.cold_start.least_days,
    }


SPEC = TaskSpec(
    "wattveil_edge.tasks.load.task.Load",
    LoadSettings,
    Path(__file__).with_name("presets"),
    reads=("meters",),
    rules=_rules,
)
