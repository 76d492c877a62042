"""An owner's list of the days on which a site is closed."""

import re
from pathlib import Path

import numpy as np

from wattveil_edge.readings.lists import read_list
from wattveil_edge.readings.source import Source
from wattveil_edge.readings.tables.times import parse_times
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_protocol.arrays import Integers
from wattveil_protocol.settings.data import Data

_HEADING = re.compile(r"(dates?)|(days?)|(holidays?)", re.IGNORECASE)


def read_holidays(path: Path, data: Data) -> Integers:
    """The days since 1970 in a file with a date on each line, or with a column headed `date`."""
    listed = read_list(path, _HEADING, "date").values
    cells, lines = [cell for _, cell in listed], [line for line, _ in listed]
    times = parse_times(Source(path, Data(date_order=data.date_order)), cells, lines, str(path))
    return np.unique((times.instants + times.offsets) // DAY_MINUTES)
