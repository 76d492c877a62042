"""Long-term keys: who a device and its server are."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from wattveil_protocol.errors import InputError, PeerError

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
# The field and the constant d of Ed25519's curve (RFC 8032, section 5.1).
_PRIME = 2**255 - 19
_D = -121665 * pow(121666, -1, _PRIME)


def check_name(name: str) -> str:
    """Returns a device's name if it is plain enough for topics, paths and certificates."""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a gateway: use up to 64 letters, digits, '.', '_' or '-', "
            "starting with a letter or digit"
        )
    return name


def derive(secret: bytes, purpose: bytes) -> bytes:
    """A 32-byte key for one purpose, by HKDF."""
    return HKDF(hashes.SHA256(), 32, salt=None, info=b"wattveil 1 " + purpose).derive(secret)


def public_bytes(key: X25519PrivateKey | Ed25519PrivateKey) -> bytes:
    """The raw public half of a key."""
    return key.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)


def agree(key: X25519PrivateKey, public: bytes) -> bytes:
    """The X25519 secret shared with the holder of `public`."""
    try:
        return key.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError as error:
        raise PeerError("a public key is not usable") from error


@dataclass(frozen=True)
class PublicIdentity:
    """A party's two public keys: X25519 for key exchange, and Ed25519 for signatures."""

    exchange: bytes
    signing: bytes

    def hex(self) -> str:
        return (self.exchange + self.signing).hex()

    @property
    def fingerprint(self) -> str:
        """A digest of both keys that is short enough to compare by telephone."""
        return hashlib.sha256(self.exchange + self.signing).digest()[:16].hex("-", 2)

    @property
    def is_usable(self) -> bool:
        """Whether the signing key is on its curve, and neither key has a low order, as all zeros has."""
        y = int.from_bytes(self.signing, "little") % 2**255
        # x² = (y² - 1) / (d y² + 1) must be a square, and one that is zero gives a point of low order.
        if pow((y * y - 1) * (_D * y * y + 1), _PRIME // 2, _PRIME) != 1:
            return False
        # The same point on X25519's curve (RFC 7748, section 4.1), where an exchange fails on a low order.
        mapped = (1 + y) * pow(1 - y, -1, _PRIME) % _PRIME
        try:
            for public in (self.exchange, mapped.to_bytes(32, "little")):
                agree(X25519PrivateKey.generate(), public)
        except PeerError:
            return False
        return True

    @classmethod
    def from_hex(cls, text: str) -> "PublicIdentity":
        if len(keys := bytes.fromhex(text)) != 64:
            raise ValueError("two public keys have 64 bytes")
        return cls(keys[:32], keys[32:])


@dataclass(frozen=True)
class Identity:
    """A 32-byte secret, and the two key pairs that follow from it."""

    secret: bytes = field(repr=False)

    @cached_property
    def exchange(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(derive(self.secret, b"exchange"))

    @cached_property
    def signing(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(derive(self.secret, b"signing"))

    @cached_property
    def public(self) -> PublicIdentity:
        return PublicIdentity(public_bytes(self.exchange), public_bytes(self.signing))
