"""A meter's training rows, their split in time, and a model's errors on them."""

from dataclasses import replace

import numpy as np

from wattveil_edge.learning.network import outputs_of
from wattveil_edge.learning.task import Examples, Split
from wattveil_edge.readings.meters.daily import HOUR_MINUTES
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_edge.tasks.load.features import DAY, FEATURE_NAMES, WEEK, Timeline, make_inputs
from wattveil_protocol.arrays import Doubles, Flags, Floats, Integers
from wattveil_protocol.model import DenseModel, Schema

SCHEMA = Schema("hourly")
# The network's outputs: the forecast, and the two ends of the 80% band.
QUANTILES = np.array([0.5, 0.1, 0.9], np.float32)
_OUTPUT_WEIGHTS = np.array([2, 1, 1], np.float32)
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


def split_in_time(examples: Examples, holdout: float, validation: float) -> Split:
    """The latest whole days are held out, and those before them are for validation."""
    days = times_of(examples) // DAY_MINUTES
    dates = np.unique(days)
    tested = dates.size - min(round(dates.size * holdout), max(dates.size - 1, 0))
    trained = tested - min(round(tested * validation), max(tested - 1, 0))
    ranks = np.searchsorted(dates, days)
    return split_by(examples, (trained <= ranks) & (ranks < tested), ranks >= tested)


def split_by(examples: Examples, validation: Flags, held_out: Flags) -> Split:
    """Only held-out rows that can be scored are kept."""
    return Split(
        weighted(examples.where(~validation & ~held_out)),
        weighted(examples.where(validation)),
        _weighted_to_score(examples.where(held_out & _is_scored(examples))),
    )


def weighted(examples: Examples) -> Examples:
    """With weights under which the rows' mean absolute error is their skill."""
    context = context_of(examples)
    errors = np.abs(_actual_kwh(examples) - context[LAST_WEEK])
    if not examples.ids:
        return examples
    known = errors[~np.isnan(errors)]
    usual = max(known.mean() if known.size else context[SCALE].mean(), 0.01 * context[SCALE].mean())
    return _with_weights(examples, context[SCALE] / usual)


def _weighted_to_score(scored: Examples) -> Examples:
    """Where last week's readings made no error, as at a meter that is off, there is no skill or weight."""
    scale_kwh, naive_kwh = context_of(scored)[SCALE], _last_week_mae_kwh(scored) if scored.ids else 0.0
    return _with_weights(scored, scale_kwh / naive_kwh if naive_kwh else 0 * scale_kwh)


def _with_weights(examples: Examples, weights: Doubles) -> Examples:
    return replace(examples, targets=np.column_stack([examples.targets[:, :-1], weights.astype(np.float32)]))


def pinball_loss(outputs: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Each row's quantile loss (Koenker and Bassett 1978), and its gradient."""
    errors = outputs - targets[:, :1]
    slopes = ((errors > 0) - QUANTILES) * _OUTPUT_WEIGHTS * targets[:, -1:]
    return (slopes * errors).sum(axis=1), slopes


def forecast_errors(outputs: Floats, targets: Floats) -> Floats:
    """Each row's weighted absolute error, once the forecast has the floor that `in_kwh` gives it."""
    actual, lowest, weights = targets.T
    return np.asarray(np.abs(np.maximum(outputs[:, 0], lowest) - actual) * weights)


def in_kwh(outputs: Floats, baseline_kwh: Doubles, scale_kwh: Doubles, floor_kwh: Doubles) -> Doubles:
    """The network's outputs as energies."""
    return np.asarray(np.maximum(baseline_kwh[:, None] + scale_kwh[:, None] * outputs, floor_kwh[:, None]))


def with_band(kwh: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """The forecast, and a band that holds it."""
    return kwh[:, 0], kwh.min(axis=1), kwh.max(axis=1)


def measure(model: DenseModel, examples: Examples) -> dict[str, float]:
    """Exact errors a day ahead. `skill` is the MAE over that of the same hour last week."""
    scored = examples.where(_is_scored(examples))
    if not scored.ids:
        return dict.fromkeys(("mae_w", "mae_kwh", "last_week_mae_kwh", "skill", "band_share"), np.nan)
    actual, (forecast, low, high) = _actual_kwh(scored), _forecast(model, scored)
    mae, naive, slack = (
        float(np.abs(forecast - actual).mean()),
        _last_week_mae_kwh(scored),
        _slack_kwh(scored),
    )
    return {
        "mae_w": 1000 * mae,
        "mae_kwh": mae,
        "last_week_mae_kwh": naive,
        "skill": mae / naive if naive else np.nan,
        "band_share": float(((low - slack <= actual) & (actual <= high + slack)).mean()),
    }


def band_stretch(model: DenseModel, unseen: Examples) -> float:
    """By how much to widen a band that was fitted to its own training rows, judging by rows that were not.

    It goes half of the way to what would have held 80% of them, as they are of one season only.
    """
    if not unseen.ids:
        return 1.0
    (forecast, low, high), actual = _forecast(model, unseen), _actual_kwh(unseen)
    reach = np.where(actual > forecast, high - forecast, forecast - low) + 1e-3 * context_of(unseen)[SCALE]
    needed = np.quantile(np.abs(actual - forecast) / reach, float(QUANTILES[2] - QUANTILES[1]))
    return float(np.sqrt(np.clip(needed, 0.8, 2)))


def last_week(model: DenseModel, examples: Examples) -> dict[str, list[float]] | None:
    """The last week's readings, forecasts and band. Of an owner's meters, the last one's."""
    if not examples.ids:
        return None
    own = examples.where(_is_scored(examples) & (np.array(examples.ids) == examples.ids[-1]))
    week = own.where(times_of(own) > times_of(own).max(initial=0) - 7 * DAY_MINUTES)
    hours = (times_of(week) - times_of(week)[:1]) / HOUR_MINUTES
    names = ("hours", "actual_kwh", "forecast_kwh", "low_kwh", "high_kwh")
    columns = (hours, _actual_kwh(week), *_forecast(model, week))
    return {name: values.round(4).tolist() for name, values in zip(names, columns, strict=True)}


def _is_scored(examples: Examples) -> Flags:
    context = context_of(examples)
    return np.asarray((context[IS_DAY_AHEAD] > 0) & ~np.isnan(context[LAST_WEEK]))


def _actual_kwh(examples: Examples) -> Doubles:
    context = context_of(examples)
    return np.asarray(context[BASELINE] + context[SCALE] * examples.targets[:, 0])


def _slack_kwh(examples: Examples) -> Doubles:
    """How far the rounding of float32 may have moved each reading."""
    return np.asarray(1e-5 * (context_of(examples)[SCALE] + np.abs(_actual_kwh(examples))))


def _last_week_mae_kwh(scored: Examples) -> float:
    """0 if it is no more than rounding."""
    mae = float(np.abs(context_of(scored)[LAST_WEEK] - _actual_kwh(scored)).mean())
    return mae if mae > _slack_kwh(scored).mean() else 0.0


def _forecast(model: DenseModel, examples: Examples) -> tuple[Doubles, Doubles, Doubles]:
    return with_band(in_kwh(outputs_of(model, examples.features), *context_of(examples)[: FLOOR + 1]))
