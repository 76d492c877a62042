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
from wattveil_edge.readings.meters.reader import Batch
from wattveil_edge.readings.store.database import MAX_SERIES, ReadingStore
from wattveil_edge.readings.store.reading import Feed, Moment, Reading
from wattveil_edge.readings.tables.times import EPOCH_DAY
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_protocol.errors import InputError

_HISTORY = Feed("energy", ("",), imported=True, interval_minutes=DAY_MINUTES)
HOURLY_HISTORY = Feed("energy", ("",), imported=True, interval_minutes=HOUR_MINUTES)


def stored_households(path: Path, first_day: date, last_day: date) -> Iterator[tuple[str, float, Days]]:
    """Each stored household's id, label and days.

    Only these days' readings are seen, and the day's before.
    """
    start = (first_day.toordinal() - EPOCH_DAY - 1) * DAY_MINUTES
    end = (last_day.toordinal() - EPOCH_DAY + 1) * DAY_MINUTES
    with contextlib.closing(ReadingStore(path)) as store:
        labels = store.labels()
        for name, feeds in store.by_id(building=False).items():
            daily = [(feed, series) for feed, series in feeds if feed != HOURLY_HISTORY]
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
        for channel in feed.channels:
            readings = _readings(store, feed, series.get(channel), start, end)
            channels.append(daily_kwh(readings, rules))
            clocks += [readings.clock_changes()] if channels[-1].kwh.size else []
        days = _laid_over(days, summed(channels))
    return days, clocks


def import_history(store: ReadingStore, batches: Iterable[Batch]) -> None:
    """Adds households' days and labels to the store, as history."""
    for batch in batches:
        rows, days = np.nonzero(~np.isnan(batch.values))
        times = (days.astype(np.int64) + batch.first_day - EPOCH_DAY) * 86_400
        triples = zip(rows.tolist(), times.tolist(), batch.values[rows, days].tolist(), strict=True)
        if store.add(
            _HISTORY, (Reading(batch.ids[row], "", Moment(time, 0), kwh) for row, time, kwh in triples)
        ):
            raise InputError(f"{store.path} can hold {MAX_SERIES:,} series: import fewer households")
        store.label(
            (name, label)
            for name, label in zip(batch.ids, batch.labels.tolist(), strict=True)
            if not math.isnan(label)
        )


def _readings(store: ReadingStore, feed: Feed, series: int | None, start: float, end: int) -> Readings:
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
