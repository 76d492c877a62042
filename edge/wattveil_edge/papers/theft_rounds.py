"""The variants for Algorithm 4 of the theft paper. They send values in clear, so they have no guarantee."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wattveil_edge.engine.rounds.base import Contribution
from wattveil_edge.engine.rounds.queries import EvaluationRound, QueryRound, StatisticsRound
from wattveil_edge.engine.rounds.training import TrainingRound
from wattveil_edge.learning.privacy_units import (
    TrainingJob,
    clipped_sum,
    sum_of_terms,
)
from wattveil_protocol.arrays import Doubles
from wattveil_protocol.errors import PeerError
from wattveil_protocol.mechanism import Block
from wattveil_protocol.messages import Plan, Terms
from wattveil_protocol.randomness import Stream

_NO_BOUND_YET = 1e30


class _InClear(QueryRound):
    """A round of queries with no secure sum: the exact sums go with the offer."""

    def block_sizes(self, plan: Plan) -> list[int]:
        return []

    def clear_values(self, plan: Plan) -> int:
        return sum(query.values for query in self.queries(plan))

    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        sums = np.concatenate([sum_of_terms(query, self.rows()) for query in self.queries(plan)])
        return Contribution([], in_clear=tuple(sums.tolist()))


class PaperStatisticsRound(_InClear, StatisticsRound):
    """The statistics round, in clear."""


class PaperEvaluationRound(_InClear, EvaluationRound):
    """The evaluation round, in clear."""


@dataclass(frozen=True, eq=False)
class UnclippedUpdate(Contribution):
    """An update that waits for the bound and weight that come with the roster (Eq. 24 and 26)."""

    needs_noise: bool = False

    def for_sum(self, plan: Plan, terms: Terms | None) -> tuple[Sequence[Doubles], Sequence[Block]]:
        if not terms or [block.values for block in terms.blocks] != [block.values for block in plan.blocks]:
            raise PeerError("the roster's terms do not fit the plan")
        if self.needs_noise and not all(block.deviation for block in terms.blocks):
            raise PeerError("the roster's terms have no noise")
        update, health = self.blocks
        return [terms.weight * clipped_sum(update[None], terms.bound), health], terms.blocks


class PaperTrainingRound(TrainingRound):
    """A training round whose offer holds the update's norm and the number of rows."""

    def clear_values(self, plan: Plan) -> int:
        return 2

    def job(self, plan: Plan) -> TrainingJob:
        return replace(super().job(plan), bound=_NO_BOUND_YET)

    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        made = super().contribute(plan, stream)
        in_clear = float(np.linalg.norm(made.blocks[0])), float(len(self.rows()[0].ids))
        return UnclippedUpdate(
            made.blocks,
            in_clear=in_clear,
            remarks=made.remarks,
            once_summed=made.once_summed,
            needs_noise=self.participant.settings.privacy.noise == "local",
        )
