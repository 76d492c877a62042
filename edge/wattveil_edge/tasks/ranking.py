"""What a task adds if it ranks households for inspection."""

from typing import Protocol

from wattveil_edge.learning.task import PredictionRequest, Predictions
from wattveil_edge.tasks.registry import TaskParts
from wattveil_protocol.fleet_messages import Candidate, WorklistRequest
from wattveil_protocol.model import DenseModel

# The name that stands for the starter wherever a model is named.
STARTER = "starter"


class Ranking(Protocol):
    """A task's scores before there is a model, and a gateway's part of a worklist."""

    def starter(self, query: PredictionRequest) -> Predictions:
        """Scores from plain rules, which need no labels."""

    def shortlist(
        self, model: DenseModel | None, query: PredictionRequest, request: WorklistRequest
    ) -> tuple[Candidate, ...]:
        """The best few by this model or else by the starter, and the random picks."""


RANKINGS = TaskParts[Ranking]("wattveil_edge.tasks.{}.ranking", "RANKING")


def default_ranking() -> Ranking:
    """The ranking for households that no study has yet given a task."""
    return next(iter(RANKINGS.values()))
