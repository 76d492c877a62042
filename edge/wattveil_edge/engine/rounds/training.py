"""The training round, and the rehearsal that imitates it."""

from dataclasses import replace

import numpy as np

from wattveil_edge.engine.rounds.base import Contribution, DeviceRound
from wattveil_edge.learning.examples import Examples
from wattveil_edge.learning.learner import Outcome
from wattveil_edge.learning.network import Network
from wattveil_edge.learning.privacy_units import HEALTH_BOUND, HEALTH_VALUES, TrainingJob
from wattveil_protocol.arrays import Floats
from wattveil_protocol.machine import Entry
from wattveil_protocol.messages import Plan
from wattveil_protocol.randomness import Stream


class TrainingRound(DeviceRound):
    """A round whose blocks are the clipped update, and three counts of the training's health."""

    has_gate = True

    def block_sizes(self, plan: Plan) -> list[int]:
        kept = plan.kept()
        return [plan.model.weights.size if kept is None else int(kept.sum()), HEALTH_VALUES]

    def check_plan(self, plan: Plan) -> str | None:
        if reason := super().check_plan(plan):
            return reason
        return (
            "the plan understates the bound of its health block"
            if plan.blocks[1].bound < HEALTH_BOUND
            else None
        )

    def job(self, plan: Plan) -> TrainingJob:
        """What to train by. Its bound is the one that the device is charged for."""
        block, settings = plan.blocks[0], self.participant.settings
        network = Network(plan.model.widths, settings.model.dropout)
        loss = self.participant.task.loss(plan.model, settings, block.deviation / block.bound)
        declared_rows = self.participant.declaration.rows
        return TrainingJob(network, plan.model, loss, plan.kept(), block.bound, declared_rows)

    def rows(self) -> tuple[Examples, list[str]]:
        """The rows to train on, and a remark for the log if they are not the usual ones."""
        own = self.participant
        examples, stage = own.learner.split.training, own.learner.memory.stage
        if stage != "full":
            return examples, [f"in {stage} with {own.learner.days} days of history: its head stays its own"]
        if not examples.ids:
            return examples, ["no labelled rows to train on: contributing zero"]
        if own.unit.whole_device and not own.task.can_train_alone(examples.targets):
            return examples.take(np.arange(0)), ["all rows are of one class: contributing zero"]
        return examples, []

    def guide(self, plan: Plan) -> Floats | None:
        """What a newcomer's head is pulled to. With no word from its neighbours, that is the global head."""
        return plan.guides.get(self.participant.name, np.zeros(plan.model.head_size, dtype=np.float32))

    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        own, job, (examples, remarks) = self.participant, self.job(plan), self.rows()
        if own.unit.whole_device:
            outcome = own.learner.learn(
                job,
                examples,
                plan.control_variate,
                self.guide(plan),
                lambda job, rows: own.train(job, rows, stream),
            )
        else:
            outcome = Outcome(own.train(job, examples, stream), own.learner.memory.control_variate)
        trained = outcome.trained
        if trained.unusable:
            remarks.append(f"{trained.unusable} update(s) were not finite: contributing zero for them")

        def once_summed() -> tuple[Entry, ...]:
            own.learner.memory = replace(own.learner.memory, control_variate=outcome.control_variate)
            return own.state_to_store() if own.settings.training.scaffold else ()

        update = trained.update if job.kept is None else trained.update[job.kept]
        diagnostics = own.unit.diagnose(job, trained.update, plan.gate) if plan.gate else None
        return Contribution(
            [update, trained.health], diagnostics, remarks=tuple(remarks), once_summed=once_summed
        )


class RehearsalRound(TrainingRound):
    """A round that gives zeros. It trains on blank rows, to take the usual time."""

    has_gate = False

    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        own = self.participant
        own.unit.train(self.job(plan), own.learner.split.training.take(np.arange(0)), stream)
        return Contribution([np.zeros(block.values, dtype=np.float64) for block in plan.blocks])
