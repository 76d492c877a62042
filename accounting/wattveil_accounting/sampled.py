"""The Rényi cost of a Gaussian mechanism on a Poisson sample (Mironov, Talwar and Zhang 2019, §3.3).

It is ln A / (α − 1), where A is the mean, over x ~ N(0, σ²), of (1 − q + q·exp((2x − 1)/2σ²))^α.
"""

import math

import numpy as np
from numpy.typing import NDArray

_DEVIATIONS = 14
_MAX_POINTS = 400_000
# ln A is good to about this much, so it is added: a cost is never understated.
_ROUNDING = 4e-16


def sampled_renyi(order: float, sampling_rate: float, multiplier: float) -> float:
    """The Rényi divergence of one sampled Gaussian release with this noise multiplier."""
    if not (order > 1 and 0 < sampling_rate <= 1 and multiplier >= 0):
        raise ValueError(
            f"no Rényi cost has order {order}, sampling rate {sampling_rate} and noise {multiplier}"
        )
    unsampled = order / 2 / multiplier / multiplier if multiplier else math.inf
    if sampling_rate == 1 or not 1e-200 < unsampled < 1e200:
        return unsampled
    whole = float(order).is_integer()
    terms = (
        _binomial_terms(int(order), sampling_rate, multiplier)
        if whole
        else _integrand(order, sampling_rate, multiplier)
    )
    if terms is None:
        return unsampled
    log_mean = float(terms.max() + np.log(np.exp(terms - terms.max()).sum()))
    return min((max(log_mean, 0.0) + _ROUNDING * (1 + order)) / (order - 1), unsampled)


def _binomial_terms(order: int, rate: float, multiplier: float) -> NDArray[np.float64]:
    counts = np.arange(order + 1, dtype=np.float64)
    ways = np.array([math.log(math.comb(order, count)) for count in range(order + 1)])
    chances = counts * math.log(rate) + (order - counts) * math.log1p(-rate)
    return np.asarray(ways + chances + counts * (counts - 1) / (2 * multiplier**2))


def _integrand(order: float, rate: float, multiplier: float) -> NDArray[np.float64] | None:
    """Its logarithm on an even grid. Being analytic within πσ² of the real line, it errs by under e^−40."""
    step, reach = min(multiplier, multiplier**2) / 2.5, _DEVIATIONS * multiplier
    if (order + 2 * reach) / step > _MAX_POINTS:
        return None
    points = -reach + step * np.arange(math.ceil((order + 2 * reach) / step), dtype=np.float64)
    ratio = np.logaddexp(math.log1p(-rate), math.log(rate) + (2 * points - 1) / (2 * multiplier**2))
    density = -np.square(points / multiplier) / 2 + math.log(step / (multiplier * math.sqrt(2 * math.pi)))
    return np.asarray(order * ratio + density)
