"""What a study or a search needs to know of each task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from wattveil_protocol.settings.study import Settings
from wattveil_studies.plan import Setup
from wattveil_studies.sweep import Result


@dataclass(frozen=True)
class TaskStudy:
    """How one task's experiments are run and measured.

    `curve` is drawn by round, and `plotted` beside whatever a plan shows.

    A search raises its `goal`, or with a `sign` of -1 lowers it.
    """

    files: Callable[[Path], Mapping[str, Path]]
    run_arm: Callable[[Path, Setup, Settings], Result]
    measures: tuple[str, ...]
    curve: str
    goal: str
    sign: int
    plotted: tuple[str, ...] = ()
    mape_floor_w: Callable[[Settings], float] | None = None
