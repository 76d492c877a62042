"""Meter data wherever it lies, as batches of households: in a file, a folder, or a gateway's store."""

import itertools
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wattveil_edge.readings.forgotten import read_forgotten
from wattveil_edge.readings.meters.layout import Layout, open_layout
from wattveil_edge.readings.meters.quantities import check_level
from wattveil_edge.readings.meters.reader import Batch, batch_rows, read_batches
from wattveil_edge.readings.tables.sheet import is_store, sheets_in
from wattveil_edge.readings.tables.times import EPOCH_DAY
from wattveil_edge.readings.tables.tolerance import Tolerance, report
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import Schema
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.study import Window

if TYPE_CHECKING:
    from wattveil_edge.readings.meters.daily import Days

    # A household's id, label and days.
    _Household = tuple[str, float, Days]

_SAMPLED_HOUSEHOLDS = 200


class Meters:
    """The households at a path. With `wanted`, the data must be what that model takes.

    `counts` are filled as the batches are read. With a `tolerance`, a household with a fault has only gaps.
    """

    def __init__(
        self, path: Path, data: Data, wanted: Schema | None = None, tolerance: Tolerance | None = None
    ) -> None:
        self.path, self._tolerance, self.counts = path, tolerance, Counter[str]()
        self._data = (tolerance and tolerance.pinned) or data
        files = (
            sheets_in(path) if path.is_dir() else [] if is_store(path) else [(path.name.split(".")[0], path)]
        )
        for name in [name for name, count in Counter(name for name, _ in files).items() if count > 1]:
            report(
                InputError(f"{path} has two files named {name}: give each a name of its own"), tolerance, name
            )
            files = [each for each in files if each[0] != name]
        if path.is_dir() and not files:
            raise InputError(f"{path} must hold CSV files, each with a name of its own")
        self.layouts = _open_layouts(files, data, wanted, tolerance)
        layouts = list(self.layouts.values())
        self.schema = layouts[0].schema if layouts else Schema("readings")
        self.named = all(each.id_column is not None or each.time_columns for each in layouts)
        self.labelled = not layouts or any(each.label_column is not None for each in layouts)
        self._streamed = layouts[0] if len(files) == 1 and layouts[0].is_plain else None
        if not self._streamed and (odd := [each for each in layouts if each.schema.layout != "readings"]):
            raise InputError(f"{odd[0].sheet.path} has no dates. Several files must all hold readings")
        if len(layouts) > 1 and not self.named:
            raise InputError(f"a file in {path} has no id column to match its rows by: set data.id_column")
        if wanted and wanted.layout != self.schema.layout:
            raise InputError(f"{path} holds readings, and the model takes a feature table")
        self._agree(data)
        # How many meters have each interval, in minutes, where readings had to be sorted.
        self.intervals = Counter[float]()

    @property
    def rows_left_out(self) -> dict[str, str]:
        """Each row read so far that may be a household's and was taken for a total, and why."""
        return {
            f"line {line} of {layout.sheet.path.name}": "it is headed as a total. If it is a meter, rename it"
            for layout in self.layouts.values()
            if layout.id_column is not None and not layout.time_columns
            for line in sorted(layout.sheet.totals)
        }

    def keep_majority(self, data: Data) -> None:
        """Leaves out a folder's files that need other settings than most. Each may be one household's."""
        needs = {name: repr(replace(each.pinned, date_order="auto")) for name, each in self.layouts.items()}
        for usual, count in Counter(needs.values()).items():
            if 2 * count > len(needs):
                self.layouts = {name: each for name, each in self.layouts.items() if needs[name] == usual}
                self._agree(data)

    def _agree(self, data: Data) -> None:
        first, *others = [vars(each.pinned) for each in self.layouts.values()] or [vars(data)]
        agreed = {name: value for name, value in first.items() if all(each[name] == value for each in others)}
        self.pinned = replace(data, **agreed)
        # Settings that the files need in different ways. The order of dates is settled over all of them.
        self.unsettled = sorted(first.keys() - agreed.keys() - {"date_order"})

    def batches(
        self, window: Window | None = None, *, labelled: bool = True, last_days: int | None = None
    ) -> Iterator[Batch]:
        """Days outside the `window` are gaps, and have no bearing on the others.

        With `last_days`, so are all but that many of the window's latest days.
        """
        first, last = (window and window.first_day) or date.min, (window and window.last_day) or date.max
        start, end = first.toordinal(), last.toordinal()
        if last_days:
            end = _last_day(self.batches(window, labelled=False))
            start = max(start, end - last_days + 1)
        forgotten = forgotten_at(self.path, self._tolerance)
        batches: Iterator[Batch] = (
            _within(batch.without(forgotten) if forgotten else batch, start, end)
            for batch in self._unhidden(first, last, labelled)
        )
        if self.layouts and self._data.unit == "auto" and self.schema.layout == "readings":
            return self._checked(batches)
        return batches

    def _checked(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The level is judged once, by the first households together."""
        held, layout = _first_few(batches), next(iter(self.layouts.values()))
        days = (row for batch in held for row in batch.values)
        check_level(days, self.path, layout.unit, is_stated=layout.is_unit_stated)
        while held:
            yield held.pop(0)
        yield from batches

    def filled_batches(
        self, window: Window | None = None, *, labelled: bool = True, last_days: int | None = None
    ) -> Iterator[Batch]:
        """For commands to which data without one reading is an error. To a device it is none."""
        empty = True
        for batch in self.batches(window, labelled=labelled, last_days=last_days):
            empty &= bool(np.isnan(batch.values).all())
            yield batch
        if empty:
            if self._tolerance and self._tolerance.faults:
                raise InputError(self._tolerance.faults[0])
            if window and (window.first_day or window.last_day):
                raise InputError(f"{self.path} has no readings from window.first_day to window.last_day")
            if self.counts["rows_left_out"] and not self.counts["readings"]:
                raise InputError(
                    f"{self.path} holds only exports or other quantities, and no imported energy. "
                    "If a column only seems to say so, list it in data.ignore_columns"
                )
            partly = ", as no day is covered: see data.least_coverage" * bool(self.counts["partial_days"])
            raise InputError(
                f"{self.path} has no readings{partly or ' below its header' * bool(self.layouts)}"
            )

    def _unhidden(self, first_day: date, last_day: date, labelled: bool) -> Iterator[Batch]:
        if self._streamed:
            watch = self._data.values == "auto"
            return read_batches(self._streamed, first_day, last_day, labelled=labelled, watch=watch)
        if not self.layouts:
            from wattveil_edge.readings.meters.stored import stored_households

            return self._batched(stored_households(self.path, first_day, last_day))
        from wattveil_edge.readings.meters.gathering import SortedHouseholds

        found = SortedHouseholds(
            self.path,
            self.layouts,
            self._data,
            last_day,
            self._tolerance,
            labelled=labelled,
            first_day=first_day,
        )
        self.counts, self.intervals = found.counts, found.intervals
        self.pinned = replace(
            self.pinned, date_order=found.date_order, interval_minutes=found.pinned_interval
        )
        return self._batched(
            (name, found.labels.get(at, math.nan), found.days[at]) for name, at in found.ids.items()
        )

    def _batched(self, households: "Iterable[_Household]") -> Iterator[Batch]:
        """Batches of a bounded size, so that one household's odd dates cannot fill the memory."""
        held: list[_Household] = []
        span: tuple[int, ...] = ()
        done = 0
        for household in households:
            days = household[2]
            own = (days.first, days.first + days.kwh.size) if days.kwh.size else ()
            wider = (min(both), max(both)) if (both := span + own) else ()
            if len(held) >= batch_rows(wider[1] - wider[0] if wider else 1, done):
                yield self._batch(held, *span)
                held, wider, done = [], own, done + len(held)
            held.append(household)
            span = wider
        if held:
            yield self._batch(held, *span)

    def _batch(self, households: "list[_Household]", first: int = 0, stop: int = 1) -> Batch:
        ids, labels, days = zip(*households, strict=True)
        for each in days:
            self.counts.update(each.counts())
        values = np.array([each.over(first, stop - first) for each in days])
        return Batch(list(ids), np.array(labels, np.float32), values, EPOCH_DAY + first)


def forgotten_at(path: Path, tolerance: Tolerance | None) -> Container[str]:
    """The ids that are not read. A restored store may still hold them, so its list always counts."""
    if is_store(path):
        return read_forgotten(path.parent)
    return tolerance.forgotten if tolerance else ()


def _within(batch: Batch, first: int, last: int) -> Batch:
    if batch.first_day:
        days = batch.first_day + np.arange(batch.values.shape[1])
        batch.values[:, (days < first) | (days > last)] = np.nan
    return batch


def _first_few(batches: Iterator[Batch]) -> list[Batch]:
    held, filled = list[Batch](), 0
    while filled < _SAMPLED_HOUSEHOLDS and len(held) < _SAMPLED_HOUSEHOLDS and (batch := next(batches, None)):
        held.append(batch)
        filled += int((~batch.empty).sum())
    return held


def _last_day(batches: Iterator[Batch]) -> int:
    """The last day on which a tenth of the households are still read, so that no one clock can move it."""
    ends = Counter(end for batch in batches for end in batch.spans[1].tolist())
    days = sorted(ends)
    ended = itertools.accumulate(map(ends.__getitem__, days))
    return next((day for day, count in zip(days, ended, strict=True) if count > ends.total() * 9 // 10), 0)


def _open_layouts(
    files: list[tuple[str, Path]], data: Data, wanted: Schema | None, tolerance: Tolerance | None
) -> dict[str, Layout]:
    """A folder's file may be one household's, so a fault in it is tolerated while another can be read."""
    layouts: dict[str, Layout] = {}
    refusal: InputError | None = None
    pinned = tolerance.pinned if tolerance and len(files) > 1 else None
    for name, file in files:
        # Any fault in a file names it, so those of a forgotten household's own file are not passed on.
        own = Tolerance(tolerance.pinned) if tolerance and name in tolerance.forgotten else tolerance
        try:
            layout = open_layout(file, data, wanted, own)
            if pinned and (layout.pinned.stamp, layout.pinned.times) != (pinned.stamp, pinned.times):
                raise InputError(f"{file} has its times in another form than the folder had: restore that")
            layouts[name] = layout
        except InputError as fault:
            report(fault, tolerance, name)
            if name not in (tolerance.forgotten if tolerance else ()):
                refusal = fault
    if files and not layouts:
        raise refusal or InputError(f"{files[0][1].parent} has no file that can be read")
    return layouts


def pin_meters(path: Path, data: Data, forgotten: Container[str] = ()) -> Data:
    """Settings under which the meter data at a path is read as it is now, whatever its rows come to hold."""
    tolerance = Tolerance(forgotten=forgotten)
    meters = Meters(path, data, tolerance=tolerance)
    meters.keep_majority(data)
    if meters.unsettled:  # One household's cells could then change how another's are read.
        raise InputError(
            f"the files in {path} differ in data.{', data.'.join(meters.unsettled)}, and a study reads "
            "them all in one way: set that, or export them alike"
        )
    # To pin turns some checks off, so they come first.
    filled = sum(not batch.empty.all() for batch in meters.batches(labelled=False))
    if tolerance.faults and not filled:  # The fault is then more likely in the settings than in a row.
        raise InputError(tolerance.faults[0])
    return meters.pinned
