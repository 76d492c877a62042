"""Each meter's energy hour by hour, from a file, a folder or a gateway's store."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np

from wattveil_edge.readings.forgotten import read_forgotten
from wattveil_edge.readings.meters.daily import HOUR_MINUTES, Days, Readings
from wattveil_edge.readings.meters.gathering import SortedHouseholds
from wattveil_edge.readings.meters.households import Meters
from wattveil_edge.readings.meters.quantities import check_level
from wattveil_edge.readings.meters.stored import stored_energy
from wattveil_edge.readings.store.database import ReadingStore
from wattveil_edge.readings.tables.sheet import is_store
from wattveil_edge.readings.tables.times import EPOCH_DAY, format_times
from wattveil_edge.readings.tables.tolerance import Tolerance
from wattveil_edge.readings.tables.zones import DAY_MINUTES, Zone
from wattveil_protocol.arrays import Doubles, Integers
from wattveil_protocol.model import Schema
from wattveil_protocol.settings.data import Data


@dataclass(frozen=True, eq=False)
class Hours:
    """One meter's energy in each hour from its first whole hour to its last, with NaN for a gap.

    `start` is in minutes since 1970, and the local clock is `offsets` ahead. Unless the readings are
    `zoned`, their clock is all that is known, and the offsets are 0.
    """

    start: int
    kwh: Doubles
    offsets: Integers
    zoned: bool = False

    @property
    def instants(self) -> Integers:
        return self.start + HOUR_MINUTES * np.arange(self.kwh.size, dtype=np.int64)

    @property
    def local(self) -> Integers:
        return self.instants + self.offsets

    def stamps(self, places: Integers) -> list[str]:
        """The starts of these hours, as ISO 8601 text."""
        return format_times(self.local[places], self.offsets[places] if self.zoned else None)

    def extended(self, count: int, time_zone: str) -> "Hours":
        """With this many more hours, all gaps. Only a time zone can tell of a clock change among them."""
        coming = self.start + HOUR_MINUTES * (self.kwh.size + np.arange(count, dtype=np.int64))
        offsets = Zone(time_zone).offsets_at(coming) if time_zone else np.full(count, self.offsets[-1])
        kwh = np.append(self.kwh, np.full(count, np.nan))
        return Hours(self.start, kwh, np.append(self.offsets, offsets), self.zoned)


NO_HOURS = Hours(0, np.zeros(0), np.zeros(0, np.int64))


class _StoredHours(Mapping[str, Hours]):
    """A store's meters, but for the forgotten. Each is read only when it is asked for, to spare memory."""

    def __init__(self, path: Path, time_zone: str, last_day: date) -> None:
        self._path, self._time_zone = path, time_zone
        self._end = (last_day.toordinal() - EPOCH_DAY + 1) * DAY_MINUTES
        with contextlib.closing(ReadingStore(path)) as store:
            meters, forgotten = store.by_id(building=False), read_forgotten(path.parent)
        self._feeds = {name: feeds for name, feeds in meters.items() if name not in forgotten}

    def __getitem__(self, name: str) -> Hours:
        with contextlib.closing(ReadingStore(self._path)) as store:
            energy, clocks = stored_energy(store, self._feeds[name], self._end, hourly=True)
        return _hours(energy, clocks, self._time_zone, zoned=True)

    def __iter__(self) -> Iterator[str]:
        return iter(self._feeds)

    def __len__(self) -> int:
        return len(self._feeds)


def read_hours(
    path: Path, data: Data, last_day: date | None = None, tolerance: Tolerance | None = None
) -> Mapping[str, Hours]:
    """Each meter's hours up to `last_day`, by its id. A meter that is read less than hourly has none."""
    if is_store(path):
        return _StoredHours(path, data.time_zone, last_day or date.max)
    layouts = Meters(path, data, Schema("readings"), tolerance).layouts
    data = (tolerance and tolerance.pinned) or data
    found = SortedHouseholds(path, layouts, data, last_day, tolerance, labelled=False, hourly=True)
    if data.unit == "auto":
        layout, hours = next(iter(layouts.values())), (each.kwh for each in found.days[:200])
        check_level(hours, path, layout.unit, is_stated=layout.is_unit_stated, values_a_day=24)
    return {
        name: _hours(found.days[at], [found.clocks[at]], data.time_zone, zoned=found.zoned)
        if at in found.clocks
        else NO_HOURS
        for name, at in found.ids.items()
        if not (tolerance and name in tolerance.forgotten)
    }


def _hours(energy: Days, clocks: Sequence[Readings], time_zone: str, *, zoned: bool) -> Hours:
    if not (known := np.flatnonzero(~np.isnan(energy.kwh))).size:
        return NO_HOURS
    changes = np.concatenate([each.instants for each in clocks])
    order = np.argsort(changes, kind="stable")
    offsets = np.concatenate([each.offsets for each in clocks])[order]
    numbers = energy.first + np.arange(known[0], known[-1] + 1, dtype=np.int64)
    instants = HOUR_MINUTES * numbers + -int(offsets[0]) % HOUR_MINUTES
    if time_zone:
        offsets = Zone(time_zone).offsets_at(instants)
    else:
        offsets = offsets[np.maximum(np.searchsorted(changes[order], instants, "right") - 1, 0)]
    # Hours are differences of a running total, whose rounding would make a flat series uneven.
    return Hours(int(instants[0]), energy.kwh[known[0] : known[-1] + 1].round(7), offsets, zoned)
