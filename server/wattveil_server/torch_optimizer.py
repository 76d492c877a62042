"""The server's optimizer step."""

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from wattveil_protocol.arrays import Floats
from wattveil_protocol.settings.learning import Training

_State = dict[str, Tensor]


def torch_step(
    weights: Floats, gradient: Floats, memory: dict[str, Floats], rate: float, training: Training
) -> tuple[Floats, dict[str, Floats]]:
    """The server's optimizer step, which returns new weights and optimizer memory.

    It keeps nothing itself, so an aborted round leaves no trace. It calls torch's functions, because the
    optimizer classes would also load torch's compiler.
    """
    parameter, step = torch.tensor(weights), _adam_step if training.optimizer == "adam" else _sgd_step
    state = {name: torch.tensor(values[0] if name == "step" else values) for name, values in memory.items()}
    state = step(parameter, torch.tensor(gradient), state, rate, training.momentum)
    return parameter.numpy(), {name: np.atleast_1d(values.numpy()) for name, values in state.items()}


def _adam_step(parameter: Tensor, gradient: Tensor, state: _State, rate: float, momentum: float) -> _State:
    state = state or {
        "step": torch.tensor(0.0),
        "exp_avg": torch.zeros_like(parameter),
        "exp_avg_sq": torch.zeros_like(parameter),
    }
    adam(
        [parameter],
        [gradient],
        [state["exp_avg"]],
        [state["exp_avg_sq"]],
        [],
        [state["step"]],
        amsgrad=False,
        beta1=momentum,
        beta2=0.999,
        lr=rate,
        weight_decay=0,
        eps=1e-8,
        maximize=False,
    )
    return state


def _sgd_step(parameter: Tensor, gradient: Tensor, state: _State, rate: float, momentum: float) -> _State:
    buffers = [state.get("momentum_buffer")]
    sgd(
        [parameter],
        [gradient],
        buffers,
        weight_decay=0,
        momentum=momentum,
        lr=rate,
        dampening=0,
        nesterov=momentum > 0,
        maximize=False,
    )
    return {} if buffers[0] is None else {"momentum_buffer": buffers[0]}
