"""Class-weighted cross-entropy and focal loss, with their gradients."""

import numpy as np

from wattveil_protocol.arrays import Floats
from wattveil_protocol.settings.tasks import TheftSettings


def effective_gamma(theft: TheftSettings, noise_multiplier: float) -> float:
    """The focal loss's γ: 0 for cross-entropy. The more noise, the less focus on hard examples."""
    if theft.loss != "focal":
        return 0.0
    return theft.focal_gamma / (1 + theft.focal_decay * noise_multiplier)


def focal_loss(logits: Floats, targets: Floats, class_weights: Floats, gamma: float) -> tuple[Floats, Floats]:
    """The class-weighted focal loss, and its gradient.

    −α_y·(1 − p_y)^γ·ln p_y for each row (Lin et al. 2017). With γ = 0 it is cross-entropy.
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
