"""DP-SGD on pooled households (Abadi et al. 2016), a baseline of the theft paper's Table 3."""

import math
from dataclasses import replace

import numpy as np

from wattveil_accounting.accountants import Usage, moments
from wattveil_accounting.ledger import Release
from wattveil_edge.learning.examples import Examples
from wattveil_edge.learning.network import Network
from wattveil_edge.learning.privacy_units import HouseholdUnit, TrainingJob
from wattveil_edge.learning.task import TaskTrainer
from wattveil_protocol.arrays import Floats
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel
from wattveil_protocol.randomness import seeded_randomness
from wattveil_protocol.settings.study import Settings
from wattveil_server.pooled import scaled_start
from wattveil_server.torch_optimizer import torch_step


def train_dp_sgd(task: TaskTrainer, examples: Examples, settings: Settings) -> tuple[DenseModel, float]:
    """Trains by DP-SGD.

    The model, and the ε of its steps. Whoever pools the data hides each sample, so sampling counts.

    The scaling comes from the data with no noise, as in the paper, so the model has no guarantee.
    """
    if not settings.paper_a.on:
        raise InputError("the method dp-sgd takes its noise from the preset paper-a")
    training, bound, multiplier = settings.training, settings.clip.bound, settings.paper_a.noise_multiplier
    model, rows = scaled_start(task, [examples], settings), len(examples.ids)
    rate, stream = min(training.batch_size / rows, 1.0), seeded_randomness(settings.seed, "pool")("dp-sgd")
    network, loss = Network(model.widths, settings.model.dropout), task.loss(model, settings, multiplier)
    steps, memory = math.ceil(training.pooled_epochs / rate), dict[str, Floats]()
    for _ in range(steps):
        batch = examples.where(stream.chances((rows,), rate))
        update = HouseholdUnit().train(TrainingJob(network, model, loss, None, bound), batch, stream).update
        gradient = (multiplier * bound * stream.normal(update.size) - update) / (rate * rows)
        weights, memory = torch_step(
            model.weights, gradient.astype(np.float32), memory, training.learning_rate, training
        )
        model = replace(model, weights=weights)
    return model, moments(Usage([Release("step", 1.0, multiplier)] * steps, settings.privacy.delta, rate))
