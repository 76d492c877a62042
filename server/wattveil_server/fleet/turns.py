"""Asking gateways a few at a time. Mosquitto drops what exceeds its queue for the server."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator

# A gateway that is slow or gone holds up the next one's turn for this long.
_TURN_S = 2.0


class Turns:
    """A queue of gateways, of which `at_once` may have their turn together."""

    def __init__(self, at_once: int, names: Iterable[str] = ()) -> None:
        self._at_once = at_once
        self._waiting = OrderedDict.fromkeys(names)
        # In the order of time.
        self._ends_at = OrderedDict[str, float]()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def add(self, name: str) -> None:
        self._waiting[name] = None

    def remove(self, name: str) -> None:
        """Ends this gateway's turn, or its wait for one."""
        self._waiting.pop(name, None)
        self._ends_at.pop(name, None)

    def begin(self, now: float) -> Iterator[str]:
        """The gateways whose turn begins now."""
        while self._ends_at and self._first_end <= now:
            self._ends_at.popitem(last=False)
        while self._waiting and len(self._ends_at) < self._at_once:
            name, _ = self._waiting.popitem(last=False)
            self._ends_at[name] = now + _TURN_S
            yield name

    def next_wake(self) -> float | None:
        if not self._waiting:
            return None
        return self._first_end if len(self._ends_at) >= self._at_once else 0.0

    @property
    def _first_end(self) -> float:
        return next(iter(self._ends_at.values()))
