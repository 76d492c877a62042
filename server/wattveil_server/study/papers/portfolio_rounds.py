"""The rounds of the PortfolioFL-B paper, §5. Descriptors and cold-start status reach the server in clear."""

from collections.abc import Iterable, Sequence

import numpy as np

from wattveil_protocol.arrays import Floats
from wattveil_protocol.settings.learning import ColdStart
from wattveil_server.study.rounds import cold_start, training
from wattveil_server.study.rounds.base import RoundContext
from wattveil_server.study.state import StudyState


def lenders(state: StudyState, names: Iterable[str]) -> list[str]:
    """The devices that may be a newcomer's neighbours. One that has left cold start counts."""
    return [name for name in names if not (cold_start.is_newcomer(name, state) and name in state.cold)]


def have_neighbours(
    state: StudyState, cohort: Sequence[str], online: Iterable[str], rules: ColdStart
) -> list[str]:
    """The devices of the cohort that are in cold start, and have a neighbour online."""
    others = lenders(state, online)
    cold = [name for name in cohort if name in state.cold]
    return [name for name in cold if cold_start.nearest(name, state, others, rules.descriptor_weights)]


class PaperDescriptorsRound(cold_start.DescriptorsRound):
    """The round of descriptors, in which every device is asked at once and adds no noise."""

    def is_needed(self, context: RoundContext) -> bool:
        return self.settings.cold_start.least_days > 0

    def multiplier(self, mu_squared: float) -> float:
        return 0.0


class PaperNeighboursRound(cold_start.NeighboursRound):
    """The sum of heads, to which a former newcomer may lend its own."""

    def lenders(self, state: StudyState, names: Iterable[str]) -> list[str]:
        return lenders(state, names)


class PaperTrainingRound(training.TrainingRound):
    """A training round in which neighbours lend their global heads, and so add nothing to the plan's."""

    def guides(self, context: RoundContext, cohort: Sequence[str]) -> dict[str, Floats]:
        nothing = np.zeros(context.state.model.head_size, dtype=np.float32)
        guided = have_neighbours(context.state, cohort, context.online, self.settings.cold_start)
        return dict.fromkeys(guided, nothing) | super().guides(context, cohort)


ROUNDS = (PaperDescriptorsRound, PaperNeighboursRound, PaperTrainingRound)
