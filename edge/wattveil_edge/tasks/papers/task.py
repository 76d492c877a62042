"""The parts of the variant as one object."""

from wattveil_edge.learning.task import TaskPlugin
from wattveil_edge.tasks.papers.predictor import PaperPredictor
from wattveil_edge.tasks.papers.reader import PaperReader
from wattveil_edge.tasks.papers.trainer import PaperTrainer
from wattveil_edge.tasks.theft.screening import TheftScreening


class PaperTheft(PaperReader, PaperTrainer, PaperPredictor, TheftScreening, TaskPlugin):
    """The three parts as one object."""
