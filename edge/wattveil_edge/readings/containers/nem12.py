"""NEM12, the interval data of Australia's electricity market, by AEMO's Meter Data File Format.

A record 200 opens a channel, a 300 holds one day of it, and a 400 gives the quality of some of that day.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from wattveil_edge.readings.containers import Opener, as_csv, faulty_row
from wattveil_protocol.errors import InputError

_KWH = {"wh": 1e-3, "kwh": 1.0, "mwh": 1e3}
# The first letter of the suffix of a channel that holds imported energy, and the quality of null data.
_IMPORT, _NULL = "E", "N"
_SUFFIX, _REACTIVE = re.compile(r"(?i)[a-z][a-z\d]"), re.compile(r"(?i)[km]?va(h|rh?)?")
_KINDS = ("100", "200", "300", "400", "500", "900")
# A spreadsheet may write 200 as 200.0.
_WHOLE = re.compile(r"(\d+)[.,]0+")
_MAX_LINE = 100_000
_HEADER = ("id", "timestamp", "tariff", "kWh")


def convert(path: Path, opener: Opener, tolerant: bool) -> Iterator[str]:
    """The imported energy of each interval, with a tariff for each channel."""
    with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = filter(str.strip, iter(lambda: file.readline(_MAX_LINE), ""))
        separator = re.findall("(?i)([,;\t|])\\W*NEM12|$", next(lines))[0] or ","
        # No field that is read holds a separator, and an open quote must not run on into another meter.
        records = ([cell.strip('" \r\n') for cell in line.split(separator)] for line in lines)
        yield from as_csv(_HEADER, _rows(path, records, tolerant))


def _rows(path: Path, records: Iterable[list[str]], tolerant: bool) -> Iterator[Sequence[object]]:
    channel, day, date = list[str](), list[list[object]](), ""
    has_ended = False
    for number, record in enumerate(records, 2):
        if not any(record):
            continue
        kind, *cells = (match[1] if (match := _WHOLE.fullmatch(cell)) else cell for cell in record[:9])
        cells += record[9:]
        has_ended = kind == "900" if kind in _KINDS else has_ended
        if kind != "400":
            yield from day
            day, date = [], "".join(cells[:1])
        if kind not in ("300", "400", "500"):  # The days below a garbled 200 are not the last meter's.
            channel = cells if kind == "200" else []
        try:
            if kind not in _KINDS and not has_ended:
                raise ValueError("the record is of no known kind")
            if kind == "400" and cells[2].upper().startswith(_NULL):
                for row in day[int(cells[0]) - 1 : int(cells[1])]:
                    row[-1] = ""
            elif kind == "300" and _is_import(channel):
                day = _day(channel, cells)
        except (ValueError, LookupError, ArithmeticError):
            if not tolerant:
                raise InputError(
                    f"{path}, record {number}: this is not valid NEM12. Export it again"
                ) from None
            yield faulty_row(
                "".join(channel[:1]), date and f"{date} 0:00", f"invalid NEM12 record {number}", len(_HEADER)
            )
    yield from day


def _is_import(channel: list[str]) -> bool:
    """Only a channel that says it is something else is left out. Garbled words might hide an import."""
    suffix, unit = channel[3], channel[6]
    if _REACTIVE.fullmatch(unit):
        return False
    if suffix.upper().startswith(_IMPORT):
        return True
    if not _SUFFIX.fullmatch(suffix):
        raise ValueError("the suffix is garbled")
    return False


def _day(channel: list[str], cells: list[str]) -> list[list[object]]:
    factor, minutes = _KWH[channel[6].lower()], int(channel[7])
    date, *values, quality = cells[: 2 + 1440 // minutes]
    if len(values) * minutes != 1440 or not quality[0].isalpha():
        raise ValueError("the day has the wrong number of intervals")
    return [
        [
            channel[0],
            f"{date} {at * minutes // 60}:{at * minutes % 60:02}",
            channel[3],
            f"{float(value.replace(',', '.')) * factor:.7f}" if value and quality[0].upper() != _NULL else "",
        ]
        for at, value in enumerate(values)
    ]
