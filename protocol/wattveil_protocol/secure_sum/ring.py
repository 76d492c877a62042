"""Vectors of integers modulo 2^bits: secure masks, packing, and a checksum that notices a wrap."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from wattveil_protocol.arrays import Integers
from wattveil_protocol.errors import PeerError
from wattveil_protocol.randomness import Stream, keystream

MAX_BITS = 56
_CHECK_BYTES = 8
# This many bits fit a byte, and as many bytes two.
_MAX_HELD = 255


def packed_bytes(values: int, bits: int) -> int:
    """The size of a packed vector, with its checksum."""
    return _CHECK_BYTES + values * (bits // 8) + (values + 7) // 8 * (bits % 8)


def checksum(values: Integers) -> int:
    """A fixed linear function modulo 2^64, so the checksums of the terms add up to the sum's."""
    return int(np.dot(values, _checksum_weights(values.size)))


@lru_cache(maxsize=4)
def _checksum_weights(count: int) -> Integers:
    weights: Integers = np.frombuffer(Stream(bytes(32)).take(8 * count), dtype="<i8")
    return weights | np.int64(1)


@lru_cache(maxsize=4)
def _zeros(count: int) -> bytes:
    """What a cipher encrypts to give its keystream. Every vector of one size shares it."""
    return bytes(count)


class RingVector:
    """A running sum. Its words are at least `bits` wide; the bits above are ignored."""

    def __init__(self, values: int, bits: int) -> None:
        self._bits = bits
        self._words = np.zeros(values, dtype="<u2" if bits <= 16 else "<u4" if bits <= 32 else "<u8")
        self._check = 0
        # Uploads are summed plane by plane, by each plane's shift, and only now and then carried into the
        # words.
        self._planes: dict[int, NDArray[np.uint16 | np.uint8]] = {}
        self._held = 0
        self._zeros = _zeros(_CHECK_BYTES + self._words.nbytes)
        self._scratch = bytearray(len(self._zeros))
        self._scratch_words = np.frombuffer(self._scratch, dtype=self._words.dtype, offset=_CHECK_BYTES)

    def add_values(self, values: Integers) -> None:
        self._words += values.astype(self._words.dtype)
        self._check += checksum(values)

    def add_secure_mask(self, key: bytes, sign: int) -> None:
        keystream(key).update_into(self._zeros, self._scratch)
        (np.add if sign > 0 else np.subtract)(self._words, self._scratch_words, out=self._words)
        self._check += sign * int.from_bytes(self._scratch[:_CHECK_BYTES], "little")

    def pack(self) -> bytes:
        """The checksum, then one plane for each whole byte of the words, then one for each bit left."""
        self._carry()
        whole, left = divmod(self._bits, 8)
        planes = [(self._words >> 8 * byte).astype(np.uint8) for byte in range(whole + bool(left))]
        if left:
            top = planes.pop()
            planes += [np.packbits(top & np.uint8(1 << bit)) for bit in range(left)]
        check = (self._check % 2**64).to_bytes(_CHECK_BYTES, "little")
        return b"".join([check, *(plane.data for plane in planes)])

    def add_packed(self, data: bytes) -> None:
        count = self._words.size
        if len(data) != packed_bytes(count, self._bits):
            raise PeerError("an upload has the wrong length")
        whole, left = divmod(self._bits, 8)
        body = np.frombuffer(data, dtype=np.uint8, offset=_CHECK_BYTES)
        planes = [(8 * byte, body[byte * count : (byte + 1) * count]) for byte in range(whole)]
        for bit, row in enumerate(body[whole * count :].reshape(left, (count + 7) // 8)):
            planes.append((8 * whole + bit, np.unpackbits(row, count=count)))
        for shift, plane in planes:
            if shift not in self._planes:
                self._planes[shift] = np.zeros(count, np.uint16 if shift < 8 * whole else np.uint8)
            self._planes[shift] += plane
        self._held += 1
        if self._held == _MAX_HELD:
            self._carry()
        self._check += int.from_bytes(data[:_CHECK_BYTES], "little")

    def signed_values(self) -> Integers | None:
        """The sum as signed integers, or None if it wrapped or a secure mask is still on it."""
        values = self.unchecked_values()
        return values if (checksum(values) - self._check) % 2**64 == 0 else None

    def unchecked_values(self) -> Integers:
        """The words as signed integers, whatever the checksum says."""
        self._carry()
        spare = np.int64(64 - self._bits)
        values: Integers = (self._words.astype(np.int64) << spare) >> spare
        return values

    def _carry(self) -> None:
        for shift, plane in self._planes.items():
            self._words += plane.astype(self._words.dtype) << self._words.dtype.type(shift)
        self._planes, self._held = {}, 0
