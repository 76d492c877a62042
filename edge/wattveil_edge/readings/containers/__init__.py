"""Files that are not tables of text. Each is turned into the lines of a CSV file, or is refused by name."""

import csv
import importlib
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

from wattveil_protocol.errors import InputError

Opener: TypeAlias = Callable[..., IO[Any]]
# If it is told to be tolerant, a converter turns a faulty record into a row that costs only its own meter.
Converter: TypeAlias = Callable[[Path, Opener, bool], Iterator[str]]
SUFFIXES = ("parquet", "xml", "nem12", "nem")
_BOM = rb"(?:\xef\xbb\xbf)?\s*"
# How each kind of file starts, and the module that reads it.
_READERS = {
    rb"PAR1": "parquet",
    _BOM + rb"<(?:\?xml|\w*:?feed)": "green_button",
    _BOM + rb'(?i:"?100(?:[.,]0+)?"?\W+NEM12)': "nem12",
}
_REFUSALS = {
    _BOM + rb"(?:<(?s:.*))?<!(?i:doctype)": "is a web page, or XML with a DOCTYPE: download it again",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "is a workbook or a zip archive: save its sheet as CSV, or unpack it",
    _BOM
    + rb'(?i:"?100(?:[.,]0+)?"?\W+NEM13)': "is a NEM13 file, which has no intervals: ask for the NEM12 one",
    rb"(?:\d{4} \d{5} [\d.]+\s+){3}": (
        "is a file of the Irish CER trial, whose times are codes. Save it as CSV with the columns "
        "id,date,period,kwh: a code's first three digits count days from 1 on 1 January 2009, and its last "
        "two are the half hour"
    ),
}
_ROWS_AT_ONCE = 2000


def converter_for(path: Path, start: bytes) -> Converter | None:
    """What turns a file that starts with these bytes into CSV, if it is not that already."""
    for pattern, refusal in _REFUSALS.items():
        if re.match(pattern, start):
            raise InputError(f"{path} {refusal}")
    for pattern, name in _READERS.items():
        if re.match(pattern, start):
            convert: Converter = importlib.import_module(f"{__name__}.{name}").convert
            return convert
    return None


def faulty_row(meter: str, stamp: str, fault: str, width: int) -> list[str]:
    """A row with a fault in the place of its reading. With no meter or no `stamp`, it is left out alone."""
    return [meter, stamp or fault, *[""] * (width - 3), fault]


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """The text of a CSV file, some lines at a time."""
    rest = itertools.chain([header], rows)
    while part := list(itertools.islice(rest, _ROWS_AT_ONCE)):
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(part)
        yield text.getvalue()
