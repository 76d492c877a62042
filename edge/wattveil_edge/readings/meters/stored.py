"""Meters in a gateway's store: their days, and history to add to them."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import cast

import numpy as np

from wattveil_edge.readings.meters.daily import (
    HOUR_MINUTES,
    NO_DAYS,
    Days,
    Kind,
    Readings,
    Rules,
    daily_kwh,
    summed,
)
from wattveil_edge.readings.meters.quantities import without_failures
from wattveil_edge.readings.meters.reader import Batch
from wattveil_edge.readings.store.database import MAX_SERIES, ReadingStore
from wattveil_edge.readings.store.reading import GAP, Feed, Moment, Reading
from wattveil_edge.readings.tables.intervals import held_minutes, usual_interval
from wattveil_edge.readings.tables.times import EPOCH_DAY
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_protocol.arrays import Doubles, Flags
from wattveil_protocol.errors import InputError

_HISTORY = Feed("energy", ("",), imported=True, interval_minutes=DAY_MINUTES)
# Releases up to 0.2.0 stored a file's hours beside its days.
_HOURLY_HISTORY = Feed("energy", ("",), imported=True, interval_minutes=HOUR_MINUTES)


def stored_households(path: Path, first_day: date, last_day: date) -> Iterator[tuple[str, float, Days]]:
    """Each stored household's id, label and days.

    Only these days' readings are seen, and the day's before.
    """
    start = (first_day.toordinal() - EPOCH_DAY - 1) * DAY_MINUTES
    end = (last_day.toordinal() - EPOCH_DAY + 1) * DAY_MINUTES
    with contextlib.closing(ReadingStore(path)) as store:
        labels = store.labels()
        for name, feeds in store.by_id(building=False).items():
            daily = [(feed, series) for feed, series in feeds if feed != _HOURLY_HISTORY]
            yield (
                name,
                labels.get(name, math.nan),
                stored_energy(store, daily, end, hourly=False, start=start)[0],
            )


def stored_energy(
    store: ReadingStore,
    feeds: Iterable[tuple[Feed, Mapping[str, int]]],
    end: int,
    *,
    hourly: bool,
    start: float = -math.inf,
) -> tuple[Days, list[Readings]]:
    """One meter's days or hours up to the local minute `end`, and the changes of its clock in each series."""
    days, clocks = NO_DAYS, []
    for feed, series in feeds:
        rules = Rules(
            cast(Kind, feed.values), feed.stamped_at_end, feed.interval_minutes, feed.least_coverage, hourly
        )
        channels = []
        for channel in feed.channels or series:
            readings = _readings(store, feed, series.get(channel), start, end)
            if not (feed.channels or readings.values.size):
                continue  # A tariff that the meter has only on other days must not make gaps of these.
            channels.append(daily_kwh(readings, rules))
            clocks += [readings.clock_changes()] if channels[-1].kwh.size else []
        days = _laid_over(days, summed(channels or [NO_DAYS]))
    return days, clocks


def import_history(store: ReadingStore, batches: Iterable[Batch], unit: str = "kWh") -> None:
    """Adds the days and labels of a file that has a value for each day to the store, as history."""
    for batch in batches:
        # No day may depend on another, so each is judged alone.
        rows, days, _ = np.nonzero(~np.isnan(without_failures(batch.values[..., None], unit)))
        times = (days.astype(np.int64) + batch.first_day - EPOCH_DAY) * 86_400
        triples = zip(rows.tolist(), times.tolist(), batch.values[rows, days].tolist(), strict=True)
        _add(
            store, _HISTORY, (Reading(batch.ids[row], "", Moment(time, 0), kwh) for row, time, kwh in triples)
        )
        store.label(zip(batch.ids, batch.labels.tolist(), strict=True))


class HistoryImport:
    """One import of any other file, a meter at a time. It `is_repeat` if that file was imported before."""

    def __init__(self, store: ReadingStore, *, is_repeat: bool) -> None:
        self._store, self._is_repeat, self._stored = store, is_repeat, store.by_id(building=False)

    def add(self, name: str, rules: Rules, tariffs: Mapping[int, Readings]) -> None:
        """Stores a meter's readings in place of those that cover the same time. A gap replaces nothing."""
        if all(np.isnan(each.values).all() for each in tariffs.values()):
            return
        interval = int(rules.interval_minutes or 0) or None
        feed = Feed(rules.kind, (), True, rules.stamped_at_end, interval, rules.least_coverage)
        stored = dict(self._stored.get(name, ()))
        if self._is_repeat and _HISTORY in stored and feed not in stored:
            # Releases up to 0.2.0 stored the whole file's days, which would show through a window's gaps.
            days = summed([daily_kwh(each, rules) for each in tariffs.values()])
            numbers = days.first + np.flatnonzero(~np.isnan(days.kwh)).astype(np.int64)
            self._store.remove(_HISTORY, stored[_HISTORY][""], (86_400 * numbers).tolist())
        for tariff, new in tariffs.items():
            channel = str(tariff)
            if series := stored.get(feed, {}).get(channel):
                old = _readings(self._store, feed, series, -math.inf, math.inf)
                is_stale = _are_superseded(old, new, rules)
                self._store.remove(feed, series, _seconds(old.instants[is_stale]))
                new = new.where(~np.isin(new.instants, old.instants[~is_stale]))
            values = np.where(np.isnan(new.values), GAP, new.values).tolist()
            moments = map(Moment, _seconds(new.instants), new.offsets.tolist())
            _add(
                self._store,
                feed,
                (Reading(name, channel, *each) for each in zip(moments, values, strict=True)),
            )


def _add(store: ReadingStore, feed: Feed, readings: Iterable[Reading]) -> None:
    if store.add(feed, readings):
        raise InputError(f"{store.path} can hold {MAX_SERIES:,} series: import fewer households")


def _seconds(minutes: Doubles) -> list[int]:
    return [round(60 * each) for each in minutes.tolist()]


def _are_superseded(old: Readings, new: Readings, rules: Rules) -> Flags:
    """The old readings that lie in the time of a new value, and are not that same reading."""
    interval = rules.interval_minutes or float(np.nan_to_num(usual_interval(new.instants), nan=1))
    lengths = held_minutes(new.instants, interval, at_end=rules.stamped_at_end)
    starts = new.instants - lengths * rules.stamped_at_end
    # A reading that is stamped at its end belongs to the time just before.
    within = old.instants - 0.5 * rules.stamped_at_end
    at = np.maximum(np.searchsorted(starts, within, "right") - 1, 0)
    is_covered = (starts[at] <= within) & (within < starts[at] + lengths[at]) & ~np.isnan(new.values[at])
    is_same = (old.instants == new.instants[at]) & (old.offsets == new.offsets[at])
    return np.asarray(is_covered & ~(is_same & (old.values == new.values[at])))


def _readings(store: ReadingStore, feed: Feed, series: int | None, start: float, end: float) -> Readings:
    instants, offsets, values = store.series(series)
    local = instants + offsets - (feed.values == "register" or feed.stamped_at_end)
    seen = (start <= local) & (local < end)
    return Readings(instants[seen], offsets[seen].astype(np.int64), values[seen])


def _laid_over(under: Days, over: Days) -> Days:
    if not (under.kwh.size and over.kwh.size):
        return over if over.kwh.size else under
    both = summed([under, over])
    below, above = (each.over(both.first, both.kwh.size) for each in (under, over))
    kwh = np.where(np.isnan(above), below, above)
    return replace(both, kwh=kwh, read_kwh=float(np.nansum(kwh)))
