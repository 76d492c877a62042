"""The task that the preset `paper-a` puts in the place of the theft task."""

from typing import TYPE_CHECKING

from wattveil_edge.papers.predictor import PaperPredictor
from wattveil_edge.papers.reader import PaperReader
from wattveil_edge.papers.trainer import PaperTrainer
from wattveil_edge.tasks.plugin import TaskPlugin

if TYPE_CHECKING:
    from wattveil_edge.tasks.report import TaskReport


def _report() -> "TaskReport":
    from wattveil_edge.tasks.theft.report import TheftReport

    return TheftReport(PaperTrainer())


PAPER_THEFT = TaskPlugin(PaperReader(), PaperTrainer(), PaperPredictor(), load_report=_report)
