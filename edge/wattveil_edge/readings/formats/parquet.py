"""Apache Parquet, through pyarrow. It is too large for a gateway's install, and so is an extra."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from wattveil_edge.readings.source import Fault, Source
from wattveil_edge.readings.tables.blocks import PADDING, Row, RowBlock
from wattveil_edge.readings.tables.files import check_length
from wattveil_edge.readings.tables.header import names_of
from wattveil_edge.readings.tables.table import MAX_COLUMNS, Position, Table
from wattveil_protocol.errors import InputError

_CELLS_AT_ONCE = 50_000
_MAX_GROUP_BYTES = 1_000_000_000


def find_tables(source: Source, file: IO[bytes], by_header: bool) -> Iterator[Table]:
    """The file's one table, whose schema is its header."""
    with _opened(source.path, file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        if any(group.total_byte_size > _MAX_GROUP_BYTES for group in groups):
            raise InputError(
                f"{source.path} has a row group of over {_MAX_GROUP_BYTES:,} bytes: write it in smaller ones"
            )
        header = names_of(parquet.schema_arrow.names)
    if not 0 < len(header) <= MAX_COLUMNS:
        raise InputError(f"{source.path} has no columns, or more than {MAX_COLUMNS:,} columns")
    yield Table(source, file, _read_blocks, header)


@contextlib.contextmanager
def _opened(path: Path, file: IO[bytes]) -> Iterator[Any]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(
            f'{path} is a Parquet file: pip install "wattveil[parquet]", or save it as CSV'
        ) from None
    try:
        yield pyarrow.parquet.ParquetFile(file)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a flat table in Parquet: {str(error)[:200]}") from None


def _read_blocks(table: Table) -> Iterator[RowBlock]:
    position, characters, width = Position(table.header_line), 0, len(table.header)
    with _opened(table.path, table.file) as parquet:
        for batch in filter(len, parquet.iter_batches(_CELLS_AT_ONCE // width + 1)):
            block, is_text = _block_of(batch.columns[:width], position)
            check_length(table.path, characters := characters + len(block.text) + block.starts.size)
            position.line += len(block)
            if is_text and not table.needs_sifting(block):
                position.place += len(block)
                yield block
            else:
                yield from table.sifted(_rows(table.path, block), position)


def _block_of(columns: list[Any], position: Position) -> tuple[RowBlock, bool]:
    """The columns' cells in Arrow's own memory layout, and whether all of them are plain text."""
    import pyarrow

    as_bytes = (each if "binary" in str(each.type) else each.cast("string") for each in columns)
    cells = pyarrow.concat_arrays([each.cast("binary") for each in as_bytes])
    _, offsets, data = cells.buffers()
    edges = len(PADDING) + np.frombuffer(offsets, np.int32, len(cells) + 1)
    text = data.to_pybytes()[: edges[-1] - len(PADDING)]
    starts, stops = (each.reshape(len(columns), -1).T for each in (edges[:-1], edges[1:]))
    counts = np.arange(1, len(starts) + 1, dtype=np.int64)
    block = RowBlock(PADDING + text + PADDING, starts, stops, position.line + counts, position.place + counts)
    try:
        cells.cast("string")
    except pyarrow.ArrowInvalid:
        return block, False
    return block, b"\0" not in text


def _rows(path: Path, block: RowBlock) -> Iterator[Row | Fault]:
    """Bytes that are no text cost only their own row."""
    for line, starts, stops in zip(
        block.lines.tolist(), block.starts.tolist(), block.stops.tolist(), strict=True
    ):
        try:
            yield line, [block.text[start:stop].decode() for start, stop in zip(starts, stops, strict=True)]
        except UnicodeDecodeError:
            yield Fault(path, "it is not UTF-8 text", "Correct or remove the row", line)
