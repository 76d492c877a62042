"""The latest forecast for one site, in the form in which a gateway publishes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable


@dataclass(frozen=True)
class Forecast:
    """One value for each step, from the next one on. `starts` are ISO 8601, as in the task's CSV output.

    `low` and `high` are the band, if the task has one.
    """

    unit: Literal["kWh", "W"]
    step_minutes: int
    starts: Sequence[str]
    values: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


@runtime_checkable
class HasForecast(Protocol):
    """Predictions that a gateway can publish to its site's broker."""

    def latest(self) -> Forecast | None:
        """The forecast issued after the last reading, or None unless the predictions are for one site."""
