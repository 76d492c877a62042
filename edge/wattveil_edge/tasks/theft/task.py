"""The theft task: it scores how likely each household is to steal."""

from wattveil_edge.learning.task import TaskPlugin
from wattveil_edge.tasks.theft.reader import TheftReader
from wattveil_edge.tasks.theft.scoring import TheftPredictor
from wattveil_edge.tasks.theft.screening import TheftScreening
from wattveil_edge.tasks.theft.trainer import TheftTrainer


class Theft(TheftReader, TheftTrainer, TheftPredictor, TheftScreening, TaskPlugin):
    """The three parts as one object."""
