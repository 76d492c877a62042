"""How a round's secrets become keys. Both halves must agree on every line."""

from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from wattveil_protocol.identity import agree, derive
from wattveil_protocol.secure_sum.pairwise import shamir

# Two shares and the AEAD's tag.
SEALED_SHARES_BYTES = 2 * shamir.SHARE_BYTES + 16


@dataclass(frozen=True)
class RoundKeys:
    """A device's two public keys for one round: for encrypting shares, and for pair masks."""

    sealing: bytes
    pairing: bytes

    def __post_init__(self) -> None:
        if not len(self.sealing) == len(self.pairing) == 32:
            raise ValueError("a public key has 32 bytes")


def self_mask_key(self_secret: int, context: bytes) -> bytes:
    """The key of the secure mask that a device adds alone."""
    return derive(shamir.to_bytes(self_secret), b"self mask " + context)


def pairing_key(pair_secret: int, context: bytes) -> X25519PrivateKey:
    """The X25519 key from which a device's pair masks are agreed."""
    return X25519PrivateKey.from_private_bytes(derive(shamir.to_bytes(pair_secret), b"pairing " + context))


def pair_mask_key(own: X25519PrivateKey, public: bytes, context: bytes) -> bytes:
    """The key of the secure mask that two neighbours share."""
    return derive(agree(own, public), b"pair mask " + context)


def pair_sign(seat: int, neighbour: int) -> int:
    """The sign with which a seat adds a pair mask, so that the two cancel."""
    return 1 if seat < neighbour else -1


def share_point(seat: int) -> int:
    """The point at which a seat's Shamir share is evaluated."""
    return seat + 1
