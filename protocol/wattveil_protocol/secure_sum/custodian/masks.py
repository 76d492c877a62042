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
    private = X25519PrivateKey.from_private_bytes(stream.take(KEY_BYTES))
    public, vector = public_bytes(private), RingVector(steps.size, ring_bits)
    vector.add_values(steps)
    vector.add_secure_mask(_mask_key(agree(private, custodian_key), digest, public, custodian_key), 1)
    return public, vector.pack()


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
