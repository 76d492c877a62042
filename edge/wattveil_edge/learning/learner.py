"""A device's private side in one study: its rows, and what it learns that stays with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from wattveil_edge.learning import cold_start
from wattveil_edge.learning.batches import resized
from wattveil_edge.learning.examples import Examples
from wattveil_edge.learning.histories import SiteModel
from wattveil_edge.learning.local_state import LocalState, Newcomer
from wattveil_edge.learning.local_training import Objective, with_head
from wattveil_edge.learning.privacy_units import TrainingJob, TrainingResult
from wattveil_edge.learning.queries import BoundedValues
from wattveil_edge.learning.task import TaskTrainer
from wattveil_protocol.arrays import Floats
from wattveil_protocol.model import DenseModel
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.study import Settings

Train: TypeAlias = Callable[[TrainingJob, Examples], TrainingResult]
_VALIDATION_ROWS = 512


@dataclass(frozen=True, eq=False)
class Outcome:
    """The result of one round of local training. `control_variate` holds only if the update is summed."""

    trained: TrainingResult
    control_variate: Floats


class Learner:
    """A device's training state for one study: its data split, private head and cold-start stage.

    It starts afresh if no `memory` is given.
    """

    def __init__(
        self, task: TaskTrainer, settings: Settings, examples: Examples, memory: LocalState | None
    ) -> None:
        self._settings, self._histories, self._newcomers = settings, task.histories, task.newcomers
        self.days = self._histories.days(examples, settings) if self._histories else 0
        is_new = self._newcomers is not None and self.days < settings.cold_start.least_days
        memory = memory or LocalState(self.days, newcomer=Newcomer() if is_new else None)
        newcomer = memory.newcomer
        if newcomer and newcomer.validation is None and examples.times is not None:
            newcomer = Newcomer(cold_start.fix_validation(examples.times, settings.cold_start))
        if self._newcomers and newcomer and newcomer.cold and newcomer.validation:
            self.split = self._newcomers.split_around(examples, newcomer.validation)
        else:
            self.split = task.split(examples, settings)
        self._validation = self.split.validation
        if settings.has_guarantee and settings.cold_start.least_days:
            self._validation = resized(self._validation, _VALIDATION_ROWS)
        descriptors = memory.descriptors
        if self._newcomers and not descriptors:
            descriptors = tuple(self._newcomers.descriptors(examples, settings).values.tolist())
        self.memory = replace(memory, newcomer=newcomer, descriptors=descriptors)

    def descriptors(self) -> BoundedValues | None:
        """Its descriptors, and then 1 if it began as a newcomer."""
        if self._newcomers is None:
            return None
        no_rows = self.split.training.take(np.arange(0))
        ranges = self._newcomers.descriptors(no_rows, self._settings).sensitivities
        is_new = self.memory.enrolled_days < self._settings.cold_start.least_days
        return BoundedValues(np.array([*self.memory.descriptors, is_new]), np.append(ranges, 1.0))

    def personal_head(self, model: DenseModel) -> Floats:
        """What it adds to this model's last layer."""
        size, newcomer = model.head_size, self.memory.newcomer
        head = _or_zeros(self.memory.head, size)
        return head + newcomer.head - model.weights[-size:] if newcomer and newcomer.head.size else head

    def site_model(self, shared: DenseModel, stream: Stream) -> SiteModel | None:
        if self._histories is None:
            return None
        site = self._histories.site_model(
            shared, self.personal_head(shared), self.split, self._settings, stream
        )
        return replace(site, account=site.account | {"history_days": self.days, "stage": self.memory.stage})

    def learn(
        self,
        job: TrainingJob,
        examples: Examples,
        control_variate: Floats,
        guide: Floats | None,
        train: Train,
    ) -> Outcome:
        """One round under the device unit. `control_variate` and `guide` are the plan's."""
        memory, settings, weights = self.memory, self._settings, job.model.weights
        head = job.network.groups["head"]
        objective = Objective(
            job.loss,
            weights,
            pull=settings.training.proximal,
            head=_or_zeros(memory.head, weights[head].size * settings.site.residual_head),
            head_penalty=settings.site.head_penalty,
        )
        if memory.newcomer and memory.newcomer.cold:
            trained = self._learn_cold(replace(job, objective=objective), memory.newcomer, guide, train)
            return Outcome(trained, memory.control_variate)
        # Karimireddy et al. 2020, option II, with each variate taken as the update of a whole round.
        nudge = (
            control_variate - _or_zeros(memory.control_variate, control_variate.size)
            if control_variate.size
            else None
        )
        objective = replace(objective, nudge=0.0 if nudge is None else nudge)
        trained = train(replace(job, objective=objective), examples)
        self._validation_error_w(job.model, trained)  # Or its speed would show that it is no newcomer.
        if trained.unusable or trained.fitted is None:
            return Outcome(trained, memory.control_variate)
        if _is_finite(trained.fitted.head):
            self.memory = replace(memory, head=trained.fitted.head)
        if nudge is None:
            return Outcome(trained, memory.control_variate)
        moved = trained.update if job.kept is None else np.where(job.kept, trained.update, control_variate)
        return Outcome(trained, (moved - nudge).astype(np.float32))

    def _learn_cold(
        self, job: TrainingJob, newcomer: Newcomer, guide: Floats | None, train: Train
    ) -> TrainingResult:
        rules, head, split = self._settings.cold_start, job.network.groups["head"], self.split
        if newcomer.validation is None or job.objective is None:
            trained = train(job, split.training.take(np.arange(0)))
            self._validation_error_w(job.model, trained)
            return trained
        shared_size = 0 if cold_start.is_frozen(newcomer, rules) else head.start
        shared = np.arange(job.model.weights.size) < shared_size
        objective = cold_start.cold_objective(job.objective, head, newcomer, guide, rules)
        trained = train(
            replace(job, objective=objective, before_clipping=lambda update: np.where(shared, update, 0.0)),
            split.training,
        )
        error_w, fitted = self._validation_error_w(job.model, trained), trained.fitted
        if fitted and _is_finite(with_head(fitted.weights, fitted.head)):
            newcomer = cold_start.after_round(
                newcomer, fitted.weights[head], error_w, self.days, len(split.validation.ids), rules
            )
            self.memory = replace(self.memory, newcomer=newcomer, head=fitted.head)
        return replace(trained, health=trained.health * shared.any())

    def _validation_error_w(self, model: DenseModel, trained: TrainingResult) -> float:
        """The error by which a newcomer leaves cold start. A study with no newcomers has none."""
        if not (self._histories and self._settings.cold_start.least_days and trained.fitted):
            return math.nan
        weights = np.nan_to_num(with_head(trained.fitted.weights, trained.fitted.head))
        errors = self._histories.errors(replace(model, weights=weights), self._validation, self._settings)
        return errors["mae_w"]


def _or_zeros(values: Floats, size: int) -> Floats:
    return values if values.size else np.zeros(size, dtype=np.float32)


def _is_finite(values: Floats) -> bool:
    return bool(np.isfinite(values).all())
