"""The accountants of the theft paper beside the exact one, all over the same releases.

Only the exact one sets a study's noise. The others are here to be compared with it.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from wattveil_accounting.gaussian import RENYI_ORDERS, epsilon_for
from wattveil_accounting.ledger import Release, cost
from wattveil_accounting.sampled import sampled_renyi

PAPER_ESTIMATE = "paper estimate, not a guarantee"
_WHOLE_ORDERS = (*range(2, 65), 128, 256, 512)


@dataclass(frozen=True)
class Usage:
    """What an accountant is asked about: releases from samples of `sampling_rate` of the devices.

    An accountant that knows no schedule takes each sensitivity as at least `reference`, the paper's C_0.
    """

    releases: Sequence[Release]
    delta: float
    sampling_rate: float = 1.0
    reference: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.sampling_rate <= 1 and 1e-300 <= self.delta < 1 and 0 <= self.reference < math.inf):
            raise ValueError("δ and the sampling rate must lie between 0 and 1")

    @property
    def fixed(self) -> list[Release]:
        """The releases, with each sensitivity raised to at least `reference`."""
        return [
            Release(each.channel, max(each.sensitivity, self.reference), each.deviation)
            for each in self.releases
        ]


@dataclass(frozen=True)
class Accountant:
    """A way to turn releases into ε. A `sound` one gives an upper bound unless it credits sampling."""

    epsilon: Callable[[Usage], float]
    sound: bool
    credits_sampling: bool = True

    def label(self, usage: Usage) -> str:
        """Whether its ε for this usage is a guarantee or an estimate, in words."""
        is_bound = self.sound and (usage.sampling_rate == 1 or not self.credits_sampling)
        return "guarantee" if is_bound else PAPER_ESTIMATE


def exact(usage: Usage) -> float:
    """ε on the exact Gaussian curve, for a device in every round: the server knows whom it picks."""
    return epsilon_for(math.sqrt(cost(usage.releases)), usage.delta)


def classical(usage: Usage) -> float:
    """The classical ε, q·√(2T·ln(1/δ))/σ, which gives the theft paper's Table 2."""
    return usage.sampling_rate * math.sqrt(-2 * cost(usage.fixed) * math.log(usage.delta))


def renyi(usage: Usage) -> float:
    """ε by Rényi differential privacy, at whole orders (§3.7.2)."""
    return _best_whole_order(usage.sampling_rate**2 * cost(usage.fixed) / 2, usage.delta)


def zero_concentrated(usage: Usage) -> float:
    """ε by zero-concentrated privacy (§3.7.3; Bun and Steinke 2016, Proposition 1.3)."""
    rho = usage.sampling_rate**2 * cost(usage.fixed) / 2
    return rho + 2 * math.sqrt(-rho * math.log(usage.delta))


def moments(usage: Usage, orders: Sequence[float] = RENYI_ORDERS) -> float:
    """ε by the moments accountant.

    §3.7.4: the exact cost of each sampled release, converted by Balle et al. 2020, Theorem 21.
    """
    counts, bounds = Counter(each.deviation / each.sensitivity for each in usage.fixed), []
    for order in orders:
        total = sum(count * sampled_renyi(order, usage.sampling_rate, each) for each, count in counts.items())
        bounds.append(total + math.log1p(-1 / order) - math.log(usage.delta * order) / (order - 1))
    return max(min(bounds), 0.0)


def local(usage: Usage) -> float:
    """ε under local noise (§4.1): T_eff·α/2σ², where a device answers T_eff = q·T rounds on average."""
    return _best_whole_order(usage.sampling_rate * cost(usage.fixed) / 2, usage.delta)


def schedule_trajectory(usage: Usage, order: float | None = None) -> list[float]:
    """ε after each round (Eq. 30 to 34), at one order: by default the best for the last round."""
    slopes = list(
        itertools.accumulate(usage.sampling_rate**2 * each.mu_squared / 2 for each in usage.releases)
    )
    if order is not None and not order > 1:
        raise ValueError(f"a Rényi order must be above 1, not {order}")
    if not slopes or not 0 < slopes[-1] < math.inf:
        return [math.inf] * len(slopes)
    excess = math.sqrt(-math.log(usage.delta) / slopes[-1]) if order is None else order - 1
    return [(1 + excess) * slope - math.log(usage.delta) / excess for slope in slopes]


def schedule_aware(usage: Usage) -> float:
    """The theft paper's own ε. It leaves out the norms behind each C_t, and its q² is no upper bound."""
    return schedule_trajectory(usage)[-1] if usage.releases else 0.0


ACCOUNTANTS: Mapping[str, Accountant] = {
    "exact": Accountant(exact, sound=True, credits_sampling=False),
    "classical": Accountant(classical, sound=False),
    "rdp": Accountant(renyi, sound=True),
    "zcdp": Accountant(zero_concentrated, sound=True),
    "moments": Accountant(moments, sound=True),
    "local": Accountant(local, sound=True),
    "schedule-aware": Accountant(schedule_aware, sound=False),
}


def _best_whole_order(slope: float, delta: float) -> float:
    return min(slope * order - math.log(delta) / (order - 1) for order in _WHOLE_ORDERS)
