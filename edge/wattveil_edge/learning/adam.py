"""Adam (Kingma and Ba 2015), for a device's local epochs."""

import numpy as np

from wattveil_protocol.arrays import Floats

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
# Where a unit has died its mean decays into the subnormal floats, on which arithmetic is many times slower.
_NEGLIGIBLE, _SWEEP_STEPS = 1e-20, 64


class Adam:
    """The Adam optimizer's state for one flat vector of weights."""

    def __init__(self, size: int) -> None:
        self._mean = np.zeros(size, dtype=np.float32)
        self._square = np.zeros(size, dtype=np.float32)
        self._steps = 0

    def direction(self, gradient: Floats) -> Floats:
        """What to take from the weights at a rate of 1."""
        self._steps += 1
        self._mean += (1 - _BETA_1) * (gradient - self._mean)
        self._square += (1 - _BETA_2) * (gradient * gradient - self._square)
        if self._steps % _SWEEP_STEPS == 0:
            self._mean[np.abs(self._mean) < _NEGLIGIBLE] = 0
        spread = np.sqrt(self._square / (1 - _BETA_2**self._steps)) + _EPSILON
        return np.asarray(self._mean / (spread * (1 - _BETA_1**self._steps)), dtype=np.float32)
