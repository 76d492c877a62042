"""The statistics and evaluation rounds. Each sums the task's queries over some of the device's rows."""

from abc import abstractmethod

from wattveil_edge.engine.rounds.base import Contribution, DeviceRound
from wattveil_edge.learning.examples import Examples
from wattveil_edge.learning.queries import SumQuery
from wattveil_edge.learning.screening import evaluation_queries
from wattveil_protocol.messages import Plan
from wattveil_protocol.randomness import Stream


class QueryRound(DeviceRound):
    """A round with one block for each of the task's queries."""

    @abstractmethod
    def queries(self, plan: Plan) -> tuple[SumQuery, ...]: ...

    @abstractmethod
    def rows(self) -> Examples: ...

    def block_sizes(self, plan: Plan) -> list[int]:
        return [query.values for query in self.queries(plan)]

    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        own, pairs = self.participant, zip(self.queries(plan), plan.blocks, strict=True)
        declared = own.declaration.rows if own.settings.has_guarantee else 0
        return Contribution(
            [own.unit.query(query, block.bound, self.rows(), declared) for query, block in pairs]
        )


class StatisticsRound(QueryRound):
    """The first round, over the training rows."""

    def queries(self, plan: Plan) -> tuple[SumQuery, ...]:
        return self.participant.task.statistics(plan.model)

    def rows(self) -> Examples:
        return self.participant.learner.split.training


class EvaluationRound(QueryRound):
    """The last round, over the rows that were held out."""

    def queries(self, plan: Plan) -> tuple[SumQuery, ...]:
        return evaluation_queries(self.participant.task, plan.model, plan.present, self.participant.settings)

    def rows(self) -> Examples:
        return self.participant.learner.split.held_out
