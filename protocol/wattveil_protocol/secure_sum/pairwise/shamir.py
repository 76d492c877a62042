"""Shamir sharing of 16-byte secrets."""

import math
from collections.abc import Mapping, Sequence

from wattveil_protocol.randomness import Stream

PRIME = 2**128 - 159
SHARE_BYTES = 16


def to_bytes(element: int) -> bytes:
    """A field element as bytes."""
    return element.to_bytes(SHARE_BYTES, "little")


def from_bytes(data: bytes) -> int:
    """The field element in these bytes."""
    return int.from_bytes(data, "little")


def random_element(stream: Stream) -> int:
    """A uniformly random field element."""
    # Twice the bits, so that the reduction leaves no bias that matters.
    return from_bytes(stream.take(2 * SHARE_BYTES)) % PRIME


def split(secret: int, threshold: int, points: Sequence[int], stream: Stream) -> list[int]:
    """One share for each point. Any `threshold` of them give the secret; fewer say nothing."""
    if 0 in points:
        raise ValueError("the share at 0 is the secret")
    coefficients = [*(random_element(stream) for _ in range(threshold - 1)), secret]
    shares = []
    for point in points:
        value = 0
        for coefficient in coefficients:
            value = value * point + coefficient
        shares.append(value % PRIME)
    return shares


def combine(shares: Mapping[int, int]) -> int:
    """The secret, by Lagrange interpolation at 0. One common denominator needs only one inversion."""
    product = math.prod(shares)
    numerator, denominator = 0, 1
    for point, share in shares.items():
        spread = point * math.prod(other - point for other in shares if other != point)
        numerator = (numerator * spread + share * product * denominator) % PRIME
        denominator = denominator * spread % PRIME
    return numerator * pow(denominator, -1, PRIME) % PRIME
