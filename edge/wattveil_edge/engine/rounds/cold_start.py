"""The two rounds that serve newcomers."""

import numpy as np

from wattveil_edge.engine.rounds.base import WRONG_BLOCKS, Contribution, DeviceRound
from wattveil_edge.learning.privacy_units import clipped_sum
from wattveil_protocol.messages import Plan
from wattveil_protocol.randomness import Stream


class ColdStartRound(DeviceRound):
    """A round that only a study with newcomers can have."""

    def check_plan(self, plan: Plan) -> str | None:
        own = self.participant
        return (
            super().check_plan(plan)
            if own.task.histories and own.settings.cold_start.least_days
            else WRONG_BLOCKS
        )


class DescriptorsRound(ColdStartRound):
    """A round with no secure sum, in which a device sends its noised descriptors."""

    def block_sizes(self, plan: Plan) -> list[int]:
        return []

    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        return Contribution([], self.participant.learner.descriptors())


class NeighboursRound(ColdStartRound):
    """A secure sum of what each of a newcomer's neighbours adds to the global head."""

    def block_sizes(self, plan: Plan) -> list[int]:
        return [plan.model.head_size]

    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        head = self.participant.learner.personal_head(plan.model).astype(np.float64)
        return Contribution([clipped_sum(head[None], plan.blocks[0].bound)])
