"""One device's part in one secure sum. It lives in memory only, so a restart forgets every secret."""

from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from wattveil_protocol.arrays import Integers
from wattveil_protocol.errors import PeerError
from wattveil_protocol.identity import agree, derive, public_bytes
from wattveil_protocol.randomness import Stream
from wattveil_protocol.secure_sum.pairwise import keys, shamir
from wattveil_protocol.secure_sum.pairwise.keys import RoundKeys
from wattveil_protocol.secure_sum.pairwise.sizing import SumParameters
from wattveil_protocol.secure_sum.ring import RingVector


def _nonce(sender: int) -> bytes:
    """A pair's key seals one message in each direction."""
    return sender.to_bytes(12, "little")


class DeviceHalf:
    """A device's part in one pairwise secure sum.

    Call `deal`, `hide` and `reveal` in that order, once each.
    """

    def __init__(self, context: bytes, stream: Stream) -> None:
        self.context = context
        self._stream = stream
        self._self_secret = shamir.random_element(stream)
        self._pair_secret = shamir.random_element(stream)
        self._pairing = keys.pairing_key(self._pair_secret, context)
        self._sealing = X25519PrivateKey.from_private_bytes(stream.take(32))
        self.public = RoundKeys(public_bytes(self._sealing), public_bytes(self._pairing))
        self._held: dict[int, bytes] = {}

    def deal(self, seat: int, sizing: SumParameters, publics: Sequence[RoundKeys]) -> tuple[bytes, ...]:
        """Each neighbour's shares of both secrets, sealed so that the server can only pass them on."""
        if not 0 <= seat < sizing.devices or len(publics) != sizing.degree:
            raise PeerError("the roster does not fit its graph")
        self._seat, self.sizing = seat, sizing
        self.neighbours = dict(zip(sizing.neighbours(seat), publics, strict=True))
        self._ciphers = [
            ChaCha20Poly1305(derive(agree(self._sealing, public.sealing), b"shares " + self.context))
            for public in publics
        ]
        points = [keys.share_point(neighbour) for neighbour in self.neighbours]
        self_shares = shamir.split(self._self_secret, sizing.threshold, points, self._stream)
        pair_shares = shamir.split(self._pair_secret, sizing.threshold, points, self._stream)
        return tuple(
            cipher.encrypt(_nonce(seat), shamir.to_bytes(own) + shamir.to_bytes(pair), None)
            for cipher, own, pair in zip(self._ciphers, self_shares, pair_shares, strict=True)
        )

    def hide(self, sealed: Sequence[bytes], values: Integers, ring_bits: int) -> bytes:
        """Add the secure masks. A neighbour that dealt nothing has an empty entry, and no pair mask."""
        if len(sealed) != self.sizing.degree:
            raise PeerError("the shares do not fit the graph")
        if sum(not entry for entry in sealed) > self.sizing.dropouts:
            raise PeerError("more neighbours are missing than the round tolerates")
        vector = RingVector(values.size, ring_bits)
        vector.add_values(values)
        vector.add_secure_mask(keys.self_mask_key(self._self_secret, self.context), 1)
        for (neighbour, public), cipher, entry in zip(
            self.neighbours.items(), self._ciphers, sealed, strict=True
        ):
            if not entry:
                continue
            try:
                self._held[neighbour] = cipher.decrypt(_nonce(neighbour), entry, None)
            except InvalidTag:
                # The neighbour adds its half of the pair mask regardless; only its shares are lost.
                self._held[neighbour] = b""
            key = keys.pair_mask_key(self._pairing, public.pairing, self.context)
            vector.add_secure_mask(key, keys.pair_sign(self._seat, neighbour))
        return vector.pack()

    def reveal(self, dropped: Sequence[int]) -> tuple[bytes, ...]:
        """For each neighbour, the share of one secret: a dropout's pair secret, a survivor's self secret."""
        gone = set(dropped)
        if len(gone) > self.sizing.dropouts or self._seat in gone:
            raise PeerError("the list of survivors is too short, or leaves this gateway out")
        if any(neighbour not in self._held and neighbour not in gone for neighbour in self.neighbours):
            raise PeerError("the list of survivors names a neighbour that dealt no shares")
        held, self._held = self._held, {}  # Whatever asks next finds nothing left to reveal.
        halves = {True: slice(shamir.SHARE_BYTES, None), False: slice(shamir.SHARE_BYTES)}
        return tuple(held.get(neighbour, b"")[halves[neighbour in gone]] for neighbour in self.neighbours)
