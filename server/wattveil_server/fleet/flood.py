"""Leaving the topic of a sender that floods it.

Dropping junk is cheap, but all devices share the server's one connection, and a broker drops their messages
once that backs up. So the server has the broker stop sending that topic, for ever longer spells.
MQTT can do that only by subscribing to every other topic. In a fleet too large for that, the server stays
on its wildcard, and drops the sender's frames unread.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wattveil_protocol.machine import LogMessage, Topics

# In frames that bring a round nothing new; a large one counts as several.
_BURST, _PER_SECOND, _BYTES_PER_FRAME = 5_000, 200, 20_000
_FIRST_SPELL_S, _LONGEST_SPELL_S = 60.0, 3_600.0
# AWS IoT Core allows a connection 50 subscriptions, and the wildcard is left only after the others are made.
MAX_SUBSCRIPTIONS = 48
# All names that are not enrolled share one limit.
STRANGERS = "a sender that is not enrolled"


@dataclass
class _TokenBucket:
    counted_at: float
    left: float = _BURST
    spell_s: float = _FIRST_SPELL_S


class FloodGuard:
    """A rate limit for each sender, and the subscriptions that leave out those who pass it."""

    def __init__(self, topics: Topics) -> None:
        self.subscriptions: Sequence[str] = (topics.from_device("+"),)
        self.muted_until: dict[str, float] = {}
        self._topics = topics
        self._names: Sequence[str] = ()
        self._buckets: dict[str, _TokenBucket] = {}

    def listen_to(self, names: Iterable[str]) -> None:
        self._names = sorted(names)
        by_name = self.muted_until and len(self._names) <= MAX_SUBSCRIPTIONS
        heard = [name for name in self._names if name not in self.muted_until] if by_name else ["+"]
        self.subscriptions = tuple(map(self._topics.from_device, heard))

    def count(self, sender: str, size: int, now: float) -> list[LogMessage]:
        """A note means that this frame was one too many."""
        bucket = self._buckets.setdefault(sender, _TokenBucket(now))
        earned = (now - bucket.counted_at) * _PER_SECOND
        bucket.left = min(bucket.left + earned, _BURST) - 1 - size / _BYTES_PER_FRAME
        bucket.counted_at = now
        if bucket.left >= 0:
            return []
        spell_s, bucket.spell_s = bucket.spell_s, min(2 * bucket.spell_s, _LONGEST_SPELL_S)
        self.muted_until[sender] = now + spell_s
        self.listen_to(self._names)
        return [
            LogMessage(f"{sender} floods the server: not listening to it for {spell_s:.0f} s", warning=True)
        ]

    def next_wake(self) -> float | None:
        return min(self.muted_until.values()) if self.muted_until else None

    def wake(self, now: float) -> None:
        if any(until <= now for until in self.muted_until.values()):
            self.muted_until = {sender: until for sender, until in self.muted_until.items() if until > now}
            self.listen_to(self._names)
