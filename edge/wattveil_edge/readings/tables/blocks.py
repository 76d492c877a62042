"""A sheet's rows, thousands at a time, so that numpy parses them.

A chunk of text whose lines are all plain is cut into cells where it lies. Any other goes row by row through
the csv module. Both ways give the same block, so no row can change how another is read.
"""

import contextlib
import itertools
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wattveil_edge.readings.tables.numbers import DecimalMark, not_a_number, parse_cells, parse_number
from wattveil_edge.readings.tables.records import lines_of, read_chunks
from wattveil_edge.readings.tables.sheet import TOTAL_STEMS, Position, Row, Sheet
from wattveil_protocol.arrays import Doubles, Flags, Integers
from wattveil_protocol.errors import InputError

_Places: TypeAlias = NDArray[np.int32]
_NEWLINE, _QUOTE, _MINUS, _ZERO = b'\n"-0'
_CELLS_AT_ONCE = 8_000
# A decimal of this many characters is a whole number below 2⁵³ over a power of ten, so the quotient is exact.
_MAX_DECIMAL = 15
_POWERS = np.array([float(10**power) for power in range(_MAX_DECIMAL + 1)])
_MAX_KEY, _MAX_PLAIN_CELL = 64, 1000
_PADDING = bytes(_MAX_KEY)
_MAY_START_TOTAL = np.isin(np.arange(256), list(b'tTsSgG" \t;|,'))


@dataclass(frozen=True, eq=False)
class Distinct:
    """The different texts in some columns. Each has its first row, and each row has the place of its text."""

    texts: list[tuple[str, ...]]
    firsts: Integers
    places: Integers


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of a sheet. A cell is the bytes of `text` from its start up to its stop.

    `counts` holds each row's line and place, as `Row` has them.
    """

    sheet: Sheet
    text: bytes
    starts: _Places
    stops: _Places
    counts: Integers

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lines(self) -> Integers:
        return self.counts[:, 0]

    @property
    def places(self) -> list[str]:
        """The rows' places as text, which are their ids in a file that has no others."""
        return list(map(str, self.counts[:, 1].tolist()))

    def where(self, rows: Flags | slice) -> "Block":
        return Block(self.sheet, self.text, self.starts[rows], self.stops[rows], self.counts[rows])

    def texts(self, column: int, rows: Integers | slice = slice(None)) -> list[str]:
        bounds = zip(self.starts[rows, column].tolist(), self.stops[rows, column].tolist(), strict=True)
        return [self.text[start:stop].decode() for start, stop in bounds]

    def distinct(self, columns: Sequence[int]) -> Distinct:
        """In the order of their first rows."""
        cells = [self._padded(column) for column in columns] or [np.zeros(len(self), "S1")]
        # Most files are sorted by meter or by time, and only the first of a run of rows needs a look.
        is_head = np.append(True, np.logical_or.reduce([each[1:] != each[:-1] for each in cells]))
        heads = np.flatnonzero(is_head).astype(np.int64)
        each = [column[heads].tolist() for column in cells]
        seen: dict[Any, int] = {}
        keys = each[0] if len(each) == 1 else zip(*each, strict=True)
        first_heads = np.fromiter(map(seen.setdefault, keys, itertools.count()), np.int64, heads.size)
        is_first = first_heads == np.arange(heads.size)
        places = (np.cumsum(is_first) - 1)[first_heads][np.cumsum(is_head) - 1]
        by_column = [seen] if len(each) == 1 else zip(*seen, strict=True)
        texts = zip(*(b"\0".join(column).decode().split("\0") for column in by_column), strict=True)
        return Distinct(list(texts) if columns else [()], heads[is_first], places)

    def _padded(self, column: int) -> NDArray[Any]:
        """A column as an array of bytes."""
        starts, lengths = self.starts[:, column], self.stops[:, column] - self.starts[:, column]
        if (width := max(int(lengths.max()), 1)) > _MAX_KEY:
            return np.array([text.encode() for text in self.texts(column)], object)
        windows = np.ndarray((len(self.text) - width + 1,), f"S{width}", self.text, strides=(1,))
        cells = windows[starts]
        if lengths.min() < width:
            is_inside = np.arange(width, dtype=np.uint8) < np.arange(width + 1, dtype=np.uint8)[:, None]
            cells.view(np.uint8).reshape(-1, width)[:] *= is_inside.take(lengths, axis=0)
        return cells

    def numbers(
        self, columns: Sequence[int], mark: DecimalMark
    ) -> tuple[Doubles, dict[tuple[int, int], InputError]]:
        """The numbers in these columns, and the faults by row and by place among the columns."""
        starts, stops = (each.take(columns, axis=1).ravel() for each in (self.starts, self.stops))
        values, is_plain = _decimals(
            np.frombuffer(self.text, np.uint8), starts, stops, b".,"[mark == "comma"]
        )
        others, faults = np.flatnonzero(~is_plain), dict[tuple[int, int], InputError]()
        cells = [
            self.text[a:b].decode()
            for a, b in zip(starts[others].tolist(), stops[others].tolist(), strict=True)
        ]
        if (numbers := parse_cells(cells, mark)) is None:
            found = [parse_number(cell, mark) for cell in cells]
            numbers = [np.nan if each is None else each for each in found]
            for at, cell in itertools.compress(
                zip(others.tolist(), cells, strict=True), (each is None for each in found)
            ):
                row, place = divmod(at, len(columns))
                faults[row, place] = not_a_number(self.sheet, self.lines[row], columns[place], cell, mark)
        values[others] = numbers
        return values.reshape(len(self), len(columns)), faults


def _decimals(text: NDArray[np.uint8], starts: _Places, stops: _Places, mark: int) -> tuple[Doubles, Flags]:
    """Each cell's value, if it is plain: empty, or digits with at most a minus and one decimal mark."""
    is_negative = text.take(starts) == _MINUS
    lengths = np.minimum(stops - starts - is_negative, _MAX_DECIMAL + 1).astype(np.int8)
    width = min(int(lengths.max(initial=0)), _MAX_DECIMAL)
    whole: NDArray[np.signedinteger[Any]] = np.zeros(starts.size, np.int32 if width < 10 else np.int64)
    digits, marks, mark_at = (np.zeros(starts.size, np.int8) for _ in range(3))
    places = stops.astype(np.intp) - width
    for back in range(width, 0, -1):
        byte, is_inside = text.take(places), lengths >= back
        places += 1
        is_mark = is_inside & (byte == mark)
        byte -= _ZERO
        is_digit = is_inside & (byte < 10)
        whole *= 1 + 9 * is_digit.view(np.uint8)
        whole += byte * is_digit
        digits += is_digit
        marks += is_mark
        mark_at += is_mark * np.int8(back - 1)
    values, is_empty = whole / _POWERS.take(mark_at, mode="clip"), starts == stops
    np.negative(values, out=values, where=is_negative)
    values[is_empty] = np.nan
    return values, is_empty | ((digits + marks == lengths) & (digits > 0) & (marks < 2))


def read_blocks(sheet: Sheet) -> Generator[Block, None, None]:
    """A sheet's rows, as `Sheet.numbered_rows` gives them. No block is empty."""
    at, above = Position(sheet.header_line), sheet.header_line
    with contextlib.closing(read_chunks(sheet.path, tolerant=bool(sheet.tolerance))) as chunks:
        for chunk in chunks:
            if above:
                lines = lines_of(chunk)
                chunk, above = "".join(lines[above:]), max(above - len(lines), 0)
            if block := _cut(sheet, chunk, at):
                yield block
            elif '"' in chunk:  # A quoted cell may run on into the next chunk.
                rest = itertools.chain.from_iterable(map(lines_of, itertools.chain([chunk], chunks)))
                yield from _gathered(sheet, sheet.rows_in(rest, at))
            else:
                yield from _gathered(sheet, sheet.rows_in(lines := lines_of(chunk), at))
                at.line += len(lines)


def _cut(sheet: Sheet, chunk: str, at: Position) -> Block | None:
    """The chunk as a block, unless any line needs more than cutting at the separator."""
    try:
        text = (chunk.replace("\r\n", "\n") if "\r" in chunk else chunk).removesuffix("\n").encode() + b"\n"
    except UnicodeEncodeError:
        return None
    header = sheet.header
    may_repeat = header[-1] in chunk and (header[0] in chunk or header[0].startswith("unnamed"))
    if may_repeat or b"\r" in text or b"\0" in text:
        return None
    data = np.frombuffer(text := _PADDING + text + _PADDING, np.uint8)
    is_end = data == _NEWLINE
    is_stop, rows = is_end | (data == ord(sheet.separator)), np.count_nonzero(is_end)
    stops: _Places = np.flatnonzero(is_stop).astype(np.int32)
    if stops.size % rows or not is_end[stops[stops.size // rows - 1 :: stops.size // rows]].all():
        return None
    starts, stops = (
        np.append(np.int32(len(_PADDING)), stops[:-1] + 1).reshape(rows, -1),
        stops.reshape(rows, -1),
    )
    # A row with a digit is not blank, and most end in one.
    is_filled = data[stops[:, -1] - 1] - _ZERO < 10
    if not is_filled.all():
        is_filled = np.logical_or.reduceat(data - _ZERO < 10, starts[:, 0])
    if b'"' in text:
        is_quoted = (data[starts] == _QUOTE) & (data[stops - 1] == _QUOTE) & (stops - starts > 1)
        if 2 * np.count_nonzero(is_quoted) != text.count(b'"'):
            return None
        starts, stops = starts + is_quoted, stops - is_quoted
    lengths, width = stops - starts, len(header)
    if _MAY_START_TOTAL[data[starts[:, 0]]].any() and any(
        stem.encode() in text.lower() for stem in TOTAL_STEMS
    ):
        return None
    if (
        starts.shape[1] < width
        or lengths[:, width:].any()
        or lengths.max() > _MAX_PLAIN_CELL
        or not is_filled.all()
    ):
        return None
    counts = np.arange(1, rows + 1)[:, None] + np.array([at.line, at.place], np.int64)
    at.line, at.place = counts[-1].tolist()
    return Block(sheet, text, starts[:, :width], stops[:, :width], counts)


def _gathered(sheet: Sheet, rows: Iterator[Row]) -> Iterator[Block]:
    width = len(sheet.header)
    while part := list(itertools.islice(rows, _CELLS_AT_ONCE // width + 1)):
        cells = [cell.encode() for row in part for cell in row.cells[:width]]
        lengths = np.fromiter(map(len, cells), np.int32, len(cells)).reshape(-1, width)
        stops = len(_PADDING) + lengths.cumsum(dtype=np.int32).reshape(-1, width)
        text = _PADDING + b"".join(cells).replace(b"\0", b"?") + _PADDING
        counts = np.array([(row.line, row.place) for row in part], np.int64)
        yield Block(sheet, text, stops - lengths, stops, counts)
