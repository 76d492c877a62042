"""The import of a file's readings into the store.

To import a file twice changes nothing, and live readings prevail. The readings are stored as the file has
them, and become days only when they are read, so that none outside a study's window can affect it.
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from wattveil_edge.readings.forgotten import read_forgotten
from wattveil_edge.readings.store.database import HistoryPin, ReadingStore
from wattveil_edge.readings.tables.tolerance import Tolerance
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import Schema
from wattveil_protocol.settings.data import Data

# History with a column for each meter rules out some studies for good. No file has this name, so no later
# import replaces this pin.
_COLUMNS_MARK = "/columns"


def import_file(path: Path, data: Data, into: Path, building: str | None) -> tuple[str, ...]:
    """Imports a file into the store. `building` names the site, if the readings are a building's.

    The first import of a file pins how it is read, so that no household's cells change that later.
    A household with a fault in its rows is left out. It returns the warnings for the owner.
    """
    with contextlib.closing(ReadingStore(into, create=True)) as store:
        known = store.history_pins().get(path.name)
        # Only the reader that is needed is loaded.
        if building:
            from wattveil_edge.readings.buildings import stored as signals

            pin = _pin(path, data, known, signals.pin_building)
            tolerance = Tolerance(pin.pinned)
            series, _ = signals.read_series(path, pin.pinned, tolerance)
            store.pin_history(path.name, pin)
            signals.import_history(store, series, building)
            return tolerance.warnings
        from wattveil_edge.readings.meters import households, stored
        from wattveil_edge.readings.meters.gathering import SortedHouseholds

        forgotten = read_forgotten(into.parent)
        pin = _pin(path, data, known, partial(households.pin_meters, forgotten=forgotten))
        tolerance = Tolerance(pin.pinned, forgotten)
        source = households.Meters(path, data, Schema("readings"), tolerance)
        if not source.named:
            raise InputError(f"{path} has no id column to match live readings by: set data.id_column")
        # A file that is refused at its end must leave nothing behind.
        for _ in source.batches() if known else source.filled_batches():
            pass
        if pin.pinned.layout == "columns":
            store.pin_history(_COLUMNS_MARK, pin)
        store.pin_history(path.name, pin)
        if len(source.layouts) > 1 or not all(each.is_plain for each in source.layouts.values()):
            keep = stored.HistoryImport(store, is_repeat=known is not None).add
            found = SortedHouseholds(
                path, source.layouts, pin.pinned, None, tolerance, labelled=True, keep=keep
            )
            store.label((name, found.labels.get(at, math.nan)) for name, at in found.ids.items())
        else:
            stored.import_history(store, source.batches(), next(iter(source.layouts.values())).unit)
    return tolerance.warnings


def _pin(
    path: Path, data: Data, known: HistoryPin | None, pinned: Callable[[Path, Data], Data]
) -> HistoryPin:
    """Only a setting that the owner has changed since is decided again."""
    if known is None:
        return HistoryPin(data, pinned(path, data))
    changed = {name: value for name, value in vars(data).items() if value != getattr(known.given, name)}
    return HistoryPin(data, pinned(path, replace(known.pinned, **changed))) if changed else known
