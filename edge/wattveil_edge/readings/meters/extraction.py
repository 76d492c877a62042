"""From a meter file's blocks of rows to records of household, time and value, ready to be sorted."""

import math
import struct
import zlib
from collections import Counter
from collections.abc import Iterator

import numpy as np

from wattveil_edge.readings.meters.channels import MAX_TARIFFS, channel_factor, names_tariff
from wattveil_edge.readings.meters.layout import Layout
from wattveil_edge.readings.meters.reader import no_id, parse_label
from wattveil_edge.readings.meters.spool import FAULT, RECORD, Records
from wattveil_edge.readings.meters.time_columns import stamp_of
from wattveil_edge.readings.tables.blocks import Block, Distinct, read_blocks
from wattveil_edge.readings.tables.header import stated_id
from wattveil_edge.readings.tables.output import from_text
from wattveil_edge.readings.tables.times import Stamps, names_utc
from wattveil_edge.readings.tables.tolerance import Tolerance, report
from wattveil_edge.readings.units import FACTORS
from wattveil_protocol.arrays import Doubles, Flags, Integers
from wattveil_protocol.errors import InputError

MAX_HOUSEHOLDS = 5_000_000
_NOBODY = -1
_TIME, _MAX_KNOWN_TIMES = struct.Struct("4q"), 40_000


class Households:
    """The households that some files name, numbered in the order of first mention.

    `ids` gives each one's number by its id.
    """

    def __init__(self, tolerance: Tolerance | None) -> None:
        self.ids: dict[str, int] = {}
        self.labels: dict[int, float] = {}
        self.faulty: set[int] = set()
        self.tolerance = tolerance
        self._keys: list[str] = []

    def number(self, key: str) -> int:
        if key and key not in self.ids:
            self.ids[key] = len(self._keys)
            self._keys.append(key)
        return self.ids.get(key, _NOBODY)

    def name(self, household: int) -> str:
        return "" if household == _NOBODY else self._keys[household]

    def report(self, household: int, fault: InputError) -> None:
        """Raises the fault, unless there is a tolerance."""
        report(fault, self.tolerance, self.name(household))

    def leave_out(self, household: int, fault: InputError) -> None:
        self.report(household, fault)
        self.faulty.add(household)


class Extraction:
    """The reading of one file, whose dates are numbered from `first_date` on.

    `clocks` counts its stamps by their time of day, and `counts` what was missing or left out.
    """

    def __init__(
        self, layout: Layout, name: str, first_date: int, households: Households, *, labelled: bool
    ) -> None:
        sheet = layout.sheet
        self._layout, self._households, self._labelled = layout, households, labelled
        self._first_date = first_date
        self._name = from_text(stated_id(sheet.titles)) or name
        is_utc = any(names_utc(sheet.header[at]) for at in layout.time_columns)
        self.stamps = Stamps(str(sheet.path), utc=is_utc, isolated=bool(households.tolerance))
        self.clocks, self.counts = Counter[int](), Counter[str]()
        self._times, self._rows = dict[tuple[str, ...], bytes](), 0

    def records(self) -> Iterator[Records]:
        layout = self._layout
        for block in read_blocks(layout.sheet):
            owners = self._owners(block)
            records = np.zeros((len(block), len(layout.values)), RECORD)
            records["household"] = owners
            factors, records["channel"] = self._channels(block, owners[:, 0])
            is_kept = (owners[:, 0] != _NOBODY) & ~np.isnan(factors)
            if not is_kept.all():
                self.counts["rows_left_out"] += int(np.isnan(factors).sum())
                block, records, factors = block.where(is_kept), records[is_kept], factors[is_kept]
            if len(block):
                self._take_labels(block, records["household"][:, 0])
                records["value"] = self._values(block, records["household"], factors)
                is_timed = self._take_times(block, records)
                yield (records if is_timed.all() else records[is_timed]).ravel()

    def _owners(self, block: Block) -> Integers:
        """With no id column, a long file is one household, and each row of a wide one is."""
        layout, households = self._layout, self._households
        if layout.meter_columns:
            numbers = [households.number(layout.sheet.header[at]) for at in layout.values]
            return np.broadcast_to(np.array(numbers, np.int64), (len(block), len(numbers)))
        if layout.id_column is not None:
            found, known = block.distinct([layout.id_column]), households.ids
            numbers = [
                known[text] if text in known else households.number(from_text(text))
                for (text,) in found.texts
            ]
            owners = np.array(numbers, np.int64)[found.places]
        elif layout.time_columns:
            owners = np.full(len(block), households.number(self._name))
        else:
            owners = np.array(list(map(households.number, block.places)), np.int64)
        for line in block.lines[owners == _NOBODY].tolist():
            households.report(_NOBODY, no_id(layout.sheet, line))
        if len(households.ids) > MAX_HOUSEHOLDS:
            raise InputError(
                f"{layout.sheet.path} has more than {MAX_HOUSEHOLDS:,} ids: check data.id_column"
            )
        return owners[:, None]

    def _channels(self, block: Block, owners: Integers) -> tuple[Doubles, Integers]:
        """Each row's factor to kWh or kW, and each of its cells' channel.

        The factor is NaN for a row that is left out, and `FAULT` for one whose unit cannot be read.
        """
        layout = self._layout
        are_tariffs = bool(layout.time_columns) and not (any(layout.clocks) or layout.meter_columns)
        columns = np.arange(len(layout.values) if are_tariffs else 1, dtype=np.int64)
        if not layout.channel_columns:
            return np.full(len(block), FACTORS[layout.unit]), columns
        found = block.distinct(layout.channel_columns)
        factors, tariffs = np.full(len(found.texts), np.nan), np.zeros(len(found.texts), np.int64)
        units: dict[int, str] = {}
        for at, cells in enumerate(found.texts):
            texts = tuple(map(str.strip, cells))
            try:
                factor = channel_factor(texts, layout.unit, reads_units=layout.reads_units)
            except ValueError as unit:
                factor, units[at] = FAULT, str(unit)
            if factor is not None:
                factors[at], tariffs[at] = factor, self._tariff(texts)
        for row in np.flatnonzero(factors[found.places] == FAULT).tolist():
            where = f"{layout.sheet.path}, line {block.lines[row]}"
            fault = f"{where}: {units[found.places[row]]} is not {layout.unit}. Keep one unit in a file"
            self._households.report(int(owners[row]), InputError(fault))
        return factors[found.places], tariffs[found.places][:, None] + columns

    def _tariff(self, texts: tuple[str, ...]) -> int:
        """A digest, so that no other row decides a tariff's number. It leaves room for a column's place.

        Rows in unknown words share one tariff, so that they clash where they might be summed in error.
        """
        layout = self._layout
        words = "\0".join(
            text.lower() if column in layout.tariff_columns or names_tariff(text) else ""
            for column, text in zip(layout.channel_columns, texts, strict=True)
        )
        return zlib.crc32(words.encode()) * MAX_TARIFFS % 2**32

    def _take_labels(self, block: Block, owners: Integers) -> None:
        layout, households = self._layout, self._households
        if not self._labelled or layout.label_column is None:
            return
        found = block.distinct([layout.label_column])
        _, firsts = np.unique(owners.astype(np.int64) * len(found.texts) + found.places, return_index=True)
        for row in np.sort(firsts).tolist():
            owner, where = int(owners[row]), f"{layout.sheet.path}, line {block.lines[row]}"
            try:
                label = parse_label(found.texts[found.places[row]][0], where)
                if not math.isnan(label) and households.labels.setdefault(owner, label) != label:
                    raise InputError(f"{where}: this household has the other label too. Keep one")
            except InputError as fault:
                households.leave_out(owner, fault)

    def _values(self, block: Block, owners: Integers, factors: Doubles) -> Doubles:
        """In kWh or kW."""
        values, faults = block.numbers(self._layout.values, self._layout.decimal)
        values[~(np.abs(values) < 1e15)] = np.nan
        is_readable = factors != FAULT
        values *= np.where(is_readable, factors, 1)[:, None]
        values[~is_readable] = FAULT
        for cell, fault in faults.items():
            self._households.report(int(owners[cell]), fault)
            values[cell] = FAULT
        self.counts["missing_values"] += int(np.isnan(values).sum())
        return values

    def _take_times(self, block: Block, records: Records) -> Flags:
        """Fills in the records' times, and tells which rows have one."""
        layout, sheet = self._layout, self._layout.sheet
        if layout.time_columns:
            found = block.distinct(layout.time_columns)
            parts, is_timed = self._parsed(block, found, records["household"][:, 0])
            parts, counts = parts.T[:, found.places, None], np.bincount(found.places)
            self.clocks.update(_tally(parts[1, found.firsts, 0], counts))
        else:
            names = [sheet.header[at] for at in layout.values]
            parts, is_timed = (
                self.stamps.parse(names, [sheet.header_line] * len(names)),
                np.ones(len(block), np.bool_),
            )
            self.clocks.update(parts[1].tolist())
        records["stamp"], records["clock"], records["offset"], records["second"] = parts
        records["stamp"] += self._first_date
        records["clock"] += np.array(layout.clocks or 0, np.int16)
        return is_timed

    def _parsed(self, block: Block, found: Distinct, owners: Integers) -> tuple[Integers, Flags]:
        """The four parts of each distinct time, and which rows have a time."""
        known, is_timed = self._times, np.ones(len(block), np.bool_)
        self._rows += len(block)
        packed = list(map(known.get, found.texts))
        for at in (at for at, each in enumerate(packed) if each is None) if None in packed else ():
            text, minutes = stamp_of(found.texts[at], self._layout.pinned.times)
            try:
                day, clock, offset, second = self.stamps.parse_one(text, int(block.lines[found.firsts[at]]))
            except InputError as fault:
                packed[at] = bytes(_TIME.size)
                self._households.report(int(owners[found.firsts[at]]), fault)
                is_timed[found.places == at] = False
                continue
            packed[at] = time = _TIME.pack(day, clock + minutes, offset, second)
            if len(known) < min(6000 + self._rows // 4, _MAX_KNOWN_TIMES):  # A small file is not worth more.
                known[found.texts[at]] = time
        if not (self._layout.meter_columns or self._layout.sheet.is_pinned):
            self._households.faulty.update(owners[~is_timed].tolist())
        return np.frombuffer(b"".join(filter(None, packed)), np.int64).reshape(-1, 4), is_timed


def _tally(values: Integers, counts: Integers) -> dict[int, int]:
    distinct, places = np.unique(values, return_inverse=True)
    return dict(zip(distinct.tolist(), np.bincount(places, counts).astype(int).tolist(), strict=True))
