"""From a device's rows and a plan to its clipped vector."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Protocol

import numpy as np

from wattveil_edge.engine.kinds import kinds_of_round
from wattveil_edge.engine.rounds.base import Contribution, Participant
from wattveil_edge.engine.seats import are_seated, fill_seats
from wattveil_edge.learning.examples import Examples, Split
from wattveil_edge.learning.learner import Learner
from wattveil_edge.learning.local_state import LocalState
from wattveil_edge.learning.privacy_units import (
    TrainingJob,
    TrainingResult,
)
from wattveil_edge.learning.task import TaskTrainer
from wattveil_protocol.errors import InputError
from wattveil_protocol.messages import Declaration, Plan
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.study import Settings


class Contributor(Protocol):
    """The side of a device that sees data."""

    def join(self, study: bytes, settings: Settings) -> Declaration: ...

    def check_plan(self, plan: Plan) -> str | None:
        """Why this plan cannot be answered. The answer must not depend on the rows."""

    def contribute(self, plan: Plan, stream: Stream) -> Contribution: ...


def default_declared_rows(rows: int) -> int:
    """The size that a device declares by default: its rows, rounded up to the next hundred."""
    return max(-(-rows // 100), 1) * 100


class UnreadableError(InputError):
    """The rows cannot be read for a study that has its `declaration` already. `examples` has none."""

    def __init__(self, cause: InputError, examples: Examples, declaration: Declaration) -> None:
        super().__init__(str(cause))
        self.examples, self.declaration = examples, declaration


class TaskContributor:
    """The contributor that runs a task on a device's rows.

    `find_trainer` looks up a study's `task_key`. `load` gives the rows for a study, with a gateway's
    pinned declaration or a simulated device's size. `recall` gives what was stored of that study.
    """

    def __init__(
        self,
        find_trainer: Callable[[str], TaskTrainer | None],
        load: Callable[[bytes, Settings], tuple[Examples, Declaration | int]],
        name: str = "",
        recall: Callable[[bytes], LocalState | None] = lambda study: None,
    ) -> None:
        self._find_trainer, self._load, self._name, self._recall = find_trainer, load, name, recall
        self.study: bytes | None = None

    @property
    def learner(self) -> Learner:
        return self.participant.learner

    def reload(self) -> None:
        """Take the rows anew. After an InputError the old ones stay."""
        if self.study is not None:
            own = self.participant
            self._take_rows(own.study, own.task, own.settings, *self._load(own.study, own.settings))

    def forget(self, forgotten: Container[str]) -> None:
        """Takes the rows anew or, if they cannot be read, drops these households from the old ones."""

        def without(rows: Examples) -> Examples:
            # Rows that are not named cannot be told apart, so none of them may stay.
            return rows.where(np.array([rows.named and each not in forgotten for each in rows.ids], np.bool_))

        if self.study is not None:
            self.learner.memory = self.learner.memory.unlearnt()
        try:
            self.reload()
        except InputError:
            old = self.learner.split
            self.learner.split = Split(without(old.training), without(old.validation), without(old.held_out))

    def leave(self, study: bytes) -> None:
        """Frees the rows of a study that has ended."""
        if study == self.study:
            self.study = None
            del self.participant, self._rounds

    def join(self, study: bytes, settings: Settings) -> Declaration:
        if (task := self._find_trainer(settings.task_key)) is None:
            raise InputError(f"this gateway does not know the task {settings.task!r}: upgrade Wattveil")
        try:
            self._take_rows(study, task, settings, *self._load(study, settings))
        except UnreadableError as error:
            # A file that has gone bad must not take the device out of a study that it is already in.
            if study != self.study:
                self._take_rows(study, task, settings, error.examples, error.declaration)
        return self.participant.declaration

    def _take_rows(
        self,
        study: bytes,
        task: TaskTrainer,
        settings: Settings,
        examples: Examples,
        declared: Declaration | int,
    ) -> None:
        used = examples.usable
        if isinstance(declared, int) and examples.times is None and len(examples.ids) > declared:
            used &= are_seated(fill_seats(frozenset(), examples.ids, declared), examples.ids)
        memory = self.learner.memory if study == self.study else self._recall(study)
        learner = Learner(task, settings, examples.where(used), memory)
        if isinstance(declared, int):
            declared = Declaration(declared, examples.schema)
        if settings.privacy.unit == "device":  # The sum needs no size, which would show gaps in the data.
            declared = Declaration(1, declared.schema)
        if study == self.study:  # A round under way must still reach the new learner.
            own = self.participant
            own.settings, own.declaration, own.learner = settings, declared, learner
        else:
            self.study = study
            self.participant: Participant = Participant(
                self._name, study, settings, task, declared, learner, self.train
            )
            self._rounds = {kind: each(self.participant) for kind, each in kinds_of_round(settings).items()}

    def check_plan(self, plan: Plan) -> str | None:
        if self.study is None:
            return "the study has ended"
        model, own = plan.model, self.participant
        if (model.task, model.schema) != (own.settings.task, own.declaration.schema):
            return "the plan's model takes another kind of data than this gateway declared"
        if model.widths != own.task.widths(model.schema, own.settings):
            return "the plan's model has other layers than the study's: check both ends' versions"
        if (present := plan.present) and not present.takes_inputs_of(model):
            return "the plan's present model takes another kind of data than this gateway declared"
        return self._rounds[plan.kind].check_plan(plan)

    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        with np.errstate(all="ignore"):  # Clipping turns a term that is not finite into zero.
            made = self._rounds[plan.kind].contribute(plan, stream)
        return replace(made, entries=self.participant.state_to_store()) if plan.charged else made

    def train(self, job: TrainingJob, examples: Examples, stream: Stream) -> TrainingResult:
        """Trains and clips. A simulated attacker overrides this."""
        return self.participant.unit.train(job, examples, stream)
