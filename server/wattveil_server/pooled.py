"""Training in torch on data that the server may hold: the pooled baseline, or a warm start."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from wattveil_edge.learning.examples import Examples, Split, joined
from wattveil_edge.learning.privacy_units import PrivacyUnit, privacy_unit, sum_of_terms
from wattveil_edge.learning.queries import Metrics, NoisedSum, SumQuery
from wattveil_edge.learning.task import TaskTrainer
from wattveil_protocol.arrays import Doubles, Floats
from wattveil_protocol.model import DenseModel, Guarantee
from wattveil_protocol.settings.study import Settings
from wattveil_server.study.initial_model import check_size

_STATEMENT = "No guarantee: it was trained on pooled data, with no noise."
_MIN_STEPS = 200


@dataclass(frozen=True, eq=False)
class Pooled:
    """The result of pooled training. `heads` holds each site's residual head, if the task has them."""

    model: DenseModel
    heads: dict[str, Floats]
    metrics: Metrics | None


def train_pooled(
    task: TaskTrainer, splits: Mapping[str, Split], settings: Settings, progress: Callable[[str], None]
) -> Pooled:
    """Trains one model on all sites' rows together, with no privacy."""
    parts = [split.training for split in splits.values()]
    model = scaled_start(task, parts, settings)
    weights, heads = _descend(task, model, parts, settings, progress)
    model = replace(model, weights=weights)
    held_out = [split.held_out for split in splits.values()]
    totals = _totals(task.evaluation(model, settings), held_out, privacy_unit(settings))
    model, metrics = task.concluded(model, totals, settings)
    return Pooled(
        model, dict(zip(splits, heads, strict=True)) if settings.site.residual_head else {}, metrics
    )


def scaled_start(task: TaskTrainer, parts: list[Examples], settings: Settings) -> DenseModel:
    """First weights, with the exact scaling of these rows."""
    guarantee = Guarantee(None, settings.privacy.delta, settings.privacy.unit, "none", _STATEMENT)
    check_size(task, parts[0].schema, settings)
    model = task.first_model(parts[0].schema, settings, guarantee)
    totals = _totals(task.statistics(model), parts, privacy_unit(settings))
    return task.calibrated(model, totals, settings)


def _totals(queries: tuple[SumQuery, ...], parts: list[Examples], unit: PrivacyUnit) -> dict[str, NoisedSum]:
    """What a round with no noise would release."""

    def term(query: SumQuery, part: Examples) -> Doubles:
        return sum_of_terms(query, part) if math.isinf(query.bound) else unit.query(query, query.bound, part)

    return {
        query.name: NoisedSum(np.sum([term(query, part) for part in parts], axis=0), 0.0) for query in queries
    }


def _descend(
    task: TaskTrainer,
    model: DenseModel,
    parts: list[Examples],
    settings: Settings,
    progress: Callable[[str], None],
) -> tuple[Floats, list[Floats]]:
    """The shared weights and each part's residual head, by Adam at a rate that falls to zero."""
    examples, training, loss = joined(parts), settings.training, task.loss(model, settings, 0.0)
    rows = len(examples.ids)
    sites = torch.from_numpy(np.repeat(np.arange(len(parts)), [len(part.ids) for part in parts]))
    generator = torch.Generator().manual_seed(settings.seed)
    weights = torch.tensor(model.weights, requires_grad=True)
    heads = torch.zeros(len(parts), model.head_size, requires_grad=settings.site.residual_head)
    batches = math.ceil(rows / training.batch_size)
    epochs = max(training.pooled_epochs, math.ceil(_MIN_STEPS / batches))
    optimizer = torch.optim.Adam([weights, heads], training.pooled_learning_rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, epochs * batches)
    for epoch in range(epochs):
        progress(f"epoch {epoch + 1} of {epochs}")
        for batch in torch.split(torch.randperm(rows, generator=generator), training.batch_size):
            inputs = torch.from_numpy(model.scaled(examples.features[batch.numpy()]))
            own_heads = heads[sites[batch]]
            outputs = _outputs(model.widths, weights, own_heads, inputs, settings.model.dropout, generator)
            # A task states its loss once, in numpy, by its gradient at the outputs.
            _, slopes = loss(outputs.detach().numpy(), examples.targets[batch.numpy()])
            fit_term = (outputs * torch.from_numpy(slopes)).sum()
            objective = fit_term + settings.site.head_penalty * own_heads.square().sum()
            optimizer.zero_grad()
            torch.autograd.backward(objective / len(batch))
            optimizer.step()
            schedule.step()
    return weights.detach().numpy(), list(heads.detach().numpy())


def _outputs(
    widths: tuple[int, ...],
    weights: torch.Tensor,
    heads: torch.Tensor,
    values: torch.Tensor,
    dropout: float,
    generator: torch.Generator,
) -> torch.Tensor:
    """The weights are laid out as on a device: each layer's matrix, inputs by outputs, then its bias."""
    shapes = list(itertools.pairwise(widths))
    *hidden, last = torch.split(weights, [(inputs + 1) * outputs for inputs, outputs in shapes])
    for layer, (inputs, outputs) in zip(hidden, shapes, strict=False):
        values = torch.addmm(layer[-outputs:], values, layer[:-outputs].view(inputs, outputs)).relu()
        if dropout:
            values = values * (torch.rand(values.shape, generator=generator) >= dropout) / (1 - dropout)
    layers = (last + heads).view(len(values), widths[-2] + 1, widths[-1])
    return (values[:, :, None] * layers[:, :-1]).sum(dim=1) + layers[:, -1]
