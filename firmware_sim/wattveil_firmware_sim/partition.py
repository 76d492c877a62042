"""Dealing one file's rows out to devices."""

import numpy as np

from wattveil_protocol.arrays import Floats, Integers
from wattveil_protocol.settings.simulation import Simulation


def deal(targets: Floats, devices: int, simulation: Simulation, seed: int) -> list[Integers]:
    """Each device's row numbers. A row goes to exactly one device, and a device may get none."""
    rng = np.random.default_rng([seed, 4])
    order = rng.permutation(len(targets)).astype(np.int64)
    if simulation.partition == "iid":
        return np.array_split(order, devices)
    # Each class is shared out in proportions of its own.
    classes = np.nan_to_num(targets.reshape(len(targets), -1)[:, 0], nan=-1)[order]
    hands = []
    for label in np.unique(classes):
        rows = order[classes == label]
        shares = rng.dirichlet(np.full(devices, simulation.alpha))
        hands.append(np.split(rows, np.rint(np.cumsum(shares)[:-1] * rows.size).astype(np.int64)))
    return [np.concatenate(parts) for parts in zip(*hands, strict=True)]
