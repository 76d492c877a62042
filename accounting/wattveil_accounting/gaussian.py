"""The exact (ε, δ) curve of a Gaussian mechanism, and its inverse.

A mechanism with μ = sensitivity / deviation satisfies (ε, δ) exactly when
δ ≥ Φ(μ/2 − ε/μ) − e^ε·Φ(−μ/2 − ε/μ) (Balle and Wang 2018, Theorem 8). Gaussian mechanisms compose
into one whose μ² is the sum of theirs (Dong, Roth and Su 2022, Corollary 3.3).
"""

import math
from collections.abc import Callable
from functools import lru_cache

# Beyond this many deviations, a normal tail is smaller than any float.
_LAST_DEVIATION = 40.0
# Below this μ the curve's two terms cancel in floating point. Charging it instead only overstates ε.
_MIN_MU = 1e-6
# Covers the rounding error of the curve, so that an answer errs on the safe side.
_SAFETY = 1e-8
RENYI_ORDERS = (1.1, 1.25, 1.5, 1.75, 2.0, 2.5, *range(3, 65), 128, 256, 512)


def epsilon_for(mu: float, delta: float) -> float:
    """The least ε for which a mechanism of this μ is (ε, δ)-private; never an underestimate."""
    _check_delta(delta)
    if not mu >= 0:
        raise ValueError(f"μ must be 0 or more, not {mu}")
    if mu == 0 or math.isinf(mu):
        return mu
    mu = max(mu, _MIN_MU)
    allowed = delta * (1 - _SAFETY)
    if _delta_at(-mu / 2, mu) <= allowed:
        return 0.0
    start = max(-mu / 2, -_LAST_DEVIATION)
    _, point = _bisect(lambda point: _delta_at(point, mu) <= allowed, start, _LAST_DEVIATION)
    return mu * (point + mu / 2)


@lru_cache(maxsize=64)
def mu_for(epsilon: float, delta: float) -> float:
    """The largest μ that is (ε, δ)-private; never an overestimate."""
    _check_delta(delta)
    if not 0 < epsilon < math.inf:
        raise ValueError(f"ε must be a positive number, not {epsilon}")
    high = 1.0
    while epsilon_for(high, delta) <= epsilon:
        high *= 2
    mu, _ = _bisect(lambda mu: epsilon_for(mu, delta) > epsilon, 0.0, high)
    return mu


def renyi_epsilon_for(mu: float, delta: float) -> float:
    """The looser ε of a Rényi ledger converted once (Mironov 2017, Propositions 3 and 7)."""
    _check_delta(delta)
    return min(order * mu * mu / 2 - math.log(delta) / (order - 1) for order in RENYI_ORDERS)


def renyi_mu_for(epsilon: float, delta: float) -> float:
    """The largest μ that such a ledger admits; 0 if none of its orders can reach this ε."""
    _check_delta(delta)
    squares = (2 * (epsilon + math.log(delta) / (order - 1)) / order for order in RENYI_ORDERS)
    return math.sqrt(max(*squares, 0.0)) * (1 - _SAFETY)


def _check_delta(delta: float) -> None:
    if not 1e-300 <= delta < 1:
        raise ValueError(f"δ must lie between 1e-300 and 1, not {delta}")


def _delta_at(point: float, mu: float) -> float:
    """δ at ε = μ·(point + μ/2). Since e^ε·φ(point + μ) = φ(point), e^ε is never formed."""
    return _tail(point) - _density(point) * _mills_ratio(point + mu)


def _tail(x: float) -> float:
    return math.erfc(x / math.sqrt(2)) / 2


def _density(x: float) -> float:
    return math.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _mills_ratio(x: float) -> float:
    if x < 8:
        return _tail(x) / _density(x)
    fraction = x  # Laplace's continued fraction, which does not underflow.
    for depth in range(40, 0, -1):
        fraction = x + depth / fraction
    return 1 / fraction


def _bisect(is_past: Callable[[float], bool], low: float, high: float) -> tuple[float, float]:
    """Two close points, with `is_past` false at the first and true at the second."""
    for _ in range(100):
        middle = (low + high) / 2
        if middle in (low, high):
            break
        low, high = (low, middle) if is_past(middle) else (middle, high)
    return low, high
