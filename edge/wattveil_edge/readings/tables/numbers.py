"""Cells to numbers, under one decimal mark for the whole file."""

import contextlib
import math
import re
from typing import Literal, TypeAlias

from wattveil_edge.readings.tables.vocabulary import MISSING

DecimalMark: TypeAlias = Literal["point", "comma"]

_USUAL_MISSING = frozenset({"", "NA", "N/A", "Null", "NULL"})
_NOT_FINITE = ("inf", "infinity", "nan")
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


def is_number(cell: str) -> bool:
    """Whether a cell holds a number under either decimal mark. A gap is none."""
    return (
        any(map(str.isdigit, cell))
        and cell.strip().lower() not in MISSING
        and any(parse_number(cell, mark) is not None for mark in _GRAMMARS)
    )
