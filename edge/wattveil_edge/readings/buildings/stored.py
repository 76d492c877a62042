"""A building in a gateway's store: its series, and history to add to it."""

import contextlib
from pathlib import Path

import numpy as np

from wattveil_edge.readings.buildings.layout import find_layout
from wattveil_edge.readings.buildings.series import (
    LONGEST_INTERVAL_MINUTES,
    STEP_MINUTES,
    Series,
    gap_warnings,
    is_possible,
    read_building,
)
from wattveil_edge.readings.signals import COOLING, HEATING, SIGNALS
from wattveil_edge.readings.store.database import ReadingStore
from wattveil_edge.readings.store.reading import Feed, Moment, Reading
from wattveil_edge.readings.tables.intervals import held_minutes, totals_between, usual_interval
from wattveil_edge.readings.tables.numbers import FAILED
from wattveil_edge.readings.tables.sheet import is_store, open_sheet
from wattveil_edge.readings.tables.tolerance import Tolerance
from wattveil_protocol.arrays import Doubles
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data

_NAMES = tuple(signal.name for signal in SIGNALS)
_HISTORY = Feed("signals", _NAMES, imported=True, interval_minutes=STEP_MINUTES)


def read_series(path: Path, data: Data, tolerance: Tolerance | None = None) -> tuple[Series, tuple[str, ...]]:
    """A building's series from a file or a store, with warnings for the owner."""
    if not is_store(path):
        reading = read_building(path, data, tolerance)
        return reading.series, reading.warnings
    series = _stored_series(path)
    unheard = [
        name for name, has in zip(_NAMES, series.measured, strict=True) if not has and name not in data.absent
    ]
    silence = [
        f"{path}: there is no whole step of {', '.join(unheard)}. Publish it, or list it in data.absent"
    ]
    return series, (*gap_warnings(path, series), *silence[: len(unheard)])


def pin_building(path: Path, data: Data) -> Data:
    """Settings under which a file is read as it is now. A folder's files may each be laid out differently."""
    if path.is_dir() or is_store(path):
        return data
    return find_layout(open_sheet(path, Tolerance()), data).pinned(data)


def import_history(store: ReadingStore, series: Series, name: str) -> None:
    """Adds a series to the store, as the history of the building `name`."""
    for at, channel in enumerate(_NAMES):
        known = ~np.isnan(series.values[:, at])
        rows = zip(
            *(each[known].tolist() for each in (series.instants, series.offsets, series.values[:, at])),
            strict=True,
        )
        store.add(
            _HISTORY,
            (Reading(name, channel, Moment(60 * time, offset), value) for time, offset, value in rows),
        )


def _stored_series(path: Path) -> Series:
    parts = []
    with contextlib.closing(ReadingStore(path)) as store:
        if len(buildings := store.by_id(building=True)) > 1:
            raise InputError(
                f"{path} holds several buildings: a gateway takes live readings of one, so use no id"
            )
        for feed, numbers in (each for feeds in buildings.values() for each in feeds):
            for channel, number in numbers.items():
                instants, offsets, values = store.series(number)
                if instants.size:
                    at = _NAMES.index(channel)
                    first, means = _step_means(
                        instants,
                        np.where(is_possible(values, at) & (values > FAILED), values, np.nan),
                        feed,
                        at,
                    )
                    places = np.searchsorted(
                        instants, STEP_MINUTES * (first + np.arange(means.size)), "right"
                    )
                    parts.append(
                        (at, feed.imported, first, means, offsets[np.maximum(places - 1, 0)], values[-1])
                    )
    start = min((first for _, _, first, *_ in parts), default=0)
    steps = max((first + means.size for _, _, first, means, *_ in parts), default=1) - start
    table, clock = np.full((steps, len(SIGNALS)), np.nan), np.zeros(steps, np.int64)
    for at, imported, first, means, offsets, last in parts:
        span = slice(first - start, first - start + means.size)
        table[span, at], clock[span] = np.where(np.isnan(means), table[span, at], means), offsets
        if at in (HEATING, COOLING) and not imported and is_possible(np.array(last), at):
            table[span.stop :, at] = last
    return Series(STEP_MINUTES * start, table, clock, bool(clock.any()))


def _step_means(instants: Doubles, values: Doubles, feed: Feed, signal: int) -> tuple[int, Doubles]:
    """From the first step's number on.

    A value holds until the next unless that is late; a setpoint's never is.
    """
    usual = feed.interval_minutes or np.fmin(
        np.nan_to_num(usual_interval(instants), nan=1), LONGEST_INTERVAL_MINUTES
    )
    # The store keeps one reading of each minute, so a step may be a minute longer.
    lengths = held_minutes(instants, usual, slack=1, longest=0 if feed.imported else LONGEST_INTERVAL_MINUTES)
    if signal in (HEATING, COOLING) and not feed.imported:
        lengths = np.diff(instants, append=instants[-1] + STEP_MINUTES)
    first = int(instants[0] // STEP_MINUTES)
    bounds = STEP_MINUTES * np.arange(first, max((instants[-1] + lengths[-1]) // STEP_MINUTES, first + 1) + 1)
    totals, covered = (
        totals_between(bounds, instants, instants + lengths, each * lengths)
        for each in (np.nan_to_num(values), ~np.isnan(values))
    )
    return first, np.where(covered > STEP_MINUTES - 1e-6, totals / STEP_MINUTES, np.nan)
