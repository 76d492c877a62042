"""Each parameter group's noise and retention, from round to round."""

from collections.abc import Mapping, Sequence

import numpy as np

from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.study import Settings

_GROUPS = ("representation", "head")


def check_groups(settings: Settings) -> None:
    """Refuses a schedule for a parameter group that does not exist."""
    named = {
        "sparsity.group_keep": settings.sparsity.group_keep,
        "privacy.group_noise": settings.privacy.group_noise,
    }
    for setting, schedules in named.items():
        for name in schedules.keys() - set(_GROUPS):
            raise InputError(f"{setting}.{name} names no parameter group: use {' or '.join(_GROUPS)}")


def retention(settings: Settings, trained_rounds: int) -> dict[str, float]:
    """The share of each parameter group that the next round keeps."""
    return _in_round(settings.sparsity.group_keep, settings.sparsity.keep, settings, trained_rounds)


def noise_factors(settings: Settings, trained_rounds: int) -> dict[str, float]:
    """Each group's deviation over the round's least."""
    noise = _in_round(settings.privacy.group_noise, 1.0, settings, trained_rounds)
    return {name: value / min(noise.values()) for name, value in noise.items()}


def turns_left(settings: Settings, rounds_left: int) -> float:
    """What the rounds left cost together, in units of the next one. A round's least noise sets its cost."""
    if not settings.privacy.group_noise:
        return rounds_left
    rounds = settings.training.rounds
    coming = np.arange(rounds - rounds_left, rounds)
    points = (settings.privacy.group_noise.get(name, (1.0,)) for name in _GROUPS)
    least = np.min(
        [np.interp(coming, np.linspace(0, rounds - 1, len(each)), each) for each in points], axis=0
    )
    return float(np.square(least[0] / least).sum())


def _in_round(
    schedules: Mapping[str, Sequence[float]], default: float, settings: Settings, trained_rounds: int
) -> dict[str, float]:
    """A schedule's points are spread evenly over the rounds, and joined by straight lines."""
    points, last = {name: schedules.get(name, (default,)) for name in _GROUPS}, settings.training.rounds - 1
    return {
        name: float(np.interp(trained_rounds, np.linspace(0, last, len(each)), each))
        for name, each in points.items()
    }
