"""Minibatch descent on one device's own rows. Local epochs and a site's own models both come from here."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from wattveil_edge.learning.adam import Adam
from wattveil_edge.learning.network import Loss, Network
from wattveil_edge.learning.task import Examples
from wattveil_protocol.arrays import Floats, Integers, no_floats
from wattveil_protocol.model import Model
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.study import Training


@dataclass(frozen=True, eq=False)
class Objective:
    """What local training minimises.

    The mean loss + Σ pull·(w − centre)² + head_penalty·‖r‖², as in §5 of the PortfolioFL-B paper.

    The weights w begin at `start`, which is also the centre unless one is given. The residual `head` r,
    if it has any values, is added to the last layer. `nudge` is added to w over the course of training.
    """

    start: Floats
    centre: Floats | None = None
    pull: Floats | float = 0.0
    head: Floats = field(default_factory=no_floats)
    head_penalty: float = 0.0
    frozen: slice = field(default_factory=lambda: slice(0))
    nudge: Floats | None = None


@dataclass(frozen=True)
class LocalSchedule:
    """The batches and learning rate of local training.

    Rows are shuffled anew after `epoch_steps` batches. A rate that `decays` ends at zero.
    """

    steps: int
    epoch_steps: int
    batch_size: int
    rate: float
    adam: bool = True
    decays: bool = False


@dataclass(frozen=True, eq=False)
class FitResult:
    """The weights, residual head and loss that local training ends with."""

    weights: Floats
    head: Floats
    loss: float


def local_epochs(rows: int, training: Training) -> LocalSchedule:
    """The schedule for a round's local epochs over this many rows."""
    batches = -(-rows // training.batch_size)
    batches = min(batches, training.most_batches or batches)
    return LocalSchedule(
        training.local_epochs * batches,
        batches,
        training.batch_size,
        training.local_learning_rate,
        adam=training.local_optimizer == "adam",
    )


def with_head(weights: Floats, head: Floats) -> Floats:
    """Weights with a residual head added to their last layer.

    Both heads are linear in the representation, so their sum is one last layer.
    """
    total = weights.copy()
    total[weights.size - head.size :] += head
    return total


def fit(
    network: Network,
    scaling: Model,
    examples: Examples,
    loss: Loss,
    objective: Objective,
    recipe: LocalSchedule,
    stream: Stream,
) -> FitResult:
    """Trains a network on these examples by minibatch descent."""
    size, pulled = objective.start.size, bool(np.any(objective.pull))
    both = np.concatenate([objective.start, objective.head])
    weights, head = both[:size], both[size:]
    centre = objective.start if objective.centre is None else objective.centre
    adam, loss_sum, rows = Adam(both.size), 0.0, 0
    for step, batch in enumerate(_batches(len(examples.ids), recipe, stream)):
        inputs, targets = scaling.scaled(examples.features[batch]), examples.targets[batch]
        done = network.backpropagate(with_head(weights, head), inputs, targets, loss, stream)
        gradient = network.gradient(done, np.full(batch.size, 1 / batch.size, np.float32))
        gradient = np.concatenate(
            [gradient, gradient[size - head.size :] + 2 * objective.head_penalty * head]
        )
        if pulled:
            gradient[:size] += 2 * objective.pull * (weights - centre)
        gradient[objective.frozen] = 0
        rate = recipe.rate * (1 - step / recipe.steps if recipe.decays else 1)
        both -= rate * (adam.direction(gradient) if recipe.adam else gradient)
        if objective.nudge is not None:
            weights += objective.nudge / recipe.steps
        loss_sum, rows = loss_sum + float(done.losses.sum()), rows + batch.size
    return FitResult(weights, head, loss_sum / max(rows, 1))


def _batches(rows: int, recipe: LocalSchedule, stream: Stream) -> Iterator[Integers]:
    def endless() -> Iterator[Integers]:
        while rows:
            order = stream.permutation(rows)[: recipe.epoch_steps * recipe.batch_size]
            for start in range(0, order.size, recipe.batch_size):
                yield order[start : start + recipe.batch_size]

    return itertools.islice(endless(), recipe.steps)
