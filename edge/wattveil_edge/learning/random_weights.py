"""Random weights with which a network starts out by answering zero: for a forecast, no change."""

import itertools
import math

import numpy as np

from wattveil_edge.learning.network import Network
from wattveil_protocol.arrays import Floats
from wattveil_protocol.model import count_parameters
from wattveil_protocol.randomness import seeded_randomness


def first_weights(widths: tuple[int, ...], seed: int) -> Floats:
    """A network's initial weights.

    He et al. 2015, under a head of zeros: so only what is learnt adds to it.
    """
    stream, weights = (
        seeded_randomness(seed, "hvac")("weights"),  # Another label would change every seed's weights.
        np.zeros(count_parameters(widths), np.float32),
    )
    for matrix, _ in itertools.islice(Network(widths).layers(weights), len(widths) - 2):
        matrix[:] = stream.normal(matrix.size).reshape(matrix.shape) * math.sqrt(2 / len(matrix))
    return weights
