"""From a device's rows and a plan to its clipped vector, before noise."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from wattveil_edge.engine.seats import are_seated, fill_seats
from wattveil_edge.learning.learner import Learner, Outcome
from wattveil_edge.learning.local_state import LocalState, LocalStateChanged
from wattveil_edge.learning.network import Network
from wattveil_edge.learning.privacy_units import (
    HEALTH_BOUND,
    HEALTH_VALUES,
    UNITS,
    TrainingJob,
    TrainingResult,
    clipped_sum,
    exact_sum,
)
from wattveil_edge.learning.task import BoundedValues, Examples, SumQuery, Task
from wattveil_protocol.arrays import Doubles, Floats
from wattveil_protocol.errors import InputError
from wattveil_protocol.machine import Entry
from wattveil_protocol.messages import Declaration, Plan
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.study import Settings

# Under the theft paper's preset the bound comes later, with the roster.
_UNCLIPPED = 1e30


@dataclass(frozen=True, eq=False)
class Contribution:
    """One array for each of the plan's blocks, and the gate's `diagnostics` or the descriptors.

    `remarks` are for the device's own log. `entries` are stored at once, and others `once_summed`.
    """

    blocks: Sequence[Doubles]
    diagnostics: BoundedValues | None = None
    remarks: tuple[str, ...] = ()
    cold: bool = False
    entries: tuple[Entry, ...] = ()
    once_summed: Callable[[], Sequence[Entry]] = tuple


class Contributor(Protocol):
    """The side of a device that sees data."""

    def join(self, study: bytes, settings: Settings) -> Declaration: ...

    def check_plan(self, plan: Plan) -> str | None:
        """Why this plan cannot be answered. The answer must not depend on the rows."""

    def contribute(self, plan: Plan, stream: Stream) -> Contribution: ...


def default_declared_rows(rows: int) -> int:
    return max(-(-rows // 100), 1) * 100


class UnreadableError(InputError):
    """The rows cannot be read for a study that has its `declaration` already. `examples` has none."""

    def __init__(self, cause: InputError, examples: Examples, declaration: Declaration) -> None:
        super().__init__(str(cause))
        self.examples, self.declaration = examples, declaration


class TaskContributor:
    """The contributor that runs a task on a device's rows.

    `load` gives the rows for a study, with a gateway's pinned declaration or a simulated device's size.
    `recall` gives what was stored of that study.
    """

    def __init__(
        self,
        tasks: Mapping[str, Task],
        load: Callable[[bytes, Task, Settings], tuple[Examples, Declaration | int]],
        name: str = "",
        recall: Callable[[bytes], LocalState | None] = lambda study: None,
    ) -> None:
        self._tasks, self._load, self._name, self._recall = tasks, load, name, recall
        self._study: bytes | None = None

    def reload(self) -> None:
        """Take the rows anew. After an InputError the old ones stay."""
        if self._study is not None:
            self._take_rows(self._study, self._settings, *self._load(self._study, self._task, self._settings))

    def join(self, study: bytes, settings: Settings) -> Declaration:
        if settings.task_key not in self._tasks:
            raise InputError(f"this device does not know the task {settings.task!r}: upgrade Wattveil")
        try:
            self._take_rows(study, settings, *self._load(study, self._tasks[settings.task_key], settings))
        except UnreadableError as error:
            # A file that has gone bad must not take the device out of a study that it is already in.
            if study != self._study:
                self._take_rows(study, settings, error.examples, error.declaration)
        return self._declaration

    def _take_rows(
        self, study: bytes, settings: Settings, examples: Examples, declared: Declaration | int
    ) -> None:
        task, unit, used = self._tasks[settings.task_key], UNITS[settings.privacy.unit], examples.usable
        if isinstance(declared, int) and examples.times is None and len(examples.ids) > declared:
            used &= are_seated(fill_seats(frozenset(), examples.ids, declared), examples.ids)
        memory = self.learner.memory if study == self._study else self._recall(study)
        self.learner: Learner = Learner(task, settings, examples.where(used), memory)
        self._study, self._task, self._settings, self._unit = study, task, settings, unit
        if isinstance(declared, int):
            declared = Declaration(declared, examples.schema, self.learner.memory.enrolled_days)
        self._declaration: Declaration = declared

    def check_plan(self, plan: Plan) -> str | None:
        model = plan.model
        if (model.task, model.schema) != (self._settings.task, self._declaration.schema):
            return "the plan's model takes another kind of data than this device declared"
        if model.widths != self._task.widths(model.schema, self._settings):
            return "the plan's model has other layers than the study's: check both ends' versions"
        shape = [block.values for block in plan.blocks]
        if shape != self._shape(plan) or (plan.gate and plan.kind != "training"):
            return "the plan's blocks do not fit its task: check both ends' versions"
        if plan.clear_values != self._clear_values(plan):
            return "the plan asks for other values in clear than its study has"
        if plan.kind in ("training", "rehearsal") and plan.blocks[1].bound < HEALTH_BOUND:
            return "the plan understates the bound of its health block"
        if self._settings.cold_start.in_clear and plan.blocks and self.learner.memory.stage == "local only":
            return "it has too few windows for a validation split, and stays local"  # The paper's exception.
        return None

    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        with np.errstate(all="ignore"):  # Clipping turns a term that is not finite into zero.
            if plan.kind == "rehearsal":
                return self._rehearse(plan, stream)
            made = self._train(plan, stream) if plan.kind == "training" else self._look_up(plan)
        return replace(made, cold=self.learner.memory.stage != "full", entries=self._remembered())

    def _shape(self, plan: Plan) -> list[int] | None:
        """None for a kind of round that this study cannot have."""
        if plan.kind in ("training", "rehearsal"):
            kept = plan.kept()
            return [plan.model.weights.size if kept is None else int(kept.sum()), HEALTH_VALUES]
        if plan.kind in ("statistics", "evaluation"):
            return [] if self._settings.paper_a.on else [query.values for query in self._queries(plan)]
        if not (self._task.histories and self._settings.cold_start.least_days):
            return None
        return [plan.model.head_size] if plan.kind == "neighbours" else []

    def _clear_values(self, plan: Plan) -> int:
        if not self._settings.paper_a.on or plan.kind == "rehearsal":
            return 0
        return 2 if plan.kind == "training" else sum(query.values for query in self._queries(plan))

    def _queries(self, plan: Plan) -> tuple[SumQuery, ...]:
        make = self._task.statistics if plan.kind == "statistics" else self._task.evaluation
        return make(plan.model, self._settings)

    def _look_up(self, plan: Plan) -> Contribution:
        learner = self.learner
        if plan.kind == "descriptors":
            return Contribution([], learner.descriptors())
        if plan.kind == "neighbours":
            head = learner.personal_head(plan.model).astype(np.float64)
            return Contribution([clipped_sum(head[None], plan.blocks[0].bound)])
        examples = learner.split.training if plan.kind == "statistics" else learner.split.held_out
        if plan.clear_values:
            return Contribution(
                [], _in_clear(np.concatenate([exact_sum(each, examples) for each in self._queries(plan)]))
            )
        pairs = zip(self._queries(plan), plan.blocks, strict=True)
        return Contribution([self._unit.query(query, block.bound, examples) for query, block in pairs])

    def _train(self, plan: Plan, stream: Stream) -> Contribution:
        learner, job, remarks = self.learner, self._job(plan), []
        examples, stage = learner.split.training, learner.memory.stage
        if stage != "full":
            remarks.append(f"in {stage} with {learner.days} days of history: its head stays its own")
        elif not examples.ids:
            remarks.append("no labelled rows to train on: contributing zero")
        elif self._unit.whole_device and not self._task.can_train_alone(examples.targets):
            remarks.append("all rows are of one class: contributing zero")
            examples = examples.take(np.arange(0))
        train = functools.partial(self.train, stream=stream)
        if self._unit.whole_device:
            outcome = learner.learn(job, examples, plan.drift, self._guide(plan), train)
        else:
            outcome = Outcome(train(job, examples), learner.memory.drift, learner.memory.remainder)
        trained, drift, remainder = outcome.trained, outcome.drift, outcome.remainder
        if trained.unusable:
            remarks.append(f"{trained.unusable} update(s) were not finite: contributing zero for them")

        def once_summed() -> tuple[Entry, ...]:
            self.learner.memory = replace(self.learner.memory, drift=drift, remainder=remainder)
            return self._remembered() if drift.size or remainder.size else ()

        update = trained.update if job.kept is None else trained.update[job.kept]
        rows = self._declaration.rows
        diagnostics = self._unit.diagnose(job, trained.update, plan.gate, rows) if plan.gate else None
        if plan.clear_values:
            diagnostics = _in_clear(np.array([np.linalg.norm(update), len(examples.ids)]))
        return Contribution([update, trained.health], diagnostics, tuple(remarks), once_summed=once_summed)

    def train(self, job: TrainingJob, examples: Examples, stream: Stream) -> TrainingResult:
        return self._unit.train(job, examples, stream)

    def _guide(self, plan: Plan) -> Floats | None:
        """With no word from its neighbours it is pulled to the global head or, by the paper, to nothing."""
        zeros = np.zeros(plan.model.head_size, dtype=np.float32)
        return plan.guides.get(self._name, None if self._settings.cold_start.in_clear else zeros)

    def _remembered(self) -> tuple[Entry, ...]:
        return (
            (LocalStateChanged(self._study, self.learner.memory),)
            if self._study and self._unit.whole_device
            else ()
        )

    def _rehearse(self, plan: Plan, stream: Stream) -> Contribution:
        """It trains on as many blank rows as it declared, to take as long as in earnest, and gives zeros."""
        rows, zero = self._declaration.rows, np.float32(0)
        features = np.broadcast_to(zero, (rows, plan.model.widths[0]))
        targets = np.broadcast_to(zero, (rows, *self.learner.split.training.targets.shape[1:]))
        blank = Examples(self._declaration.schema, ("",) * rows, features, targets)
        self._unit.train(self._job(plan), blank, stream)
        return Contribution([np.zeros(block.values, dtype=np.float64) for block in plan.blocks])

    def _job(self, plan: Plan) -> TrainingJob:
        block, settings = plan.blocks[0], self._settings
        network = Network(plan.model.widths, settings.model.dropout)
        loss = self._task.loss(plan.model, settings, block.deviation / block.bound)
        bound = _UNCLIPPED if plan.clear_values else block.bound
        return TrainingJob(network, plan.model, loss, plan.kept(), bound, settings)


def _in_clear(values: Doubles) -> BoundedValues:
    return BoundedValues(values, np.full(values.size, np.inf))
