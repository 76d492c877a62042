"""Class-weighted cross-entropy and focal loss, with their gradients."""

import numpy as np

from wattveil_protocol.arrays import Floats


def effective_gamma(gamma: float, decay: float, noise_multiplier: float) -> float:
    """The focal loss's γ under noise.

    Eq. 18 of the theft paper: the more noise, the less focus on hard examples.
    """
    return gamma / (1 + decay * noise_multiplier)


def focal_loss(logits: Floats, targets: Floats, class_weights: Floats, gamma: float) -> tuple[Floats, Floats]:
    """The class-weighted focal loss, and its gradient.

    −α_y·(1 − p_y)^γ·ln p_y for each row (Eq. 17 and 19). With γ = 0 it is cross-entropy.
    """
    rows, classes = np.arange(len(targets)), targets.astype(np.int64)
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    log_chances = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    log_true = log_chances[rows, classes]
    miss = np.maximum(-np.expm1(log_true), 1e-30)
    focus = class_weights[classes] * miss**gamma
    errors = np.exp(log_chances)
    errors[rows, classes] -= 1
    # The product rule: the focusing factor moves with p_y too.
    slope = focus * (1 - gamma * np.exp(log_true) * log_true / miss)
    return (-focus * log_true).astype(np.float32), (errors * slope[:, None]).astype(np.float32)
