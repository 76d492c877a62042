"""The two privacy units: how a device's rows become a vector that one unit moves by at most a bound."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from wattveil_edge.learning import diagnostics
from wattveil_edge.learning.batches import Batch, in_order
from wattveil_edge.learning.examples import Examples
from wattveil_edge.learning.local_training import FitResult, Objective, fit, local_epochs
from wattveil_edge.learning.network import Loss, Network
from wattveil_edge.learning.queries import BoundedValues, SumQuery
from wattveil_protocol.arrays import Doubles, Flags, Floats
from wattveil_protocol.messages import GatePlan
from wattveil_protocol.model import DenseModel
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.learning import Training
from wattveil_protocol.settings.rounds import Gate, Sparsity
from wattveil_protocol.settings.study import Settings

# Under the device unit, a query takes the time of this many rows. Of more, it takes an even sample.
_QUERIED_ROWS = 4096
_TRAINING_BATCH, _QUERY_BATCH = 128, 512
# Gradients are summed in float32 within a batch. Clipping this much short of the bound absorbs the error.
_FLOAT32_MARGIN = 0.999
# Far below this float32 loses digits, and could carry a clipped term past its bound.
_MIN_FACTOR = 1e-12
# A clipped delta may be so small that float32 rounds it up to double. A huge activation would magnify it.
_MAX_ACTIVATION = 1e15
# One unit's term of the health block: 1, whether it was clipped, and its loss, the last two about zero.
HEALTH_VALUES, HEALTH_BOUND, LOSS_LIMIT = 3, math.sqrt(1.5), 2.0


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """What a device trains by in one round. It takes the time of its `declared_rows`, if it has fewer."""

    network: Network
    model: DenseModel
    loss: Loss
    kept: Flags | None
    bound: float
    declared_rows: int = 0
    # These two are private to a device, and only the device unit may use them.
    objective: Objective | None = None
    before_clipping: Callable[[Doubles], Doubles] = lambda update: update


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """The result of training and clipping.

    `update` is clipped, and points downhill. `unusable` counts NaN terms.

    Local epochs also leave what they `fitted`, and the update as it was before sparsity and clipping.
    """

    update: Doubles
    health: Doubles
    unusable: int
    fitted: FitResult | None = None
    raw: Doubles | None = None


class PrivacyUnit(Protocol):
    """What the guarantee protects, and so how a device's contribution is clipped.

    The work of each method follows from the plan and the declared size alone, as the server can time it.
    """

    @property
    def whole_device(self) -> bool:
        """Whether one device's rows are a single unit."""

    def query(self, query: SumQuery, bound: float, examples: Examples, declared_rows: int = 0) -> Doubles:
        """The clipped sum. With no `declared_rows` nobody is timing it, and it saves what work it can."""

    def train(self, job: TrainingJob, examples: Examples, stream: Stream) -> TrainingResult: ...

    def diagnose(self, job: TrainingJob, update: Doubles, gate: GatePlan) -> BoundedValues: ...


class HouseholdUnit:
    """The privacy unit of one row.

    Every vector is a sum of clipped per-row terms. No rule here may look at two rows together.
    """

    whole_device = False

    def query(self, query: SumQuery, bound: float, examples: Examples, declared_rows: int = 0) -> Doubles:
        total = np.zeros(query.values, dtype=np.float64)
        for batch in in_order(examples, max(declared_rows, len(examples.ids)), _QUERY_BATCH):
            total += clipped_sum(_real_terms(query, batch), bound)
        return total

    def train(self, job: TrainingJob, examples: Examples, stream: Stream) -> TrainingResult:
        network, model = replace(job.network, row_by_row=True), job.model
        update = np.zeros(model.weights.size, dtype=np.float64)
        health, unusable = np.zeros(HEALTH_VALUES, dtype=np.float64), 0
        for batch in in_order(examples, max(job.declared_rows, len(examples.ids)), _TRAINING_BATCH):
            scaled = model.scaled(batch.features)
            done = network.backpropagate(model.weights, scaled, batch.targets, job.loss, stream)
            norms = network.row_norms(done, job.kept)
            factors = clip_factors(norms, job.bound * _FLOAT32_MARGIN)
            largest = np.max([np.abs(inputs).max(axis=1) for inputs in done.inputs], axis=0)
            factors[(factors < _MIN_FACTOR) | (largest > _MAX_ACTIVATION) | ~batch.real] = 0.0
            update -= network.gradient(done, factors.astype(np.float32))
            health += _health_terms(norms > job.bound, done.losses).T @ (factors > 0)
            unusable += int((batch.real & (factors == 0)).sum())
        return TrainingResult(_inside(update, job.kept), health, unusable)

    def diagnose(self, job: TrainingJob, update: Doubles, gate: GatePlan) -> BoundedValues:
        return diagnostics.of_mean_gradient(update, job.network.groups, gate, job.bound, job.declared_rows)


@dataclass(frozen=True)
class DeviceUnit:
    """The device works on all its rows together, and clips the result as a whole."""

    training: Training
    sparsity: Sparsity
    gate: Gate
    has_guarantee: bool
    whole_device = True

    def query(self, query: SumQuery, bound: float, examples: Examples, declared_rows: int = 0) -> Doubles:
        rows = len(examples.ids)
        count = _QUERIED_ROWS if declared_rows else rows
        return clipped_sum(sum_of_terms(query, examples, count)[None] / max(min(rows, count), 1), bound)

    def train(self, job: TrainingJob, examples: Examples, stream: Stream) -> TrainingResult:
        model, rows = job.model, len(examples.ids)
        objective = job.objective or Objective(job.loss, model.weights, pull=self.training.proximal)
        schedule = local_epochs(rows, self.training, self.has_guarantee)
        fitted = fit(job.network, model, examples, objective, schedule, stream)
        raw = job.before_clipping(fitted.weights.astype(np.float64) - model.weights)
        update = _inside(raw, job.kept) if self.sparsity.order == "before-clipping" else raw
        norm = np.linalg.norm(update)
        usable = bool(np.isfinite(norm))
        health = _health_terms(np.array([norm > job.bound]), np.array([fitted.loss], dtype=np.float32))[0]
        clipped = clipped_sum(update[None], job.bound)
        return TrainingResult(clipped, health * (usable and rows > 0), int(not usable), fitted, raw)

    def diagnose(self, job: TrainingJob, update: Doubles, gate: GatePlan) -> BoundedValues:
        return diagnostics.of_update(update, job.network.groups, gate, self.gate)


def privacy_unit(settings: Settings) -> PrivacyUnit:
    """The unit that a study protects."""
    if settings.privacy.unit == "household":
        return HouseholdUnit()
    return DeviceUnit(settings.training, settings.sparsity, settings.gate, settings.has_guarantee)


def sum_of_terms(query: SumQuery, examples: Examples, count: int | None = None) -> Doubles:
    """The sum of a query's terms, with no clipping: over all the examples, or in the time of `count`."""
    total = np.zeros(query.values, dtype=np.float64)
    for batch in in_order(examples, count or len(examples.ids), _QUERY_BATCH):
        total += _real_terms(query, batch).sum(axis=0)
    return total


def clip_factors(norms: Doubles, bound: float) -> Doubles:
    """What brings each norm within the bound: 1 for a zero vector, and 0 for NaN or infinity."""
    return np.where(np.isfinite(norms), bound / np.fmax(norms, bound), 0.0)


def clipped_sum(terms: Doubles, bound: float) -> Doubles:
    """The sum of the rows of `terms`, each first clipped to this L2 norm."""
    factors = clip_factors(np.linalg.norm(terms, axis=1), bound)
    return np.asarray(factors @ np.where(factors[:, None] > 0, terms, 0.0))


def _health_terms(clipped: Flags, losses: Floats) -> Doubles:
    bounded = np.fmax(np.fmin(losses / LOSS_LIMIT, 1.0), 0.0)
    return np.column_stack([np.ones(losses.size, dtype=np.float64), clipped - 0.5, bounded - 0.5])


def _inside(update: Doubles, kept: Flags | None) -> Doubles:
    return update if kept is None else np.where(kept, update, 0.0)


def _real_terms(query: SumQuery, batch: Batch) -> Doubles:
    return np.where(batch.real[:, None], query.terms(batch.features, batch.targets), 0.0)
