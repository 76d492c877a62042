"""Minibatch descent on one device's own rows. Local epochs and a site's own models both come from here."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from wattveil_edge.learning.adam import Adam
from wattveil_edge.learning.batches import shuffled, without_fillers
from wattveil_edge.learning.examples import Examples
from wattveil_edge.learning.network import Loss, Network
from wattveil_protocol.arrays import Floats, no_floats
from wattveil_protocol.model import DenseModel
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.learning import Training

_USUAL_BATCHES = 8


@dataclass(frozen=True, eq=False)
class Objective:
    """What local training minimises.

    It is the rows' mean `loss` + Σ pull·(w − centre)² + head_penalty·‖r‖².

    The weights w begin at `start`, which is also the centre unless one is given. The residual `head` r,
    if it has any values, is added to the last layer. `nudge` is added to w over the course of training.
    """

    loss: Loss
    start: Floats
    centre: Floats | None = None
    pull: Floats | float = 0.0
    head: Floats = field(default_factory=no_floats)
    head_penalty: float = 0.0
    frozen: slice = field(default_factory=lambda: slice(0))
    nudge: Floats | float = 0.0


@dataclass(frozen=True)
class LocalSchedule:
    """The batches and learning rate of local training.

    Rows are shuffled anew after `epoch_steps` batches. If it `is_padded`, every batch takes the time of
    a full one, and one for which no rows are left changes nothing. A rate that `decays` ends at zero.
    """

    steps: int
    epoch_steps: int
    batch_size: int
    rate: float
    adam: bool = True
    decays: bool = False
    is_padded: bool = False


@dataclass(frozen=True, eq=False)
class FitResult:
    """The weights, residual head and loss that local training ends with."""

    weights: Floats
    head: Floats
    loss: float


def local_epochs(rows: int, training: Training, has_guarantee: bool) -> LocalSchedule:
    """The schedule for a round's local epochs. Under a guarantee, it is the same for any number of rows."""
    if has_guarantee:
        batches = training.most_batches or _USUAL_BATCHES
    else:
        batches = -(-rows // training.batch_size)
        batches = min(batches, training.most_batches or batches)
    return LocalSchedule(
        training.local_epochs * batches,
        batches,
        training.batch_size,
        training.local_learning_rate,
        adam=training.local_optimizer == "adam",
        is_padded=has_guarantee,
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
    scaling: DenseModel,
    examples: Examples,
    objective: Objective,
    schedule: LocalSchedule,
    stream: Stream,
) -> FitResult:
    """Trains a network on these examples by minibatch descent. The model `scaling` scales their inputs."""
    size, both = objective.start.size, np.concatenate([objective.start, objective.head])
    weights, head = both[:size], both[size:]
    centre = objective.start if objective.centre is None else objective.centre
    adam, idle_adam, loss_sum, rows = Adam(both.size), Adam(both.size), 0.0, 0
    useful_steps = min(-(-len(examples.ids) // schedule.batch_size), schedule.epoch_steps)
    nudges = schedule.steps * useful_steps / schedule.epoch_steps if useful_steps else 1.0
    epochs = (
        shuffled(examples, schedule.epoch_steps, schedule.batch_size, stream) for _ in range(schedule.steps)
    )
    batches = itertools.islice(itertools.chain.from_iterable(epochs), schedule.steps)
    for step, batch in enumerate(batches if schedule.is_padded else map(without_fillers, batches)):
        count, inputs = int(batch.real.sum()), scaling.scaled(batch.features)
        done = network.backpropagate(with_head(weights, head), inputs, batch.targets, objective.loss, stream)
        gradient = network.gradient(done, (batch.real / max(count, 1)).astype(np.float32))
        gradient = np.concatenate(
            [gradient, gradient[size - head.size :] + 2 * objective.head_penalty * head]
        )
        gradient[:size] += 2 * objective.pull * (weights - centre)
        gradient[objective.frozen] = 0
        rate = schedule.rate * (1 - step / schedule.steps if schedule.decays else 1) * bool(count)
        both -= rate * ((adam if count else idle_adam).direction(gradient) if schedule.adam else gradient)
        weights += objective.nudge * (bool(count) / nudges)
        loss_sum, rows = loss_sum + float(done.losses.sum(where=batch.real)), rows + count
    return FitResult(weights, head, loss_sum / max(rows, 1))
