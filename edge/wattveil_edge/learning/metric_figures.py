"""A model's metrics as summaries and reports show them."""

from dataclasses import dataclass
from typing import Literal

from wattveil_edge.learning.queries import Metrics
from wattveil_protocol.as_json import Inline


@dataclass(frozen=True)
class MetricFigures:
    """The view of a model's `Metrics`."""

    kind: Literal["noised", "exact"]
    values: Inline[dict[str, float]]
    noise_errors: dict[str, float]
    intervals: dict[str, tuple[float, float]]

    def text(self, name: str) -> str:
        """A metric's value, with its 90% interval, or else with the deviation that the noise gives it."""
        value = f"{self.values[name]:.3f}"
        if interval := self.intervals.get(name):
            return f"{value} ({interval[0]:.2f} to {interval[1]:.2f})"
        if name in self.noise_errors:
            return f"{value} ± {self.noise_errors[name]:.3f}"
        return value


def describe_metrics(metrics: Metrics | None) -> MetricFigures | None:
    """The view of these metrics, if there are any."""
    if metrics is None:
        return None
    return MetricFigures(metrics.kind, metrics.values, metrics.errors, metrics.intervals)
