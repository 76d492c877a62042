"""The theft task: it scores how likely each household is to steal."""

from typing import TYPE_CHECKING

from wattveil_edge.tasks.plugin import TaskPlugin
from wattveil_edge.tasks.theft.ranking import RANKING
from wattveil_edge.tasks.theft.reader import TheftReader
from wattveil_edge.tasks.theft.scoring import TheftPredictor
from wattveil_edge.tasks.theft.trainer import TheftTrainer

if TYPE_CHECKING:
    from wattveil_edge.tasks.report import TaskReport


def _report() -> "TaskReport":
    from wattveil_edge.tasks.theft.report import TheftReport

    return TheftReport(TheftTrainer())


THEFT = TaskPlugin(TheftReader(), TheftTrainer(), TheftPredictor(), RANKING, _report)
