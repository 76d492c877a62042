"""A meter's training rows, their weights, and their split in time."""

from dataclasses import replace

import numpy as np

from wattveil_edge.learning.examples import Examples, Split
from wattveil_edge.readings.series import HOUR_MINUTES
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_edge.tasks.load.features import DAY, FEATURE_NAMES, WEEK, Timeline, make_inputs
from wattveil_protocol.arrays import Doubles, Flags, Integers
from wattveil_protocol.model import Schema

SCHEMA = Schema("hourly")
# The network's outputs: the forecast, and the two ends of the 80% band.
QUANTILES = np.array([0.5, 0.1, 0.9], np.float32)
# A row's targets are its scaled difference from the baseline, the lowest such difference that is forecast,
# and its weight. This is its context.
BASELINE, SCALE, FLOOR, LAST_WEEK, IS_DAY_AHEAD = range(5)
NO_ROWS = Examples(
    SCHEMA,
    (),
    np.empty((0, len(FEATURE_NAMES)), np.float16),
    np.empty((0, 3), np.float32),
    named=False,
    times=np.empty(0, np.int64),
    context=np.empty((0, 5), np.float32),
)


class MeterHours:
    """The `ForecastInputs` of the load task."""

    def schema(self) -> Schema:
        return SCHEMA

    def sizes(self) -> tuple[int, int]:
        return len(FEATURE_NAMES), QUANTILES.size

    def constants(self) -> dict[str, float]:
        return {}

    def split(self, examples: Examples, holdout: float, validation: float) -> Split:
        """The latest whole days are held out, less the rows that cannot be scored."""
        days = times_of(examples) // DAY_MINUTES
        dates = np.unique(days)
        tested = dates.size - min(round(dates.size * holdout), max(dates.size - 1, 0))
        trained = tested - min(round(tested * validation), max(tested - 1, 0))
        ranks = np.searchsorted(dates, days)
        return Split(
            weighted(examples.where(ranks < trained)),
            weighted(examples.where((trained <= ranks) & (ranks < tested))),
            _weighted_to_score(examples.where((ranks >= tested) & is_scored(examples))),
        )

    def days(self, examples: Examples) -> int:
        """Those with rows, and the week that the first of them looks back over."""
        return np.unique(times_of(examples) // DAY_MINUTES).size + 7 if examples.ids else 0


def make_rows(line: Timeline, meter: str, first_hour: int) -> list[Examples]:
    """The rows for each hour that was read, from the local `first_hour` since 1970 on.

    Each midnight gives the day ahead, on which models are scored. Every fourth day also gives a forecast
    of two days from another hour, so that a model learns to be issued at any time.
    """
    midnights = line.midnights()
    midnights = midnights[midnights + line.first >= first_hour]
    days = (midnights + line.first) // DAY
    others = (midnights - 1 - days // 4 * 7 % (DAY - 1))[days % 4 == 0]
    others = others[line.can_issue(others)]
    parts = []
    for issues, day in ((midnights, 0), (others, 0), (others, 1)):
        inputs = make_inputs(line, issues, day)
        actual, is_day_ahead = line.kwh[inputs.places], np.full(inputs.places.size, issues is midnights)
        scaled = [(each - inputs.baseline_kwh) / inputs.scale_kwh for each in (actual, inputs.floor_kwh)]
        context = [inputs.baseline_kwh, inputs.scale_kwh, inputs.floor_kwh, line.kwh[inputs.places - WEEK]]
        rows = replace(
            NO_ROWS,
            ids=(meter,) * actual.size,
            # Half precision is ample for inputs within ±5, and these rows are most of a gateway's memory.
            features=inputs.features.astype(np.float16),
            targets=np.column_stack([*scaled, np.ones(actual.size)]).astype(np.float32),
            times=(inputs.places + line.first) * HOUR_MINUTES,
            context=np.column_stack([*context, is_day_ahead]).astype(np.float32),
        )
        parts.append(rows.where(rows.usable))
    return parts


def times_of(examples: Examples) -> Integers:
    """The start of each row's hour, in local minutes since 1970."""
    return np.empty(0, np.int64) if examples.times is None else examples.times


def context_of(examples: Examples) -> Doubles:
    """Each row's context, with a row here for each of its columns."""
    return np.empty((5, 0)) if examples.context is None else examples.context.T.astype(np.float64)


def weighted(examples: Examples) -> Examples:
    """The examples, with weights under which the rows' mean absolute error is their skill."""
    context = context_of(examples)
    errors = np.abs(actual_kwh(examples) - context[LAST_WEEK])
    if not examples.ids:
        return examples
    known = errors[~np.isnan(errors)]
    usual = max(known.mean() if known.size else context[SCALE].mean(), 0.01 * context[SCALE].mean())
    return _with_weights(examples, context[SCALE] / usual)


def _weighted_to_score(scored: Examples) -> Examples:
    """Where last week's readings made no error, as at a meter that is off, there is no skill or weight."""
    scale_kwh, naive_kwh = context_of(scored)[SCALE], last_week_mae_kwh(scored) if scored.ids else 0.0
    return _with_weights(scored, scale_kwh / naive_kwh if naive_kwh else 0 * scale_kwh)


def _with_weights(examples: Examples, weights: Doubles) -> Examples:
    return replace(examples, targets=np.column_stack([examples.targets[:, :-1], weights.astype(np.float32)]))


def is_scored(examples: Examples) -> Flags:
    """Marks the rows of a day ahead that have last week's reading to be compared with."""
    context = context_of(examples)
    return np.asarray((context[IS_DAY_AHEAD] > 0) & ~np.isnan(context[LAST_WEEK]))


def actual_kwh(examples: Examples) -> Doubles:
    """Each row's reading."""
    context = context_of(examples)
    return np.asarray(context[BASELINE] + context[SCALE] * examples.targets[:, 0])


def slack_kwh(examples: Examples) -> Doubles:
    """How far the rounding of float32 may have moved each reading."""
    return np.asarray(1e-5 * (context_of(examples)[SCALE] + np.abs(actual_kwh(examples))))


def last_week_mae_kwh(scored: Examples) -> float:
    """The error of repeating last week's readings, or 0 if it is no more than rounding."""
    mae = float(np.abs(context_of(scored)[LAST_WEEK] - actual_kwh(scored)).mean())
    return mae if mae > slack_kwh(scored).mean() else 0.0
