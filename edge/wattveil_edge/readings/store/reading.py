"""One reading, as the store takes it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Moment:
    """A point in time: Unix seconds, and the minutes by which the site's clock is ahead."""

    time: int
    offset: int


@dataclass(frozen=True)
class Reading:
    """What one message says. With no `value`, it only tells the time.

    With no `moment`, it is dated by `arrived_s`, the gateway's uptime, or else by the time last told.
    """

    id: str
    channel: str
    moment: Moment | None
    value: float | None
    arrived_s: float | None = None
