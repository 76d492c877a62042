"""Guesses at a building's next change in power: inputs that mean the same at every site."""

from collections.abc import Iterator

import numpy as np

from wattveil_edge.readings.buildings.series import DAY_STEPS
from wattveil_edge.tasks.hvac.trailing import trailing_mean
from wattveil_protocol.arrays import Doubles

_DAYS, _RECENT_CHANGES, _LIKENESS_STEPS, _RECORD_STEPS = 7, 4, 8, 2 * DAY_STEPS
# No guess, and no guess's record, depends on a step further back than this.
GUESS_STEPS = _DAYS * DAY_STEPS + _RECORD_STEPS + _LIKENESS_STEPS + 2


def guess_columns(power_w: Doubles, scale_w: Doubles) -> Iterator[tuple[str, Doubles]]:
    """For every step: each guess over the scale, and the same times the guess's record.

    The record is the share of persistence's error that the guess took away in the last two days. It tells
    which guesses suit this building, so one set of weights can serve all buildings.
    """
    change_w = np.diff(power_w, prepend=np.nan)
    persistence_w = trailing_mean(np.abs(change_w), _RECORD_STEPS)
    for name, values in _guesses(power_w, change_w, scale_w):
        guess_w = np.where(np.isnan(values), 0.0, values)
        error_w = trailing_mean(np.abs(change_w - _earlier(guess_w, 1)), _RECORD_STEPS)
        record = np.clip((persistence_w - error_w) / (persistence_w + 1), -1, 1)
        yield f"guess_{name}", guess_w / scale_w
        yield f"guess_{name}_by_record", guess_w / scale_w * record


def _guesses(power_w: Doubles, change_w: Doubles, scale_w: Doubles) -> Iterator[tuple[str, Doubles]]:
    lags = [days * DAY_STEPS for days in range(1, _DAYS + 1)]
    # A column for each earlier day: what power did next at this time, and how like today that day was.
    changes_w = np.column_stack([_earlier(change_w, lag - 1) for lag in lags])
    gaps_w = np.column_stack([_earlier(power_w, lag - 1) - power_w for lag in lags])
    distances = np.column_stack([_distance_w(power_w, change_w, lag) / scale_w for lag in lags])
    likeness = np.nan_to_num((distances + 0.02) ** -2) * ~np.isnan(changes_w)
    likeness /= np.maximum(likeness.sum(axis=1, keepdims=True), 1e-300)
    median_w, like_median_w = _medians(changes_w, likeness)
    for days in (1, _DAYS):
        day_w = changes_w[:, days - 1]
        yield f"day_{days}", np.where(np.isnan(day_w), like_median_w, day_w)
    yield "median", median_w
    yield "like_days_median", like_median_w
    yield "like_days_mean", np.nansum(likeness * changes_w, axis=1)
    yield "like_days_level", np.nansum(likeness * gaps_w, axis=1)
    yield "last_miss", change_w - _earlier(np.nan_to_num(like_median_w), 1)
    yield "small_change", np.tanh(8 * change_w / scale_w) * scale_w / 8
    for ago in range(_RECENT_CHANGES):
        yield f"change_{ago}", _earlier(change_w, ago)


def _distance_w(power_w: Doubles, change_w: Doubles, lag: int) -> Doubles:
    """How far the last two hours' changes, and the power now, are from those `lag` steps before."""
    changes_w = trailing_mean(np.abs(change_w - _earlier(change_w, lag)), _LIKENESS_STEPS)
    return np.asarray(changes_w + np.abs(power_w - _earlier(power_w, lag)) / 4)


def _medians(values: Doubles, weights: Doubles) -> tuple[Doubles, Doubles]:
    """Each row's median, and its weighted median, without the gaps."""
    order, rows = np.argsort(values, axis=1), np.arange(len(values))
    ordered, counts = np.take_along_axis(values, order, axis=1), (~np.isnan(values)).sum(axis=1)
    # Just short of a half, so that rounding does not decide between days of equal weight.
    middle = (np.take_along_axis(weights, order, axis=1).cumsum(axis=1) >= 0.5 - 1e-6).argmax(axis=1)
    median = (ordered[rows, np.maximum(counts - 1, 0) // 2] + ordered[rows, counts // 2]) / 2
    return median, np.where(weights.any(axis=1), ordered[rows, middle], median)


def _earlier(values: Doubles, steps: int) -> Doubles:
    return np.concatenate([np.full(steps, np.nan), values])[: values.size]
