"""Weights with which the ReLU network starts out as a linear function of its inputs.

Each hidden unit has a mirror image, and relu(x) − relu(−x) = x (Balduzzi et al. 2017). The first layer
starts small and the others large, so a household's gradient lies almost wholly in the few directions
that a linear model would use. Clipping then keeps the signal, and noise on the other weights does
little. The default clip bounds and learning rates go with these gains.
"""

import itertools

import numpy as np

from wattveil_protocol.arrays import Doubles, Floats

_FIRST_GAIN = 0.01
_LATER_GAINS_TOGETHER = 4.0


def first_weights(widths: tuple[int, ...], seed: int) -> Floats:
    """The theft network's initial weights."""
    rng = np.random.default_rng([seed, 1])
    later_layers = len(widths) - 2
    parts = []
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        core = _orthonormal(inputs if depth == 0 else (inputs + 1) // 2, (outputs + 1) // 2, rng)
        matrix = np.hstack([core, -core])[:, :outputs]
        if depth == 0:
            matrix *= _FIRST_GAIN
        else:
            matrix = np.vstack([matrix, -matrix])[:inputs] * _LATER_GAINS_TOGETHER ** (1 / later_layers)
            matrix *= np.sqrt(0.5) if depth == later_layers else 1.0
        parts += [matrix.ravel(), np.zeros(outputs)]
    return np.concatenate(parts).astype(np.float32)


def _orthonormal(rows: int, columns: int, rng: "np.random.Generator") -> Doubles:
    basis, _ = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    return np.asarray(basis if rows >= columns else basis.T, dtype=np.float64)
