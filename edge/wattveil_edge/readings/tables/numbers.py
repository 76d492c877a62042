"""Cells to numbers, under one decimal mark for the whole file."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from wattveil_edge.readings.tables.sheet import Sheet
from wattveil_edge.readings.tables.vocabulary import MISSING
from wattveil_protocol.errors import InputError

DecimalMark: TypeAlias = Literal["point", "comma"]

# A building's loggers write numbers from here down, such as -999, for a failed reading.
FAILED = -98.5
_USUAL_MISSING = frozenset({"", "NA", "N/A", "Null", "NULL"})
_NOT_FINITE = ("inf", "infinity", "nan")
_MAX_VOTES = 201
_SPACES = "' \u2019\u00a0\u202f"


def _grammar(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+|\d+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_GRAMMARS: dict[DecimalMark, re.Pattern[str]] = {"point": _grammar(".", ","), "comma": _grammar(",", ".")}
_TO_PLAIN = {"point": str.maketrans("", "", "," + _SPACES), "comma": str.maketrans(",", ".", "." + _SPACES)}


def parse_number(cell: str, mark: DecimalMark) -> float | None:
    """A cell's number: NaN for a missing value, and None for text."""
    text = cell.strip().replace("\u2212", "-")
    if _GRAMMARS[mark].fullmatch(text):
        return float(text.translate(_TO_PLAIN[mark]))
    return math.nan if text.lower() in MISSING or text.lower().lstrip("+-") in _NOT_FINITE else None


def parse_cells(cells: list[str], mark: DecimalMark) -> list[float] | None:
    """The cells' numbers, or None if one is text."""
    joined = "".join(cells)
    # Both ways must take the same cells, or one cell could decide another. float() takes 1_000 and any digit.
    if joined.isascii() and "_" not in joined and (mark == "point" or "." not in joined):
        plain = cells if mark == "point" else [cell.replace(",", ".") for cell in cells]
        with contextlib.suppress(ValueError):
            return [float(cell) if cell not in _USUAL_MISSING else math.nan for cell in plain]
    numbers = [number for cell in cells if (number := parse_number(cell, mark)) is not None]
    return numbers if len(numbers) == len(cells) else None


def parse_row(
    sheet: Sheet, line: int, cells: list[str], columns: Sequence[int], mark: DecimalMark
) -> list[float]:
    """The numbers in these columns of a row. Text among them is an error that names the line."""
    if (numbers := parse_cells([cells[column] for column in columns], mark)) is None:
        column = next(column for column in columns if parse_number(cells[column], mark) is None)
        raise not_a_number(sheet, line, column, cells[column], mark)
    return numbers


def not_a_number(sheet: Sheet, line: int, column: int, cell: str, mark: DecimalMark) -> InputError:
    """The error for text among the numbers."""
    return InputError(
        f"{sheet.path}, line {line}, column {sheet.header[column]!r}: {cell[:40]!r} is not a number "
        f"with a decimal {mark}. Correct or empty the cell"
    )


def is_number(cell: str) -> bool:
    """Whether a cell holds a number under either decimal mark. A gap is none."""
    return (
        any(map(str.isdigit, cell))
        and cell.strip().lower() not in MISSING
        and any(parse_number(cell, mark) is not None for mark in _GRAMMARS)
    )


def find_decimal_mark(sheet: Sheet, columns: Sequence[int], id_column: int | None = None) -> DecimalMark:
    """The file's decimal mark. Where faults are tolerated, each household has one vote on it."""
    if not sheet.tolerance:
        return decimal_mark_of(sheet, sheet.rows(), columns)
    votes, doubt = dict[str, DecimalMark](), None
    for line, cells in sheet.rows():
        if (voter := str(line) if id_column is None else cells[id_column]) not in votes:
            try:
                if mark := _shown_mark(sheet, [(line, cells)], columns):
                    votes[voter] = mark
            except InputError as error:
                doubt = doubt or error
        if len(votes) == _MAX_VOTES:
            break
    if doubt and not votes:
        raise doubt
    return Counter(votes.values()).most_common(1)[0][0] if votes else "point"


def decimal_mark_of(
    sheet: Sheet, rows: Iterable[tuple[int, list[str]]], columns: Sequence[int]
) -> DecimalMark:
    """The decimal mark that these rows show, or else the point."""
    return _shown_mark(sheet, rows, columns) or "point"


def _shown_mark(
    sheet: Sheet, rows: Iterable[tuple[int, list[str]]], columns: Sequence[int]
) -> DecimalMark | None:
    """The mark of the first number that can be read in only one way."""
    doubtful = None
    for line, cells in rows:
        for cell in (cells[column] for column in columns):
            if "," not in cell and "." not in cell:
                continue
            with_point, with_comma = parse_number(cell, "point"), parse_number(cell, "comma")
            if (with_point is None) != (with_comma is None):
                return "comma" if with_point is None else "point"
            if with_point is None or math.isnan(with_point):
                continue
            if sheet.separator == "," and "," not in cell:
                return "point"
            doubtful = doubtful or (line, cell)
    if doubtful:
        raise InputError(
            f"{sheet.path}, line {doubtful[0]}: the mark in {doubtful[1]!r} may be decimal or may group "
            "thousands. Set data.decimal to point or comma"
        )
    return None
