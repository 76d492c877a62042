"""Files whose readings must be sorted first: long ones, those finer than daily, registers, and folders."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from wattveil_edge.readings.meters.channels import MAX_TARIFFS
from wattveil_edge.readings.meters.daily import NO_DAYS, Kind, Readings, Rules, daily_kwh, summed
from wattveil_edge.readings.meters.extraction import Extraction, Households
from wattveil_edge.readings.meters.layout import Layout
from wattveil_edge.readings.meters.quantities import refuse_register, without_failures
from wattveil_edge.readings.meters.spool import FAULT, Records, Spool
from wattveil_edge.readings.tables.dates import DateOrder
from wattveil_edge.readings.tables.intervals import RegisterWatch, usual_interval
from wattveil_edge.readings.tables.records import MAX_COLUMNS
from wattveil_edge.readings.tables.times import EPOCH, format_times
from wattveil_edge.readings.tables.tolerance import Tolerance, report
from wattveil_edge.readings.tables.vocabulary import is_heading
from wattveil_edge.readings.tables.zones import DAY_MINUTES, Zone
from wattveil_protocol.arrays import Doubles, Flags, Integers
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data

# A reading's key is its minute, then its channel, then its second.
_SECONDS, _PARTS = 2**6, 2**14


class SortedHouseholds:
    """The households of files whose readings had to be sorted first.

    Each household's `days` and label, in the order of first mention.

    `ids` gives each one's number by its id. Readings after `last_day`
    are unseen, and so are those before `first_day`, but for a register's on the day before.
    With a `tolerance`, a household with a fault among the others has no days. If `hourly`, the `days` hold
    hours, and `clocks` has the readings at which each household's UTC offset changes.
    If there is a `keep`, it is given each household's id and readings, by tariff if they are a register's.
    """

    def __init__(
        self,
        path: Path,
        layouts: dict[str, Layout],
        data: Data,
        last_day: date | None,
        tolerance: Tolerance | None,
        *,
        labelled: bool,
        hourly: bool = False,
        first_day: date = date.min,
        keep: Callable[[str, Rules, dict[int, Readings]], None] | None = None,
    ) -> None:
        self.clocks: dict[int, Readings] = {}
        self._hourly, self._keep = hourly, keep
        self._households = households = Households(tolerance)
        self.ids, self.labels = households.ids, households.labels
        self.counts: Counter[str] = Counter()
        self._tolerance, self._faulty = tolerance, households.faulty
        self._is_pinned, self._is_folder = bool(tolerance and tolerance.pinned), path.is_dir()
        self._path, self._data, self._labelled, self._layouts = path, data, labelled, list(layouts.values())
        self._zone = Zone(data.time_zone) if data.time_zone else None
        self._end = ((last_day or date.max) - EPOCH.date()).days * DAY_MINUTES + DAY_MINUTES
        self._start = (first_day - EPOCH.date()).days * DAY_MINUTES
        self._watch, self.intervals = RegisterWatch(), Counter[float]()
        if len(kinds := {f"{each.kind} stamped at the {each.pinned.stamp}" for each in self._layouts}) > 1:
            raise InputError(f"{path} mixes {' and '.join(sorted(kinds))}: keep one kind in a folder")
        with Spool() as spool:
            files = list(self._extracted(layouts, spool))
            self._settle(files, self._layouts[0].kind)
            self.days = [NO_DAYS] * len(self.ids)
            for records in spool.buckets():
                self._sum_up(records)
        if not self._is_pinned:
            self._check()

    def _extracted(self, layouts: dict[str, Layout], spool: Spool) -> Iterator[Extraction]:
        dates = 0
        for name, layout in layouts.items():
            file = Extraction(layout, name, dates, self._households, labelled=self._labelled)
            try:
                for records in file.records():
                    spool.add(records)
            except InputError as fault:  # In a folder, the file may be one household's.
                report(fault, self._tolerance if self._is_folder else None, name)
            self.counts.update(file.counts)
            dates += len(file.stamps.zoned_days)
            yield file

    def _settle(self, files: Sequence[Extraction], kind: Kind) -> None:
        data, stamps = self._data, [each.stamps for each in files]
        # A month's file may show which of day and month comes first for all of them.
        shown = [
            layout.pinned.date_order
            if self._is_pinned or layout.pinned.date_order != "auto"
            else each.date_order()
            for layout, each in zip(self._layouts, stamps, strict=True)
        ]
        orders = set(shown) - {"auto"}
        self.date_order: DateOrder = orders.pop() if len(orders) == 1 else "auto"
        starts = [
            each.day_starts(self.date_order if own == "auto" else own)
            for each, own in zip(stamps, shown, strict=True)
        ]
        self._starts, firsts = np.concatenate(starts), np.cumsum([0, *map(len, starts)])
        self._zoned = np.array([zoned for each in stamps for zoned in each.zoned_days], np.bool_)
        self._bad_days = {
            first + number: fault
            for first, each in zip(firsts.tolist(), stamps, strict=False)
            for number, fault in each.bad_days.items()
        }
        if not self._tolerance:
            _check_span(self._starts, str(self._path))
        daily = all(map(self._is_daily, self._layouts, (each.clocks for each in files)))
        interval = DAY_MINUTES * daily if data.interval_minutes is None else data.interval_minutes
        # One stamp is read as a day's, but says nothing of the rows to come.
        is_guess = data.interval_minutes is None and np.unique(self._starts).size < 2
        self.pinned_interval = 0 if is_guess else interval
        self._rules = Rules(
            kind, self._layouts[0].pinned.stamp == "end", interval, data.least_coverage, self._hourly
        )
        self.zoned = bool(self._zone or self._zoned.any())

    def _is_daily(self, layout: Layout, clocks: Counter[int]) -> bool:
        """Whether a file has one time of day. In a survey of a long file, one odd stamp is outvoted."""
        usual = max(clocks.values(), default=0)
        outvoted = bool(self._tolerance and layout.time_columns) and usual > 2
        return clocks.total() - usual <= outvoted and not any(layout.clocks)

    def _sum_up(self, records: Records) -> None:
        records = self._dated(records)
        timed = self._timed(records)
        # Nothing below sees a reading of another day, so none can change how these days are read.
        if not (is_seen := self._are_seen(timed[0] + timed[1])).all():
            records = records[is_seen]
            timed = self._timed(records)
        if not records.size:
            return
        instants, offsets, later, values, seconds = timed
        households, channels = records["household"].astype(np.int64), self._numbered_channels(records)
        if self._tolerance:
            self._faulty.update(households[values == FAULT].tolist())
            self._check_dates(households, records["stamp"])
        # A register's tariffs are series of their own. Other channels of one minute add up.
        is_register = self._rules.kind == "register"
        series = households * 256 + channels * is_register
        keys = instants * _PARTS + channels * (_SECONDS * (not is_register)) + seconds
        order = _ordered(series, keys)
        found: dict[int, dict[int, Readings]] = {}
        for rows in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
            household, own_keys, own_offsets = int(series[rows[0]] // 256), keys[rows], offsets[rows]
            if household in self._faulty:
                continue
            if (doubled := later[rows] < own_offsets).any():
                again = _second_passes(own_keys, doubled)
                own_keys = own_keys + again * (own_offsets - later[rows]) * _PARTS
                own_offsets = np.where(again, later[rows], own_offsets)
            try:
                distinct = self._distinct(household, own_keys, own_offsets, values[rows])
            except InputError as fault:
                self._households.leave_out(household, fault)
            else:
                tariff = int(records["channel"][rows[0]]) if is_register else 0
                found.setdefault(household, {})[tariff] = distinct
                if self._hourly:
                    self.clocks[household] = distinct.clock_changes()
        for household in sorted(found.keys() - self._faulty):
            tariffs = found[household]
            if self._keep:
                self._keep(self._households.name(household), self._rules, tariffs)
            else:
                self.days[household] = summed([daily_kwh(each, self._rules) for each in tariffs.values()])

    def _dated(self, records: Records) -> Records:
        """Without those whose date cannot be read. They belong to no day, so in a study they spoil none."""
        if not self._bad_days:
            return records
        is_bad = np.isin(records["stamp"], list(self._bad_days))
        for household, stamp in dict(records[["household", "stamp"]][is_bad][::-1].tolist()).items():
            self._households.report(household, self._bad_days[stamp])
            if not self._is_pinned:
                self._faulty.add(household)
        return records[~is_bad]

    def _are_seen(self, local: Integers) -> Flags:
        """A reading that closes its interval at midnight belongs to the day before."""
        is_register = self._rules.kind == "register"
        within = local - (is_register or self._rules.stamped_at_end)
        return np.asarray((self._start - DAY_MINUTES * is_register <= within) & (within < self._end))

    def _numbered_channels(self, records: Records) -> Integers:
        """Each record's channel as a number below 256. No other household changes the order of one's own."""
        tariffs, columns = np.divmod(records["channel"].astype(np.int64), MAX_TARIFFS)
        if (distinct := np.unique(tariffs)).size <= MAX_TARIFFS:
            return np.asarray(np.searchsorted(distinct, tariffs) * MAX_TARIFFS + columns, np.int64)
        pairs, places = np.unique(records["household"].astype(np.int64) << 32 | tariffs, return_inverse=True)
        owners = pairs >> 32
        numbers = np.arange(pairs.size) - np.searchsorted(owners, owners)
        for household in owners[numbers == MAX_TARIFFS].tolist():
            fault = f"has over {MAX_TARIFFS} tariffs. List that column in data.ignore_columns"
            self._households.leave_out(household, InputError(f"{self._where(household)} {fault}"))
        return np.asarray(numbers[places] % MAX_TARIFFS * MAX_TARIFFS + columns, np.int64)

    def _timed(self, records: Records) -> tuple[Integers, Integers, Integers, Doubles, Integers]:
        """The records' instants, their UTC offsets in the first and second pass of autumn, values and
        seconds.
        """
        dates = records["stamp"].astype(np.intp)
        midnights, clocks = self._starts[dates], records["clock"].astype(np.int64)
        values, seconds = np.ascontiguousarray(records["value"]), records["second"].astype(np.int64)
        offsets, local = records["offset"].astype(np.int64), midnights + clocks
        is_numbered = self._layouts[0].pinned.times.startswith("1-")
        if self._zone is None:
            if is_numbered:  # With no zone to say so, an hour past the day's last is part of that last.
                is_extra = clocks >= DAY_MINUTES
                local, seconds = local - 60 * is_extra, seconds + is_extra
                values[is_extra & (values == 0)] = np.nan
            return local - offsets, offsets, offsets, values, seconds
        zone, zoned = self._zone, self._zoned[dates]
        if is_numbered:  # Periods count the time since midnight, whatever the clocks do.
            instants = local - zone.offsets_of_local(midnights)[0]
            is_spare = instants >= midnights + DAY_MINUTES - zone.offsets_of_local(midnights + DAY_MINUTES)[0]
            values[is_spare & (values == 0)] = np.nan
            return instants, (offsets := zone.offsets_at(instants)), offsets, values, seconds
        # A stamp at the end of an interval has the offset that held during it.
        within = local - self._rules.stamped_at_end
        first, second = zone.offsets_of_local(local)
        instants = np.where(zoned, local - offsets, local - first)
        offsets = zone.offsets_at(instants)
        # An export may fill the hour that spring skips with zeros.
        if (zeros := np.flatnonzero((values == 0) & ~zoned)).size:
            usual = zone.offsets_of_local(within[zeros])[0]
            values[zeros[zone.offsets_at(within[zeros] - usual) != usual]] = np.nan
        return instants, offsets, np.where(zoned, offsets, second), values, seconds

    def _check_dates(self, households: Integers, dates: Integers) -> None:
        """Checks for each household what a command checks for the whole file."""
        order = np.argsort(households, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(households[order])) + 1):
            household, own = int(households[rows[0]]), dates[rows]
            try:
                _check_span(self._starts[own], self._where(household))
                if (self._zoned[own] != self._zoned[own[0]]).any() and not self._is_folder:
                    raise InputError(
                        f"{self._where(household)}: some timestamps have a UTC offset and some have none. "
                        "Write them alike"
                    )
            except InputError as fault:
                self._households.leave_out(household, fault)

    def _where(self, household: int) -> str:
        return f"{self._path}: {self._households.name(household)[:64]!r}"

    def _distinct(self, household: int, keys: Integers, offsets: Integers, values: Doubles) -> Readings:
        """A row that is given twice counts once. A register or a power may be read several times a minute."""
        kind, missing = self._rules.kind, np.isnan(values).sum()
        # What is kept for any later window must not depend on other days, so each value is then judged alone.
        values = without_failures(values[:, None] if self._keep else values, self._layouts[0].unit).ravel()
        self.counts["missing_values"] += int(np.isnan(values).sum() - missing)
        if not (keys[1:] > keys[:-1]).all():
            rows = np.lexsort((values, keys))
            keys, offsets, values = keys[rows], offsets[rows], values[rows]
        given = np.count_nonzero(~np.isnan(values))
        if (is_again := keys[1:] == keys[:-1]).any():
            self._check_repeats(household, keys, offsets, is_again & (values[1:] > values[:-1]))
            keys, offsets, values = (each[np.append(True, ~is_again)] for each in (keys, offsets, values))
        count = np.count_nonzero(~np.isnan(values))
        self.counts.update(readings=int(count), repeated_readings=int(given - count))
        readings = _by_minute(Readings((keys // _PARTS).astype(np.float64), offsets, values), keys, kind)
        self._watch.see(readings.values)
        if readings.values.size > 3:
            self.intervals[usual_interval(readings.instants)] += 1
        return readings

    def _check_repeats(self, household: int, keys: Integers, offsets: Integers, differs: Flags) -> None:
        """Unequal rows are never averaged. A register may move on within a second, but not all the time."""
        if differs.sum() > (self._rules.kind == "register") * max(keys.size // 4, 1):
            at = np.flatnonzero(differs)[:1]
            (when,) = format_times(keys[at] // _PARTS + offsets[at], None)
            layout, remedies = self._layouts[0], ["Remove one"]
            is_autumn = not self.zoned and when[11:13] in ("00", "01", "02", "03", "23")
            is_lone = np.ptp(keys[1:][differs] // _PARTS) < 60
            unused = [name for name, why in layout.left_out.items() if why.startswith("no id")]
            others = (at for at in layout.channel_columns if at not in layout.tariff_columns)
            unknown = [at for at in others if not is_heading(layout.sheet.header[at], "unit")]
            if unknown and not (is_autumn and is_lone):
                names = ", ".join(repr(layout.sheet.header[at]) for at in unknown)
                remedies.append(f"name {names} in data.channel_column if both are imports, to be summed")
            if unused and not (is_autumn and is_lone):
                names = ", ".join(map(repr, unused[:5]))
                remedies.append(f"set data.channel_column if one of {names} gives a tariff")
                remedies.append("set data.id_column if one names the meter")
            for name in (name for name in unused if is_heading(name, "time", "hour")):
                remedies.append(f"write {name!r} like 13:30 if it gives the time of day")
            if is_autumn:
                remedies.append("set data.time_zone if the clocks went back then")
            raise InputError(
                f"{self._where(household)} has two different readings for {when}. {', or '.join(remedies)}"
            )

    def _check(self) -> None:
        if self._data.values == "auto":
            refuse_register(self._watch, self._path)
        rare = sum(count for minutes, count in self.intervals.items() if minutes > 1.5 * DAY_MINUTES)
        if 2 * rare > self.intervals.total() and self._data.interval_minutes is None:
            raise InputError(
                f"{self._path}: most readings are days apart. Export them daily or finer, correct "
                "data.date_order or, if each is one day's, set data.interval_minutes to 1440"
            )


def _check_span(day_starts: Integers, where: str) -> None:
    if day_starts.size and np.ptp(day_starts) >= MAX_COLUMNS * DAY_MINUTES:
        raise InputError(f"{where}: the dates span more than {MAX_COLUMNS:,} days. Correct the first or last")


def _ordered(series: Integers, keys: Integers) -> Integers:
    """The order by series, and then by key. Equal ones keep the file's order."""
    span = int(keys.max() - keys.min()) + 1
    if int(series.max() - series.min() + 1) * span >= 2**63:
        return np.lexsort((keys, series)).astype(np.int64)
    return np.argsort((series - series.min()) * span + (keys - keys.min()), kind="stable").astype(np.int64)


def _by_minute(parts: Readings, keys: Integers, kind: Kind) -> Readings:
    """One reading a minute: a register's first, or the sum of the channels' energies or mean powers.

    A minute with fewer parts than is usual is missing.
    """
    if (is_later := parts.instants[1:] > parts.instants[:-1]).all():
        return parts
    is_first, known = np.append(True, is_later), ~np.isnan(parts.values)
    if kind == "register":
        return replace(parts.where(is_first), values=np.fmin.reduceat(parts.values, np.flatnonzero(is_first)))
    weights = known.astype(np.float64)
    if kind == "power":
        channels = np.cumsum(np.diff(keys // _SECONDS, prepend=keys[0] // _SECONDS) > 0)
        weights /= np.maximum(np.bincount(channels, weights), 1)[channels]
    places = np.cumsum(is_first) - 1
    counts, totals = (np.bincount(places, each) for each in (weights, np.nan_to_num(parts.values) * weights))
    usual = max(np.sort(counts[counts > 0])[(counts > 0).sum() // 2 :][:1].sum(), 1)
    return replace(parts.where(is_first), values=np.where(counts > usual - 1e-6, totals, np.nan))


def _second_passes(instants: Integers, doubled: Flags) -> Flags:
    """Of the rows with one stamp in the hour that autumn repeats, the later half."""
    firsts, stops = np.searchsorted(instants, instants), np.searchsorted(instants, instants, "right")
    return np.asarray(doubled & (2 * np.arange(instants.size) >= firsts + stops))
