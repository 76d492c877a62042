"""Each parameter group's noise and retention, from round to round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wattveil_protocol.arrays import Doubles
from wattveil_protocol.settings.learning import PARAMETER_GROUPS


@dataclass(frozen=True)
class GroupSchedule:
    """A value for each parameter group and round. A group that has no `points` keeps the `default`.

    The points are spread evenly over the rounds, and joined by straight lines.
    """

    points: Mapping[str, Sequence[float]]
    default: float
    rounds: int

    def over(self, trained_rounds: Sequence[int]) -> dict[str, Doubles]:
        """Each group's values in the rounds that follow each of these counts."""
        values = {}
        for name in PARAMETER_GROUPS:
            points = self.points.get(name, (self.default,))
            values[name] = np.interp(trained_rounds, np.linspace(0, self.rounds - 1, len(points)), points)
        return values

    def after(self, trained_rounds: int) -> dict[str, float]:
        """Each group's value in the round that follows this many."""
        return {name: float(values[0]) for name, values in self.over([trained_rounds]).items()}


def noise_factors(noise: GroupSchedule, trained_rounds: int) -> dict[str, float]:
    """Each group's deviation over the round's least."""
    values = noise.after(trained_rounds)
    return {name: value / min(values.values()) for name, value in values.items()}


def turns_left(noise: GroupSchedule, trained_rounds: int) -> float:
    """What the rounds left cost together, in units of the next one. A round's least noise sets its cost."""
    if not noise.points:
        return noise.rounds - trained_rounds
    least = np.min(list(noise.over(range(trained_rounds, noise.rounds)).values()), axis=0)
    return float(np.square(least[0] / least).sum())
