"""Lower bounds on ε from scores that try to tell who was in. Each was put in or left out by a fair coin."""

import math
from statistics import NormalDist

import numpy as np

from wattveil_accounting.gaussian import epsilon_for
from wattveil_protocol.arrays import Doubles, Flags

# Fixed beforehand: the shares of the canaries on which a guess is ventured, half from each end.
_GUESSED_SHARES = (0.1, 0.5)
_LARGEST_EPSILON, _LARGEST_MU = 30.0, 30.0


def by_guesses(scores: Doubles, included: Flags, delta: float, risk: float) -> float:
    """A lower bound on ε, from the count of right guesses.

    It assumes nothing of the scores. `risk` is the most chance that it exceeds the true ε.
    """
    ranked, bounds = included[np.argsort(scores, kind="stable")], []
    for share in _GUESSED_SHARES:
        half = math.ceil(share * scores.size / 2)
        right = int(ranked[-half:].sum() + (~ranked[:half]).sum())
        bounds.append(bound_from_guesses(scores.size, 2 * half, right, delta, risk / len(_GUESSED_SHARES)))
    return max(bounds)


def bound_from_guesses(canaries: int, guesses: int, right: int, delta: float, risk: float) -> float:
    """The largest ε that this many right guesses refute (Steinke, Nasr and Jagielski 2023, Corollary 5.4)."""
    counts = np.arange(guesses + 1)
    ways = np.concatenate([[0.0], np.cumsum(np.log(counts[:0:-1] / counts[1:]))])

    def chance(epsilon: float) -> float:
        binomial = np.exp(ways + counts * epsilon - guesses * np.logaddexp(0, epsilon))
        below = np.cumsum(binomial[:right][::-1]) / counts[1 : right + 1]
        return float(binomial[right:].sum() + 2 * canaries * delta * below.max(initial=0.0))

    low, high = 0.0, _LARGEST_EPSILON
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if chance(middle) < risk else (low, middle)
    return low


def by_means(scores: Doubles, included: Flags, delta: float, risk: float) -> float:
    """A much tighter lower bound on ε, if inclusion only shifts a Gaussian score (Andrew et al. 2023)."""
    inside, outside = scores[included], scores[~included]
    shift, spread = float(inside.mean() - outside.mean()), float(outside.std(ddof=1))
    mu = min(shift / max(spread, 1e-300), _LARGEST_MU)
    if mu <= 0:
        return 0.0
    # The errors of the two means, and of the spread.
    error = math.sqrt(1 / inside.size + (1 + mu * mu / 2) / outside.size)
    return epsilon_for(max(mu + NormalDist().inv_cdf(risk) * error, 0.0), delta)
