"""The three numbers that the gate judges a device by: size, direction and balance of its clipped update."""

from collections.abc import Mapping

import numpy as np

from wattveil_edge.learning.queries import BoundedValues
from wattveil_protocol.arrays import Doubles
from wattveil_protocol.messages import GatePlan
from wattveil_protocol.settings.rounds import Gate

_TINY = 1e-12


def of_update(update: Doubles, groups: Mapping[str, slice], gate: GatePlan, limits: Gate) -> BoundedValues:
    """An update's diagnostics, each cut to its interval.

    They are its log norm, its share of signs that agree with the gate's direction, and the ratio of the
    representation's norm to the head's.
    """
    log_norm = np.log(np.linalg.norm(update) + _TINY)
    signs, direction = np.sign(update[list(gate.anchors)]), np.sign(gate.direction)
    # For the strict gate a zero counts as half, so that a device with nothing to say gives no evidence.
    agreeing = signs == direction if limits.rule == "majority" else (1 + signs * direction) / 2
    ratio = np.linalg.norm(update[groups["representation"]]) / (
        np.linalg.norm(update[groups["head"]]) + _TINY
    )
    lows = np.array([limits.least_log_norm, 0.0, limits.least_ratio])
    highs = np.array([limits.most_log_norm, 1.0, limits.most_ratio])
    values = np.array([log_norm, agreeing.sum() / max(agreeing.size, 1), ratio], dtype=np.float64)
    return BoundedValues(np.clip(values, lows, highs), highs - lows)


def of_mean_gradient(
    update: Doubles, groups: Mapping[str, slice], gate: GatePlan, bound: float, declared_rows: int
) -> BoundedValues:
    """The diagnostics for the household unit, where one row can move a sign or a ratio at will.

    The mean clipped gradient is taken in units of the bound. Norms and products with a unit vector
    move no further than it does. The product is mapped onto [0, 1], like a share of signs.
    """
    mean = update / (bound * declared_rows)
    direction = gate.direction.astype(np.float64)
    product = mean[list(gate.anchors)] @ direction / (np.linalg.norm(direction) + _TINY)
    values = np.array([np.linalg.norm(mean), (1 + product) / 2, np.linalg.norm(mean[groups["head"]])])
    return BoundedValues(values, np.array([1.0, 0.5, 1.0]) / declared_rows)
