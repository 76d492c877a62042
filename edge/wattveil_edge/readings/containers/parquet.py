"""Apache Parquet, through pyarrow. It is too large for a gateway's install, and so is an extra."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wattveil_edge.readings.containers import Opener, as_csv
from wattveil_protocol.errors import InputError

_CELLS_AT_ONCE = 50_000
_MAX_GROUP_BYTES = 1_000_000_000


def convert(path: Path, opener: Opener, tolerant: bool) -> Iterator[str]:
    """The file's table as CSV."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(
            f'{path} is a Parquet file: pip install "wattveil[parquet]", or save it as CSV'
        ) from None
    try:
        with opener(path, "rb") as file:
            table = pyarrow.parquet.ParquetFile(file)
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            if any(group.total_byte_size > _MAX_GROUP_BYTES for group in groups):
                raise InputError(
                    f"{path} has a row group of over {_MAX_GROUP_BYTES:,} bytes: write it in smaller ones"
                )
            yield from as_csv(table.schema_arrow.names, ())
            for batch in table.iter_batches(_CELLS_AT_ONCE // len(table.schema_arrow) + 1):
                yield _lines(batch, tolerant).decode(errors="surrogateescape" if tolerant else "strict")
    except (pyarrow.ArrowException, ZeroDivisionError) as error:
        raise InputError(f"{path} is not a flat table in Parquet: {str(error)[:200]}") from None


def _lines(batch: Any, tolerant: bool) -> bytes:
    """If `tolerant`, a row that has no form as text becomes a line that is not UTF-8, and costs no other."""
    import pyarrow.csv

    try:
        pyarrow.csv.write_csv(batch, text := io.BytesIO(), pyarrow.csv.WriteOptions(include_header=False))
    except pyarrow.ArrowInvalid:
        if not tolerant:
            raise
        _lines(batch[:0], False)  # This raises if a column's type is at fault, and no row.
        if not (half := len(batch) // 2):
            return b"\xff\n"
        return _lines(batch[:half], tolerant) + _lines(batch[half:], tolerant)
    return text.getvalue()
