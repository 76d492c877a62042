"""One step of a round: ask the devices, a few at a time, and wait for them until a deadline."""

from collections import deque
from collections.abc import Mapping

from wattveil_protocol.machine import Publish
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.transport.frames import Label
from wattveil_protocol.transport.reliable import FIRST_PROBE_S
from wattveil_server.fleet.members import Member
from wattveil_server.study.sums.pairwise_round import Ask

# A device that is slow or gone holds up the next one's turn for this long.
_TURN_S = 2.0
# Channels are looked over no more often than this, so that a large fleet costs little to wait for.
_SCAN_GAP_S = 0.25


class Step:
    """One step of a round: who has been asked, and who has yet to answer."""

    def __init__(
        self,
        ask: Ask,
        study: bytes,
        number: int,
        members: Mapping[str, Member],
        settings: Settings,
        now: float,
    ) -> None:
        self.ask = ask
        self.answered: list[str] = []
        # When each was asked.
        self.awaited: dict[str, float] = {}
        self._study, self._number, self._members = study, number, members
        self._at_once, self._deadline_s = settings.link.uploads_at_once, settings.rounds.deadline_s
        self._queue = deque(ask.names if callable(ask.request) else ())
        self._turns: dict[str, float] = {}
        self._deadline = now + self._deadline_s
        self._scan_at = now + FIRST_PROBE_S

    def follow(self, label: Label, frames: tuple[bytes, ...], now: float) -> None:
        """Wait for answers to frames that were published once for all."""
        for name in self.ask.names:
            self.awaited[name] = now
            self._members[name].channel.follow(label, frames, now, self._deadline)

    def ask_more(self, now: float) -> list[Publish]:
        """Pacing keeps a broker's queue for the server short: Mosquitto drops what exceeds it."""
        sent = []
        while callable(self.ask.request) and self._queue and len(self._turns) < self._at_once:
            name = self._queue.popleft()
            self.awaited[name], self._turns[name] = now, now + _TURN_S
            self._deadline = now + self._deadline_s
            channel = self._members[name].channel
            sent += channel.send(self.ask.request(name), self._study, self._number, now, self._deadline)
            self.look_again(now)
        return sent

    def look_again(self, now: float) -> None:
        """Call when a channel may have set a new timer."""
        self._scan_at = min(self._scan_at, now + FIRST_PROBE_S)

    def stop_waiting(self, name: str) -> None:
        del self.awaited[name]
        self._turns.pop(name, None)
        self._members[name].channel.settle()

    def is_over(self, now: float) -> bool:
        return not self._queue and (not self.awaited or now >= self._deadline)

    def next_wake(self) -> float:
        return self._scan_at if self._queue else min(self._scan_at, self._deadline)

    def wake(self, now: float) -> list[Publish]:
        if now < self._scan_at:
            return []
        self._turns = {name: end for name, end in self._turns.items() if end > now}
        channels = [self._members[name].channel for name in self.awaited]
        probes = [probe for channel in channels for probe in channel.wake(now)]
        timers = [*self._turns.values(), *(time for channel in channels if (time := channel.next_wake()))]
        self._scan_at = max(min(timers, default=self._deadline), now + _SCAN_GAP_S)
        return probes + self.ask_more(now)
