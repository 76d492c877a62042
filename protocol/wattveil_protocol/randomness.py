"""Randomness for keys and noise: ChaCha20 streams keyed by the operating system."""

import hashlib
import math
import os
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms

from wattveil_protocol.arrays import Doubles, Flags, Integers

T = TypeVar("T")
_NORMALS_AT_ONCE = 8192


def keystream(key: bytes) -> CipherContext:
    """A ChaCha20 stream. Each key makes one stream only, so the nonce is fixed."""
    return Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor()


class Stream:
    """A cryptographic random generator, from one key."""

    def __init__(self, key: bytes) -> None:
        self._keystream = keystream(key)

    def take(self, count: int) -> bytes:
        """The next `count` random bytes."""
        return self._keystream.update(bytes(count))

    def normal(self, count: int) -> Doubles:
        """Standard normal values in float64, by the Box-Muller transform."""
        values = np.empty((count + 1) // 2 * 2, dtype=np.float64)
        for start in range(0, count, _NORMALS_AT_ONCE):
            piece = values[start : start + _NORMALS_AT_ONCE].reshape(2, -1)
            words = np.frombuffer(self.take(8 * piece.size), dtype="<u8").reshape(2, -1)
            # The radius keeps all 64 bits near zero, where they decide the tail: it reaches 9.4 deviations.
            radius = np.sqrt(-2.0 * np.log((words[0] + 1.0) * 2.0**-64))
            angle = words[1] * (2.0 * np.pi * 2.0**-64)
            piece[0], piece[1] = radius * np.cos(angle), radius * np.sin(angle)
        return values[:count]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        """The items in a random order."""
        return sorted(items, key=lambda _: self.take(16))

    # These two serve dropout and batch order. Importing numpy.random would cost a device 3 MB.
    def chances(self, shape: tuple[int, ...], chance: float) -> Flags:
        """An array of flags, each true with probability `chance`."""
        words = np.frombuffer(self.take(2 * math.prod(shape)), dtype="<u2")
        return words.reshape(shape) < round(chance * 2**16)

    def permutation(self, count: int) -> Integers:
        """The numbers below `count`, in a random order."""
        return np.argsort(np.frombuffer(self.take(8 * count), dtype="<u8")).astype(np.int64)


# Gives a stream for a named purpose, such as "noise 7".
Randomness: TypeAlias = Callable[[str], Stream]


def system_randomness(purpose: str) -> Stream:
    """A stream with a fresh key from the operating system, whatever the purpose."""
    return Stream(os.urandom(32))


def seeded_randomness(seed: int, owner: str) -> Randomness:
    """Repeatable streams, for simulations only: whoever knows the seed can remove the noise."""
    return lambda purpose: Stream(hashlib.sha256(f"{seed}/{owner}/{purpose}".encode()).digest())
