"""The secure masks that a device adds and the custodian removes.

`digest` is the hash of a round's terms. A mask follows from it and from both public keys exactly as they
were sent, so other terms, or a key in another encoding, give an unrelated mask.
"""

from collections.abc import Iterable

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from wattveil_protocol.arrays import Integers
from wattveil_protocol.identity import agree, derive, public_bytes
from wattveil_protocol.randomness import Stream
from wattveil_protocol.secure_sum.ring import RingVector

KEY_BYTES = 32
# A list of this many keys is the largest that fits one message in the smallest frames.
MAX_FLEET = 250_000


def mask(
    steps: Integers, ring_bits: int, digest: bytes, custodian_key: bytes, stream: Stream
) -> tuple[bytes, bytes]:
    """A device's fresh public key, and its vector under the secure mask that this key gives."""
    public, mask_key = fresh_keys(digest, custodian_key, stream)
    return public, hide(steps, ring_bits, mask_key)


def fresh_keys(digest: bytes, custodian_key: bytes, stream: Stream) -> tuple[bytes, bytes]:
    """A device's public key for one upload, and the key of that upload's secure mask."""
    private = X25519PrivateKey.from_private_bytes(stream.take(KEY_BYTES))
    public = public_bytes(private)
    return public, _mask_key(agree(private, custodian_key), digest, public, custodian_key)


def hide(steps: Integers, ring_bits: int, mask_key: bytes) -> bytes:
    """The vector under this key's secure mask, packed."""
    vector = RingVector(steps.size, ring_bits)
    vector.add_values(steps)
    vector.add_secure_mask(mask_key, 1)
    return vector.pack()


def unmask(
    noise: Integers, ring_bits: int, digest: bytes, custodian: X25519PrivateKey, keys: Iterable[bytes]
) -> bytes:
    """What the server must add to the sum of these uploads: the custodian's noise, less their masks."""
    own, vector = public_bytes(custodian), RingVector(noise.size, ring_bits)
    vector.add_values(noise)
    for key in keys:
        vector.add_secure_mask(_mask_key(agree(custodian, key), digest, key, own), -1)
    return vector.pack()


def _mask_key(secret: bytes, digest: bytes, device_key: bytes, custodian_key: bytes) -> bytes:
    return derive(secret, b"custodian mask " + digest + device_key + custodian_key)
