"""Meters in a gateway's store, and history to add to them."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from wattveil_edge.readings.forgotten import read_forgotten
from wattveil_edge.readings.intervals import held_minutes, usual_interval
from wattveil_edge.readings.meters.batches import MeterBatch
from wattveil_edge.readings.meters.energy import energy
from wattveil_edge.readings.meters.meter import Channel, Findings, Meter, ReadRequest
from wattveil_edge.readings.meters.quantities import without_failures
from wattveil_edge.readings.series import HOUR_MINUTES, Series
from wattveil_edge.readings.store.database import MAX_SERIES, ReadingStore
from wattveil_edge.readings.store.reading import GAP, Feed, Moment, Reading
from wattveil_edge.readings.tables.times import EPOCH_DAY
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_protocol.arrays import Doubles, Flags
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data

_HISTORY = Feed("energy", ("",), imported=True, interval_minutes=DAY_MINUTES)
# Releases up to 0.2.0 stored a file's hours beside its days.
_HOURLY_HISTORY = Feed("energy", ("",), imported=True, interval_minutes=HOUR_MINUTES)


def read(path: Path, request: ReadRequest) -> Iterator[Meter]:
    """The stored meters, in their order of arrival, for their days to be worked out."""
    with contextlib.closing(ReadingStore(path)) as store:
        labels = store.labels()
        for number, (name, feeds) in enumerate(store.by_id(building=False).items()):
            channels = [_channels(store, *each, request) for each in feeds if each[0] != _HOURLY_HISTORY]
            yield Meter(number, name, labels.get(name, math.nan), channels)


class StoredHours(Mapping[str, Series]):
    """The hours of a store's meters, but for the forgotten. Each is read when asked for, to spare memory."""

    def __init__(self, path: Path, request: ReadRequest, data: Data) -> None:
        self._path, self._request, self._data = path, request, data
        with contextlib.closing(ReadingStore(path)) as store:
            meters, forgotten = store.by_id(building=False), read_forgotten(path.parent)
        self._feeds = {name: feeds for name, feeds in meters.items() if name not in forgotten}

    def __getitem__(self, name: str) -> Series:
        with contextlib.closing(ReadingStore(self._path)) as store:
            channels = [_channels(store, *each, self._request) for each in self._feeds[name]]
        return energy(Meter(0, name, feeds=channels), HOUR_MINUTES, Findings(self._data, zoned=True))

    def __iter__(self) -> Iterator[str]:
        return iter(self._feeds)

    def __len__(self) -> int:
        return len(self._feeds)


def _channels(
    store: ReadingStore, feed: Feed, series: Mapping[str, int], request: ReadRequest
) -> list[Channel]:
    """One feed's values on the requested days, and on the day before."""
    channels = []
    for tariff in feed.channels or series:
        whole = _channel(store, feed, series.get(tariff))
        seen = whole.where(request.sees(whole.instants + whole.offsets, feed, days_before=1))
        # A tariff that the meter has only on other days must not make gaps of these.
        if feed.channels or seen.values.size:
            channels.append(seen)
    return channels


def _channel(store: ReadingStore, feed: Feed, series: int | None) -> Channel:
    instants, offsets, values = store.series(series)
    return Channel(feed, instants, offsets.astype(np.int64), values)


def import_days(store: ReadingStore, batches: Iterable[MeterBatch], unit: str = "kWh") -> None:
    """Adds the days and labels of a file that has a value for each day to the store, as history."""
    for batch in batches:
        # No day may depend on another, so each is judged alone.
        rows, days, _ = np.nonzero(~np.isnan(without_failures(batch.values[..., None], unit)))
        times = (days.astype(np.int64) + batch.first_day - EPOCH_DAY) * 86_400
        triples = zip(rows.tolist(), times.tolist(), batch.values[rows, days].tolist(), strict=True)
        readings = (Reading(batch.ids[row], "", Moment(time, 0), kwh) for row, time, kwh in triples)
        _add(store, _HISTORY, readings)
        store.label(zip(batch.ids, batch.labels.tolist(), strict=True))


def import_meters(store: ReadingStore, meters: Iterable[Meter], *, is_repeat: bool) -> None:
    """Adds the values and labels of any other file. It `is_repeat` if that file was imported before."""
    stored, labels = store.by_id(building=False), []
    for meter in meters:
        labels.append((meter.id, meter.label))
        channels = [channel for feed in meter.feeds for channel in feed]
        if all(np.isnan(each.values).all() for each in channels):
            continue
        feeds = dict(stored.get(meter.id, ()))
        if is_repeat and _HISTORY in feeds and channels[0].feed not in feeds:
            # Releases up to 0.2.0 stored the whole file's days, which would show through a window's gaps.
            days = energy(meter, DAY_MINUTES, Findings(Data()))
            store.remove(_HISTORY, feeds[_HISTORY][""], (60 * days.instants[~np.isnan(days.values)]).tolist())
        for channel in channels:
            _replace_values(store, meter.id, channel, feeds.get(channel.feed, {}).get(channel.tariff))
    store.label(labels)


def _replace_values(store: ReadingStore, name: str, new: Channel, series: int | None) -> None:
    """Stores a channel's values in the place of those that cover the same time. A gap replaces nothing."""
    if series:
        old = _channel(store, new.feed, series)
        is_stale = _are_superseded(old, new)
        store.remove(new.feed, series, _seconds(old.instants[is_stale]))
        new = new.where(~np.isin(new.instants, old.instants[~is_stale]))
    values = np.where(np.isnan(new.values), GAP, new.values).tolist()
    moments = map(Moment, _seconds(new.instants), new.offsets.tolist())
    _add(store, new.feed, (Reading(name, new.tariff, *each) for each in zip(moments, values, strict=True)))


def _add(store: ReadingStore, feed: Feed, readings: Iterable[Reading]) -> None:
    if store.add(feed, readings):
        raise InputError(f"{store.path} can hold {MAX_SERIES:,} series: import fewer households")


def _seconds(minutes: Doubles) -> list[int]:
    return [round(60 * each) for each in minutes.tolist()]


def _are_superseded(old: Channel, new: Channel) -> Flags:
    """The old values that lie in the time of a new value, and are not that same value."""
    at_end = new.feed.stamped_at_end
    interval = new.feed.interval_minutes or float(np.nan_to_num(usual_interval(new.instants), nan=1))
    lengths = held_minutes(new.instants, interval, at_end=at_end)
    starts = new.instants - lengths * at_end
    # A value that is stamped at its end belongs to the time just before.
    within = old.instants - 0.5 * at_end
    at = np.maximum(np.searchsorted(starts, within, "right") - 1, 0)
    is_covered = (starts[at] <= within) & (within < starts[at] + lengths[at]) & ~np.isnan(new.values[at])
    is_same = (old.instants == new.instants[at]) & (old.offsets == new.offsets[at])
    return np.asarray(is_covered & ~(is_same & (old.values == new.values[at])))
