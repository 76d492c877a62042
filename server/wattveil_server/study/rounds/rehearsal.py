"""The rehearsal: a training round on zeros. It reads no data, so nobody is charged for it."""

from collections.abc import Sequence
from dataclasses import replace

from wattveil_protocol.messages import Plan
from wattveil_server.study.budget import Allocation
from wattveil_server.study.rounds.base import ReleasedSum, RoundContext, ServerRound
from wattveil_server.study.state import Health, StudyState


class RehearsalRound(ServerRound):
    """A round that tries the fleet with the plan of `training`, and the cohort of the next of `scheduled`."""

    kind = "rehearsal"

    def __init__(self, training: ServerRound, scheduled: Sequence[ServerRound]) -> None:
        super().__init__(training.settings, training.task, training.optimizer)
        self._training, self._scheduled = training, scheduled

    def is_due(self, context: RoundContext) -> bool:
        return True

    def allocate(self, context: RoundContext) -> Allocation | None:
        due = (each for each in self._scheduled if each.is_due(context))
        return next(filter(None, (each.allocate(context) for each in due)), None)

    def plan(self, context: RoundContext, allocation: Allocation) -> Plan:
        return replace(self._training.plan(context, allocation), kind=self.kind, gate=None, clear_values=0)

    def absorb(
        self, state: StudyState, plan: Plan, released: ReleasedSum
    ) -> tuple[StudyState, Health | None]:
        return state, None
