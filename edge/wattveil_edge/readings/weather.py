"""A file of outdoor temperatures. Its rows may be observations, forecasts, or both."""

import re
from dataclasses import dataclass

import numpy as np

from wattveil_edge.readings.formats import open_table
from wattveil_edge.readings.signals import OUTDOOR, POSSIBLE, SIGNALS, UNITS, split_header, unit_named
from wattveil_edge.readings.source import Source
from wattveil_edge.readings.tables.columns import Columns, plain, sample_rows
from wattveil_edge.readings.tables.table import Table
from wattveil_edge.readings.tables.time_columns import take_time_columns
from wattveil_edge.readings.tables.timed_rows import read_timed_rows
from wattveil_edge.readings.tables.times import names_utc
from wattveil_protocol.arrays import Doubles, Integers
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data

_SIGNAL = SIGNALS[OUTDOOR]
# Forecasts often come in steps of three or six hours. A longer step is a gap.
_LONGEST_STEP_MINUTES = 360
_TEMPERATURE, _OTHER = re.compile("temp|drybulb|^oat|^t2m"), re.compile("indoor|dew|feel|apparent|soil|wet")
_PLACE = re.compile("(site|building|meter|station|location|city)(id|name)?")


@dataclass(frozen=True, eq=False)
class Weather:
    """Outdoor temperatures in time order. Unless they are `zoned`, the `minutes` are by the site's clock."""

    minutes: Integers
    outdoor_c: Doubles
    zoned: bool = False

    def at(self, instants: Integers, offsets: Integers) -> Doubles:
        """The temperatures at these times, on a straight line between rows. NaN where there are none."""
        if not self.minutes.size:
            return np.full(instants.size, np.nan)
        times = instants if self.zoned else instants + offsets
        before = np.searchsorted(self.minutes, times, "right") - 1
        after = np.searchsorted(self.minutes, times)
        padded = np.append(self.minutes.astype(np.float64), np.nan)
        is_covered = padded[after] - padded[before] <= _LONGEST_STEP_MINUTES
        return np.where(is_covered, np.interp(times, self.minutes, self.outdoor_c), np.nan)


NO_WEATHER = Weather(np.zeros(0, np.int64), np.zeros(0))


def read_weather(source: Source, *, zoned: bool) -> Weather:
    """The weather for readings that are `zoned` or not. Of two rows for one time, the later row counts."""
    path, data = source.path, source.data
    with open_table(source) as table:
        columns = Columns(table, dict(enumerate(table.header)), sample_rows(table))
        if not columns.sample:
            raise InputError(f"{path} has no rows below its header")
        # The owner's names for columns of time are those of the meters' file.
        if not (time_columns := take_time_columns(columns, Data(), any_will_do=True)):
            line, _ = next(table.rows())
            raise InputError(f"{path}, line {line}: no timestamp. Give the columns timestamp,outdoor_temp_c")
        column = _temperature_column(columns, data)
        mark = table.decimal_mark([column]) if data.decimal == "auto" else data.decimal
        _check_one_place(table)
        rows = read_timed_rows(table, time_columns, [column], mark)
    times, is_utc = rows.times, names_utc(table.header[time_columns[0]])
    unit = split_header(table.header[column], "temperature")[1]
    given = data.units.get(_SIGNAL.name, data.units.get("temperature", "C"))
    if not (unit := unit or unit_named(given, "temperature")):
        raise InputError(f"data.units gives {given!r} for temperature: use C, F or K")
    factor, shift = UNITS["temperature"][unit]
    outdoor_c, (lowest, highest) = rows.values[:, 0] * factor + shift, POSSIBLE["temperature"]
    known = np.flatnonzero((lowest <= outdoor_c) & (outdoor_c <= highest))[::-1]
    if not known.size or np.quantile(outdoor_c[known], 0.95) > _SIGNAL.plausible[1]:
        raise InputError(
            f"{path}: {table.header[column]!r} holds no outdoor temperatures in {unit}. "
            "End its name in the unit, as in outdoor_temp_f"
        )
    # Readings with no offsets can only be matched by the clock.
    minutes, places = np.unique((times.instants + times.offsets * (not zoned))[known], return_index=True)
    return Weather(minutes, outdoor_c[known][places], zoned and (times.zoned or is_utc))


def _check_one_place(table: Table) -> None:
    columns, seen = (
        [at for at, name in enumerate(table.header) if _PLACE.fullmatch(plain(name))],
        dict[int, str](),
    )
    for line, cells in table.rows() if columns else ():
        for at in columns:
            if (place := cells[at].strip()) and seen.setdefault(at, place) != place:
                raise InputError(
                    f"{table.path}, line {line}: {table.header[at]!r} changes from {seen[at][:64]!r} to "
                    f"{place[:64]!r}. One weather file serves every meter, so keep the rows of one place"
                )


def _temperature_column(columns: Columns, data: Data) -> int:
    names = {at: plain(name) for at, name in columns.free.items()}
    if chosen := data.columns.get(_SIGNAL.name):
        found = [at for at, name in names.items() if name in map(plain, chosen)]
    else:
        found = [at for at, name in names.items() if _TEMPERATURE.search(name) and not _OTHER.search(name)]
        if len(found) > 1:
            found = [at for at in found if names[at].startswith(plain("outdoor_temp"))]
    if len(found) != 1:
        raise InputError(
            f"{columns.path}: which column is the outdoor temperature? Head it outdoor_temp_c, "
            "or name it in data.columns.outdoor_temp_c"
        )
    return found[0]
