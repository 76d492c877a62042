"""The server's optimizer step."""

import numpy as np
import torch

from wattveil_protocol.arrays import Floats
from wattveil_protocol.settings.study import Training


def torch_step(
    weights: Floats, gradient: Floats, memory: dict[str, Floats], rate: float, training: Training
) -> tuple[Floats, dict[str, Floats]]:
    """The server's optimizer step.

    New weights and optimizer memory. It keeps nothing itself, so an aborted round leaves no trace.
    """
    parameter = torch.tensor(weights)
    parameter.grad = torch.tensor(gradient)
    optimizer: torch.optim.Optimizer
    if training.optimizer == "adam":
        optimizer = torch.optim.Adam([parameter], rate, betas=(training.momentum, 0.999))
    else:
        optimizer = torch.optim.SGD([parameter], rate, training.momentum, nesterov=training.momentum > 0)
    optimizer.state[parameter] = {
        name: torch.tensor(values[0] if name == "step" else values) for name, values in memory.items()
    }
    optimizer.step()
    kept = {name: np.atleast_1d(values.numpy()) for name, values in optimizer.state[parameter].items()}
    return parameter.numpy(), kept
