"""Meters in a gateway's store: their days, and history to add to them."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import cast

import numpy as np

from wattveil_edge.readings.meters.daily import NO_DAYS, Days, Kind, Readings, Rules, daily_kwh, summed
from wattveil_edge.readings.meters.reader import Batch
from wattveil_edge.readings.store.database import MAX_SERIES, Feed, ReadingStore
from wattveil_edge.readings.store.reading import Moment, Reading
from wattveil_edge.readings.tables.times import EPOCH_DAY
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_protocol.errors import InputError

_HISTORY = Feed("energy", ("",), imported=True, interval_minutes=DAY_MINUTES)


def stored_households(path: Path, last_day: date) -> Iterator[tuple[str, float, Days]]:
    """Each stored household's id, label and days. Readings after `last_day` are unseen."""
    end = (last_day.toordinal() - EPOCH_DAY + 1) * DAY_MINUTES
    with contextlib.closing(ReadingStore(path)) as store:
        labels = store.labels()
        for name, feeds in store.by_id(building=False).items():
            days = NO_DAYS
            for feed, series in feeds:
                days = _laid_over(
                    days, summed([_days(store, feed, series.get(each), end) for each in feed.channels])
                )
            yield name, labels.get(name, math.nan), days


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


def _days(store: ReadingStore, feed: Feed, series: int | None, end: int) -> Days:
    instants, offsets, values = store.series(series)
    seen = instants + offsets < end + (feed.values == "register" or feed.stamped_at_end)
    rules = Rules(cast(Kind, feed.values), feed.stamped_at_end, feed.interval_minutes, feed.least_coverage)
    return daily_kwh(Readings(instants[seen], offsets[seen].astype(np.int64), values[seen]), rules)


def _laid_over(under: Days, over: Days) -> Days:
    if not (under.kwh.size and over.kwh.size):
        return over if over.kwh.size else under
    both = summed([under, over])
    below, above = (each.over(both.first, both.kwh.size) for each in (under, over))
    kwh = np.where(np.isnan(above), below, above)
    return replace(both, kwh=kwh, read_kwh=float(np.nansum(kwh)))
