"""The two privacy units: how a device's rows become a vector that one unit moves by at most a bound."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from wattveil_edge import diagnostics
from wattveil_edge.local import Fitted, Objective, fit, local_epochs
from wattveil_edge.network import Loss, Network
from wattveil_edge.task import Bounded, Examples, Tally
from wattveil_protocol.arrays import Doubles, Flags, Floats
from wattveil_protocol.messages import GatePlan
from wattveil_protocol.model import Model
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings import Settings, Unit

_BATCH_ROWS = 128
# Gradients are summed in float32 within a batch. Clipping this much short of the bound absorbs the error.
_FLOAT32_MARGIN = 0.999
# Far below this float32 loses digits, and could carry a clipped term past its bound.
_LEAST_FACTOR = 1e-12
# A clipped delta may be so small that float32 rounds it up to double. A huge activation would magnify it.
_MAX_ACTIVATION = 1e15
# One unit's term of the health block: 1, whether it was clipped, and its loss, the last two about zero.
HEALTH_VALUES, HEALTH_BOUND, LOSS_LIMIT = 3, math.sqrt(1.5), 2.0


@dataclass(frozen=True, eq=False)
class Lesson:
    """What a device trains by in one round."""

    network: Network
    model: Model
    loss: Loss
    kept: Flags | None
    bound: float
    settings: Settings
    # These two are private to a device, and only the device unit may use them.
    objective: Objective | None = None
    before_clipping: Callable[[Doubles], Doubles] = lambda update: update


@dataclass(frozen=True, eq=False)
class Trained:
    """`update` is clipped, and points downhill. `unusable` counts NaN terms.

    Local epochs also leave what they `fitted`, and the update as it was before sparsity and clipping.
    """

    update: Doubles
    health: Doubles
    unusable: int
    fitted: Fitted | None = None
    raw: Doubles | None = None


class PrivacyUnit(Protocol):
    # Whether one device's rows are a single unit.
    whole_device: bool

    def tally(self, tally: Tally, bound: float, examples: Examples) -> Doubles: ...

    def train(self, lesson: Lesson, examples: Examples, stream: Stream) -> Trained: ...

    def diagnose(self, lesson: Lesson, update: Doubles, gate: GatePlan, declared_rows: int) -> Bounded: ...


class HouseholdUnit:
    """Every vector is a sum of clipped per-row terms. No rule here may look at two rows together."""

    whole_device = False

    def tally(self, tally: Tally, bound: float, examples: Examples) -> Doubles:
        total = np.zeros(tally.values, dtype=np.float64)
        for features, targets in _batches(examples):
            total += clipped_sum(tally.terms(features, targets), bound)
        return total

    def train(self, lesson: Lesson, examples: Examples, stream: Stream) -> Trained:
        network, model = replace(lesson.network, row_by_row=True), lesson.model
        update = np.zeros(model.weights.size, dtype=np.float64)
        health, unusable = np.zeros(HEALTH_VALUES, dtype=np.float64), 0
        for features, targets in _batches(examples):
            done = network.backpropagate(model.weights, model.scaled(features), targets, lesson.loss, stream)
            norms = network.row_norms(done, lesson.kept)
            factors = clip_factors(norms, lesson.bound * _FLOAT32_MARGIN)
            largest = np.max([np.abs(inputs).max(axis=1) for inputs in done.inputs], axis=0)
            factors[(factors < _LEAST_FACTOR) | (largest > _MAX_ACTIVATION)] = 0.0
            update -= network.gradient(done, factors.astype(np.float32))
            health += _health_terms(norms > lesson.bound, done.losses)[factors > 0].sum(axis=0)
            unusable += int((factors == 0).sum())
        return Trained(_inside(update, lesson.kept), health, unusable)

    def diagnose(self, lesson: Lesson, update: Doubles, gate: GatePlan, declared_rows: int) -> Bounded:
        return diagnostics.of_mean_gradient(update, lesson.network.groups, gate, lesson.bound, declared_rows)


class DeviceUnit:
    """The device works on all its rows together, and clips the result as a whole."""

    whole_device = True

    def tally(self, tally: Tally, bound: float, examples: Examples) -> Doubles:
        return clipped_sum(exact_sum(tally, examples)[None] / max(len(examples.ids), 1), bound)

    def train(self, lesson: Lesson, examples: Examples, stream: Stream) -> Trained:
        model, settings, rows = lesson.model, lesson.settings, len(examples.ids)
        objective = lesson.objective or Objective(model.weights, pull=settings.training.proximal)
        recipe = local_epochs(rows, settings.training)
        fitted = fit(lesson.network, model, examples, lesson.loss, objective, recipe, stream)
        raw = lesson.before_clipping(fitted.weights.astype(np.float64) - model.weights)
        update = _inside(raw, lesson.kept) if settings.sparsity.order == "before-clipping" else raw
        norm = np.linalg.norm(update)
        usable = bool(np.isfinite(norm))
        health = _health_terms(np.array([norm > lesson.bound]), np.array([fitted.loss], dtype=np.float32))[0]
        clipped = clipped_sum(update[None], lesson.bound)
        return Trained(clipped, health * (usable and rows > 0), int(not usable), fitted, raw)

    def diagnose(self, lesson: Lesson, update: Doubles, gate: GatePlan, declared_rows: int) -> Bounded:
        return diagnostics.of_update(update, lesson.network.groups, gate, lesson.settings.gate)


UNITS: dict[Unit, PrivacyUnit] = {"household": HouseholdUnit(), "device": DeviceUnit()}


def exact_sum(tally: Tally, examples: Examples) -> Doubles:
    total = np.zeros(tally.values, dtype=np.float64)
    for features, targets in _batches(examples):
        total += tally.terms(features, targets).sum(axis=0)
    return total


def clip_factors(norms: Doubles, bound: float) -> Doubles:
    """What brings each norm within the bound: 1 for a zero vector, and 0 for NaN or infinity."""
    return np.where(np.isfinite(norms), bound / np.fmax(norms, bound), 0.0)


def clipped_sum(terms: Doubles, bound: float) -> Doubles:
    factors = clip_factors(np.linalg.norm(terms, axis=1), bound)
    return np.asarray(np.dot(factors[factors > 0], terms[factors > 0]))


def _health_terms(clipped: Flags, losses: Floats) -> Doubles:
    bounded = np.fmax(np.fmin(losses / LOSS_LIMIT, 1.0), 0.0)
    return np.column_stack([np.ones(losses.size, dtype=np.float64), clipped - 0.5, bounded - 0.5])


def _inside(update: Doubles, kept: Flags | None) -> Doubles:
    return update if kept is None else np.where(kept, update, 0.0)


def _batches(examples: Examples) -> Iterator[tuple[Floats, Floats]]:
    for start in range(0, len(examples.ids), _BATCH_ROWS):
        yield examples.features[start : start + _BATCH_ROWS], examples.targets[start : start + _BATCH_ROWS]
