"""The variants for the PortfolioFL-B paper. Descriptors and cold-start status leave in clear."""

from dataclasses import replace

from wattveil_edge.engine.rounds.base import Contribution, DeviceRound
from wattveil_edge.engine.rounds.cold_start import DescriptorsRound, NeighboursRound
from wattveil_edge.engine.rounds.queries import EvaluationRound
from wattveil_edge.engine.rounds.training import RehearsalRound, TrainingRound
from wattveil_protocol.arrays import Floats
from wattveil_protocol.messages import Plan
from wattveil_protocol.randomness import Stream


class _ShowsStage(DeviceRound):
    """A round in which a device says whether it is in cold start, and refuses a sum if it must stay local."""

    def check_plan(self, plan: Plan) -> str | None:
        if reason := super().check_plan(plan):
            return reason
        stays_local = plan.blocks and self.participant.learner.memory.stage == "local only"
        return "it has too few windows for a validation split, and stays local" if stays_local else None

    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        made = super().contribute(plan, stream)  # type: ignore[safe-super]
        return replace(made, cold=plan.charged and self.participant.learner.memory.stage != "full")


class PaperTrainingRound(_ShowsStage, TrainingRound):
    """A training round in which a newcomer that has no neighbours is pulled to nothing."""

    def guide(self, plan: Plan) -> Floats | None:
        return plan.guides.get(self.participant.name)


class PaperDescriptorsRound(_ShowsStage, DescriptorsRound):
    """The round of descriptors, with no noise."""

    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        made = super().contribute(plan, stream)
        exact = made.diagnostics.values.tolist() if made.diagnostics else ()
        return replace(made, diagnostics=None, in_clear=tuple(exact))


class PaperNeighboursRound(_ShowsStage, NeighboursRound):
    """The sum of heads, with the stage in clear."""


class PaperEvaluationRound(_ShowsStage, EvaluationRound):
    """The evaluation round, with the stage in clear."""


class PaperRehearsalRound(_ShowsStage, RehearsalRound):
    """The rehearsal, which a device that stays local refuses too."""
