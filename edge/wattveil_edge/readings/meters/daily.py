"""One meter's readings, at any times, to its energy in each day or hour. No other meter has a say.

Each reading becomes a stretch of time with an energy. A stretch that crosses midnight is shared out by time.
Times are in minutes since 1970.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from wattveil_edge.readings.tables.intervals import LATE, held_minutes, totals_between, usual_interval
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_protocol.arrays import Doubles, Flags, Integers

HOUR_MINUTES = 60
Kind = Literal["energy", "power", "register"]
_MIN_DAILY_MINUTES = 18 * 60
# A register's step is a swapped meter if it is this large, and this many times as fast as usual.
_MIN_SWAP_KWH, _SWAP_RATIO = 100.0, 25.0
# A step across a rollover may be this many times as fast. Any more, and the register was reset.
_ROLLOVER_RATIO = 5.0
# A register that stood still moves on by at most this many times a large step. Any more, and readings were
# lost.
_HELD_RATIO = 3.0
_STEP_DECIMALS = 7


@dataclass(frozen=True, eq=False)
class Readings:
    """One meter's readings.

    In time order, each instant once, in kWh or kW. The clock is `offsets` ahead of the `instants`.
    """

    instants: Doubles
    offsets: Integers
    values: Doubles

    def where(self, chosen: Flags) -> "Readings":
        return Readings(self.instants[chosen], self.offsets[chosen], self.values[chosen])

    def clock_changes(self) -> "Readings":
        """The first reading, and each whose offset differs from the one before."""
        return self.where(np.diff(self.offsets, prepend=DAY_MINUTES) != 0)


@dataclass(frozen=True)
class Rules:
    """How a meter's readings are turned into energy by the day or, if `hourly`, by the hour."""

    kind: Kind
    stamped_at_end: bool
    interval_minutes: float | None
    least_coverage: float
    hourly: bool = False


@dataclass(frozen=True, eq=False)
class Days:
    """One meter's energy on each day.

    From the day `first` after 1970 on, with NaN for a gap. `read_kwh` is the total before any scaling.
    Under hourly rules each value is an hour's, and `first` counts the whole hours since 1970 in UTC.
    """

    first: int
    kwh: Doubles
    read_kwh: float = 0.0
    scaled_days: int = 0
    partial_days: int = 0
    rollovers: int = 0
    restarts: int = 0

    def counts(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("first", "kwh")}

    def over(self, first: int, count: int) -> Doubles:
        places = np.arange(count) + first - self.first
        inside = (places >= 0) & (places < self.kwh.size)
        return np.where(inside, np.append(self.kwh, np.nan)[np.where(inside, places, -1)], np.nan)


NO_DAYS = Days(0, np.zeros(0))


def daily_kwh(readings: Readings, rules: Rules) -> Days:
    """A meter's energy on each day, from its readings. A reading that is NaN still shows the interval."""
    instants, known = readings.instants, ~np.isnan(readings.values)
    interval = rules.interval_minutes or usual_interval(instants)
    if not known.any() or math.isnan(interval):
        return NO_DAYS
    if rules.hourly and interval > LATE * HOUR_MINUTES:
        return NO_DAYS
    if not rules.hourly and rules.kind != "register":  # A day is the energy imported: no export offsets it.
        readings = replace(readings, values=np.maximum(readings.values, 0))
    if rules.kind == "register":
        return _from_register(_steadied(readings.where(known)), min(interval, DAY_MINUTES), rules)
    if interval >= _MIN_DAILY_MINUTES:
        return _from_daily(readings.where(known), rules)
    longest, at_end = 0 if rules.interval_minutes else DAY_MINUTES, rules.stamped_at_end
    longest = min(longest, HOUR_MINUTES) if rules.hourly else longest
    energies = readings.values if rules.kind == "energy" else None
    lengths = held_minutes(
        instants, interval, at_end=at_end, slack=rules.kind == "power", longest=longest, energies=energies
    )
    starts = instants - lengths * at_end
    kwh = readings.values * (lengths / 60 if rules.kind == "power" else 1)
    return _shared_out(readings, starts[known], (starts + lengths)[known], kwh[known], rules)


def _steadied(readings: Readings) -> Readings:
    """Without the register's false readings: zeros or a short dip that it comes back from, or a spike."""
    if (is_zero := readings.values == 0).any() and not is_zero.all():
        shown, after = readings.values[~is_zero], np.cumsum(~is_zero)
        comes_back = np.concatenate([[False], shown[1:] >= shown[:-1], [False]])
        readings = readings.where(~(is_zero & comes_back[after]))
    for sign, reach in ((1, 2), (-1, 1)):
        values = np.pad(readings.values, 2, constant_values=np.nan)
        own, false = values[2:-2], np.zeros(readings.values.size, np.bool_)
        for back, ahead in itertools.product(range(1, reach + 1), repeat=2):
            before, after = np.roll(values, back)[2:-2], np.roll(values, -ahead)[2:-2]
            false |= (before <= after) & (own < before if sign > 0 else own > after)
        readings = readings.where(~false)
    return readings


def _from_daily(readings: Readings, rules: Rules) -> Days:
    """A reading belongs to the day in which most of its 24 hours lie."""
    middles = readings.instants + readings.offsets + DAY_MINUTES / 2 * (-1 if rules.stamped_at_end else 1)
    days = (middles // DAY_MINUTES).astype(np.int64)
    places = (days - days.min()).astype(np.intp)  # On 32-bit ARM, bincount refuses int64.
    counts, totals = (np.bincount(places, each) for each in (None, readings.values))
    kwh = np.where(counts == 1, totals * (24 if rules.kind == "power" else 1), np.nan)
    return Days(int(days.min()), kwh, float(np.nansum(kwh)), partial_days=int((counts > 1).sum()))


def _from_register(readings: Readings, interval: float, rules: Rules) -> Days:
    before, after = readings.values[:-1], readings.values[1:]
    # The last bits of a difference follow the register's level, which is the use of all earlier days.
    kwh, steps = (after - before).round(_STEP_DECIMALS), np.diff(readings.instants)
    rates = np.sort((kwh / steps)[kwh > 0])
    usual_kwh = steps * (rates[(rates.size - 1) * 9 // 10] if rates.size else 0.0)
    wrapped_kwh = (kwh + 10.0 ** np.floor(np.log10(np.maximum(before, 1)) + 1)).round(_STEP_DECIMALS)
    rolled = (kwh < 0) & (after >= 0) & (wrapped_kwh <= _ROLLOVER_RATIO * usual_kwh) & (2 * after < before)
    restarted = ((kwh < 0) & ~rolled) | (kwh > np.maximum(_MIN_SWAP_KWH, _SWAP_RATIO * usual_kwh))
    # Within one day, the register gives the energy of a gap exactly.
    local = readings.instants + readings.offsets
    in_one_day = local[1:] <= (local[:-1] // DAY_MINUTES + 1) * DAY_MINUTES
    known = ~restarted & (in_one_day | (steps <= max(LATE * interval, 120)))
    if rules.hourly:
        known &= steps <= LATE * HOUR_MINUTES
    held = ~restarted & _held_steps(kwh, steps, interval)
    starts, stops, kwh = readings.instants[:-1], readings.instants[1:], np.where(rolled, wrapped_kwh, kwh)
    if held.any():  # Each becomes two stretches: one with no energy, and a last interval with all of it.
        at = np.flatnonzero(held)
        ends = stops[at] - interval
        starts, stops = np.insert(starts, at + 1, ends), np.insert(stops, at, ends)
        kwh, known = np.insert(kwh, at, 0.0), np.insert(known | held, at, True)
    days = _shared_out(readings, starts[known], stops[known], kwh[known], rules)
    return replace(days, rollovers=int(rolled.sum()), restarts=int(restarted.sum()))


def _held_steps(kwh: Doubles, steps: Doubles, interval: float) -> Flags:
    """The long steps over which a register stood still, if its file logs only changes.

    Such a file has no unchanged value, and has long steps on many days, with the energy of a short one.
    """
    is_long, days = steps > max(LATE * interval, 2 * HOUR_MINUTES), steps.sum() / DAY_MINUTES
    usual = np.sort(kwh[~is_long])
    if (
        is_long.sum() < max(days / 3, 2)
        or usual.size < is_long.sum()
        or (kwh == 0).sum() > 2 + kwh.size / 100
    ):
        return np.zeros_like(is_long)
    is_small = kwh <= _HELD_RATIO * usual[(usual.size - 1) * 9 // 10]
    is_typical = np.median(kwh[is_long]) <= usual[(usual.size - 1) * 9 // 10]
    return np.asarray(is_long & is_small & is_typical)


def _bounds(readings: Readings, starts: Doubles, stops: Doubles, hourly: bool) -> tuple[int, Doubles]:
    """The number of the first day or hour, and the instants at which each begins and the last one ends."""
    if hourly:
        phase = -int(readings.offsets[0]) % HOUR_MINUTES  # Some zones are half an hour off UTC's hours.
        first = int((starts[0] - phase) // HOUR_MINUTES)
        return first, phase + HOUR_MINUTES * np.arange(
            first, math.ceil((stops[-1] - phase) / HOUR_MINUTES) + 1.0
        )
    first = int((starts[0] + readings.offsets[0]) // DAY_MINUTES)
    midnights = DAY_MINUTES * np.arange(
        first, math.ceil((stops[-1] + readings.offsets[-1]) / DAY_MINUTES) + 1.0
    )
    local = np.maximum.accumulate(readings.instants + readings.offsets)
    midnights -= readings.offsets[np.maximum(np.searchsorted(local, midnights, side="right") - 1, 0)]
    return first, midnights


def _shared_out(readings: Readings, starts: Doubles, stops: Doubles, kwh: Doubles, rules: Rules) -> Days:
    if not starts.size:
        return NO_DAYS
    first, bounds = _bounds(readings, starts, stops, rules.hourly)
    by_day = functools.partial(totals_between, bounds, starts, stops)
    coverage = (by_day(stops - starts) / np.maximum(bounds[1:] - bounds[:-1], 1)).round(9)
    enough = coverage >= rules.least_coverage
    daily = np.where(enough, by_day(kwh) / np.maximum(coverage, 1e-9), np.nan)
    scaled, partial = enough & (coverage < 1), ~enough & (coverage > 0)
    return Days(first, daily, float(kwh.sum()), int(scaled.sum()), int(partial.sum()))


def summed(channels: Sequence[Days]) -> Days:
    """The sum of a meter's tariffs. A day that one of them lacks is a gap."""
    if len(channels) == 1:
        return channels[0]
    filled = [each for each in channels if each.kwh.size] or [NO_DAYS]
    first = min(each.first for each in filled)
    count = max(each.first + each.kwh.size for each in filled) - first
    kwh = np.sum([each.over(first, count) for each in channels], axis=0)
    return Days(first, kwh, *map(sum, zip(*(each.counts().values() for each in channels), strict=True)))
