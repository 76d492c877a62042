"""Find a CSV file's separator and header, and stream its rows."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from wattveil_edge.readings.containers import SUFFIXES
from wattveil_edge.readings.tables.header import header_line, names_of, split_block
from wattveil_edge.readings.tables.records import (
    Record,
    check_compression_ratio,
    has_width,
    is_blank,
    isolated_records,
    read_lines,
    read_records,
)
from wattveil_edge.readings.tables.times import is_timestamp
from wattveil_edge.readings.tables.tolerance import Tolerance, report
from wattveil_edge.readings.tables.vocabulary import is_heading
from wattveil_protocol.errors import InputError

T = TypeVar("T")
MAX_LISTED = 100_000
STORE = "readings.sqlite"
# In order of preference: with decimal commas, a comma splits rows as evenly as the true separator does.
_SEPARATORS = "\t;|,"
# Every heading of a total holds one of these, so a block without them needs no closer look.
TOTAL_STEMS = ("tota", "sum", "gesamt")
_SAMPLE_LINES = 60
_MAX_NAMED_TOTALS = 5
_HEADER_FULLNESS = 0.75
_WORKBOOKS = ("xlsx", "xlsm", "xlsb", "xls", "ods", "numbers")
_FIGURE = re.compile(r"\s*[-+.]?\d")
_HEADING = re.compile(r"(?i)time|date|day|\bid\b|k?wh?\b|value|power|energy|consumption|temp")
_NAMES = [
    re.compile(rf"(.+)\.(?:{'|'.join(each)})(\.gz)?", re.IGNORECASE)
    for each in (("csv", "tsv"), SUFFIXES, _WORKBOOKS)
]


@dataclass(slots=True)  # A frozen one is slower to make.
class Row:
    """A row below the header. Its `place` counts rows from 1, blank ones too."""

    line: int
    cells: list[str]
    place: int


@dataclass(slots=True)
class Position:
    """How far a sheet has been read: its last line, and the `place` of its last row."""

    line: int
    place: int = 0


@dataclass(frozen=True)
class Sheet:
    """A CSV file whose header has been found. With a `tolerance`, a broken line is reported and skipped.

    `titles` are the rows above the header. A row may lack its last cells, if it has the first `needed`.
    `totals` gathers the lines of the first rows that were passed over as totals.
    """

    path: Path
    separator: str
    header: tuple[str, ...]
    header_line: int
    tolerance: Tolerance | None = None
    titles: tuple[tuple[str, ...], ...] = ()
    needed: int | None = None
    totals: set[int] = field(default_factory=set, compare=False)

    @property
    def is_pinned(self) -> bool:
        """Whether no row may have a say in how another is read."""
        return bool(self.tolerance and self.tolerance.pinned)

    def rows(self) -> Generator[tuple[int, list[str]], None, None]:
        """Each row's line number and cells. Empty rows, totals and repeats of the header are passed over."""
        for row in self.numbered_rows():
            yield row.line, row.cells

    def numbered_rows(self) -> Generator[Row, None, None]:
        with contextlib.closing(read_lines(self.path, tolerant=bool(self.tolerance))) as lines:
            yield from self.rows_in(
                itertools.islice(lines, self.header_line, None), Position(self.header_line)
            )

    def rows_in(self, lines: Iterable[str], at: Position) -> Iterator[Row]:
        """The rows in these lines, which follow the position `at`. Its `place` moves on with them."""
        width, last = len(self.header), self.header[-1]
        records: Iterable[Record]
        if self.tolerance:
            records = isolated_records(
                self.path, enumerate(lines, at.line + 1), self.separator, width, self.tolerance
            )
        else:
            records = read_records(self.path, lines, self.separator, at.line)
        for line, cells in records:
            if cells and last in cells and names_of(cells) == self.header:
                continue
            at.place += 1
            if cells is None or is_blank(cells):
                continue
            if _is_total(cells, self.header):
                if len(self.totals) < _MAX_NAMED_TOTALS:
                    self.totals.add(line)
                continue
            if has_width(cells, width) or (self.needed or width) <= len(cells) < width:
                yield Row(line, cells + [""] * (width - len(cells)), at.place)
            else:
                fault = (
                    f"{self.path}, line {line}: {len(cells)} cells under a header of {width}. "
                    "Complete or remove the line, and quote any cell that holds the separator"
                )
                report(InputError(fault), self.tolerance)


def _is_total(cells: list[str], header: tuple[str, ...]) -> bool:
    """A row with a time or an id of its own is no total, whatever it starts with."""
    first = cells[0] or next((cell for cell in cells if cell), "")
    if first[:1] not in "tTsSgG" or not any(stem in first.lower() for stem in TOTAL_STEMS):
        return False
    has_id = any(
        cell.strip() and cell != first and is_heading(name, "id", "supply_point")
        for name, cell in zip(header, cells, strict=False)
    )
    return is_heading(first, "total") and not has_id and not any(map(is_timestamp, cells[1:6]))


def open_sheet(path: Path, tolerance: Tolerance | None = None) -> Sheet:
    """The sheet whose separator and header the first lines show."""
    _check_kind(path)
    sample = list(_first_lines(path, tolerance).values())
    separator = max(_SEPARATORS, key=lambda separator: _even_lines(sample, separator))
    # Titles and notes above the header fill few cells. An index column's header is empty.
    fullness = [_fullness(cells) for _, cells in _first_rows(path, separator, tolerance)]
    if tolerance and len(fullness) > 2:
        # One row with far too many cells must not pass for the header.
        rows = _first_rows(path, separator, tolerance)
        widths, are_headings = zip(*((len(cells), _has_headings(cells)) for _, cells in rows), strict=True)
        usual, widest = Counter(widths).most_common(1)[0][0], widths.index(max(widths))
        is_stray = widths.count(max(widths)) == 1 and widths.index(usual) < widest
        if is_stray and not are_headings[widest]:
            fullness[widest] = 0
    if max(fullness, default=0) < 2:
        raise InputError(f"{path} has no columns: separate them with commas, semicolons or tabs")
    # Half will do for a wider header, below which unquoted decimal commas have split the cells in two.
    full_rows = (
        row
        for full, row in zip(fullness, _first_rows(path, separator, tolerance), strict=False)
        if full >= _HEADER_FULLNESS * max(fullness) or (full > 3 and 2 * full > max(fullness))
    )
    first = next(full_rows)
    # Above a narrow table, a title may be as full. The header is then a later row of words alone.
    wordy = itertools.takewhile(lambda row: not any(map(_FIGURE.match, row[1])), full_rows)
    headings = (row for row in itertools.chain([first], wordy) if _has_headings(row[1]))
    line, _ = next(headings, first)
    return _sheet(path, separator, header_line(_first_rows(path, separator, tolerance), line), tolerance)


def _sheet(path: Path, separator: str, line: int, tolerance: Tolerance | None) -> Sheet:
    """The sheet whose header ends on this line. No line below has a say."""
    rows = itertools.takewhile(
        lambda row: row[0] <= line, _first_rows(path, separator, tolerance and Tolerance())
    )
    header, titles = split_block([cells for _, cells in rows])
    return Sheet(path, separator, header, line, tolerance, titles)


def read_by_header(path: Path, tolerance: Tolerance, interpret: Callable[[Sheet], T]) -> T:
    """What `interpret` makes of the first line that it accepts as a header. No line below has a say."""
    _check_kind(path)
    numbers = list(_first_lines(path, tolerance))
    widest, refusal = 1, InputError(f"{path} has no header: save it as CSV UTF-8")
    for start, separator in itertools.product(numbers, _SEPARATORS):
        with contextlib.closing(read_lines(path, tolerant=True)) as lines:
            rest = itertools.islice(enumerate(lines, 1), start - 1, None)
            line, cells = next(isolated_records(path, rest, separator, None, Tolerance()), (0, None))
        if len(header := names_of(cells or [])) > 1:
            try:
                return interpret(_sheet(path, separator, line, tolerance))
            except InputError as error:
                widest, refusal = max((widest, refusal), (len(header), error), key=lambda each: each[0])
    raise refusal


def sheets_in(folder: Path, *, every_kind: bool = False) -> list[tuple[str, Path]]:
    """A folder's CSV files, containers and workbooks. Each comes with its name less the suffix.

    A workbook is listed so that it is refused by name. Unless `every_kind` is wanted, a file is left out
    if one of an earlier kind has its name, as that is the same data saved again.
    """
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    found: list[tuple[str, Path]] = []
    for kind in _NAMES:
        taken = set() if every_kind else {name for name, _ in found}
        found += [
            (match[1], path)
            for path in paths
            if (match := kind.fullmatch(path.name)) and match[1] not in taken
        ]
    return found


def read_list(path: Path, heading: re.Pattern[str], word: str = "name") -> list[tuple[int, str]]:
    """The lines and cells of the column under `heading`. A file of one column needs no heading."""
    _check_kind(path)
    with contextlib.closing(read_lines(path)) as lines:
        sample = list(itertools.islice(filter(str.strip, lines), _SAMPLE_LINES))
    separator = max(_SEPARATORS, key=lambda separator: _even_lines(sample, separator))
    rows = list(itertools.islice(_filled(read_records(path, read_lines(path), separator)), MAX_LISTED + 1))
    if len(rows) > MAX_LISTED:
        raise InputError(f"{path} has more than {MAX_LISTED:,} rows")
    headings = [
        (match.lastindex or 0, at, column)
        for at, (_, cells) in enumerate(rows[:_SAMPLE_LINES])
        for column, cell in enumerate(cells)
        if (match := heading.fullmatch(cell.strip()))
    ]
    if not headings and any(cell.strip() for _, cells in rows for cell in cells[1:]):
        raise InputError(f"{path} has several columns: add a header line that names one of them `{word}`")
    # An earlier group of the pattern is the better heading.
    _, at, column = min(headings, default=(0, -1, 0))
    cells = ((line, "".join(cells[column : column + 1]).strip()) for line, cells in rows[at + 1 :])
    return [(line, cell) for line, cell in cells if cell and not heading.fullmatch(cell)]


def is_store(path: Path) -> bool:
    """Whether it is where a gateway keeps live readings."""
    return path.suffix == Path(STORE).suffix


def _check_kind(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder: name one of its files")
    if path.suffix[1:].lower() in _WORKBOOKS:
        raise InputError(f"{path} is a workbook: save it as CSV")
    check_compression_ratio(path)


def _first_lines(path: Path, tolerance: Tolerance | None) -> dict[int, str]:
    """The first lines that hold anything, by number."""
    with contextlib.closing(read_lines(path, tolerant=bool(tolerance))) as lines:
        filled = (
            (number, line) for number, line in enumerate(lines, 1) if line.strip(_SEPARATORS + ' "\r\n')
        )
        sample = dict(itertools.islice(filled, _SAMPLE_LINES))
    if not sample:
        raise InputError(f"{path} is empty: it needs a header and rows of readings")
    return sample


def _filled(records: Iterable[Record]) -> Iterator[tuple[int, list[str]]]:
    return ((line, cells) for line, cells in records if cells and not is_blank(cells))


def _fullness(cells: list[str]) -> int:
    return 1 + sum(bool(cell.strip()) for cell in cells[1:])


def _first_rows(path: Path, separator: str, tolerance: Tolerance | None) -> Iterator[tuple[int, list[str]]]:
    with contextlib.closing(read_lines(path, tolerant=bool(tolerance))) as lines:
        records: Iterable[Record] = (
            isolated_records(path, enumerate(lines, 1), separator, None, tolerance)
            if tolerance
            else read_records(path, lines, separator)
        )
        yield from itertools.islice(_filled(records), _SAMPLE_LINES)


def _has_headings(cells: list[str]) -> bool:
    return sum(bool(_HEADING.search(cell)) for cell in cells) > 1


def _even_lines(lines: list[str], separator: str) -> int:
    """How many lines this separator cuts into the same number of cells."""
    unquoted = ("".join(line.split('"')[::2]) for line in lines)
    counts = Counter(line.count(separator) for line in unquoted if separator in line)
    return max(counts.values(), default=0)
