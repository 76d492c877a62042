"""Opening a file of readings, which may be gzipped."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from wattveil_protocol.errors import InputError

MAX_CHARACTERS = 8_000_000_000
# Readings pack about 5 to 1, and a file of little but gaps 100 to 1.
MAX_PACKING_RATIO, _UNQUESTIONED_BYTES = 200, 4_000_000


@contextlib.contextmanager
def open_bytes(path: Path, *, check_packing: bool = False) -> Iterator[IO[bytes]]:
    """A file's unpacked bytes. Whatever stops them from being read becomes an error that names the file."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() != ".gz":
                yield file
                return
            if check_packing:
                _check_packing(path, file)
                file.seek(0)
            with gzip.open(file) as unpacked:
                yield cast(IO[bytes], unpacked)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}): copy it again") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


@contextlib.contextmanager
def open_text(file: IO[bytes], errors: str) -> Iterator[IO[str]]:
    """An open file's text from its start. The file stays open afterwards."""
    file.seek(0)
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors=errors, newline="")
    try:
        yield text
    finally:
        with contextlib.suppress(ValueError):  # A pass that was left unfinished may end after the file's.
            text.detach()


def check_length(path: Path, characters: int) -> None:
    """Raises if a file has given more text than any set of readings has."""
    if characters > MAX_CHARACTERS:
        raise InputError(f"{path} holds more than {MAX_CHARACTERS:,} characters: split it")


def _check_packing(path: Path, packed: IO[bytes]) -> None:
    """Raises if a gzip file unpacks to an implausible size.

    To unpack is a hundred times quicker than to parse. A damaged file is left for the reader to name.
    """
    with contextlib.suppress(OSError, EOFError, zlib.error), gzip.open(packed) as file:
        mark = packed_mark = 0
        while file.read(1 << 18):
            if file.tell() - mark > _UNQUESTIONED_BYTES:
                if file.tell() - mark > MAX_PACKING_RATIO * (packed.tell() - packed_mark):
                    raise InputError(
                        f"{path} unpacks to over {MAX_PACKING_RATIO} times its size, which readings do not: "
                        "if you trust it, unpack it first"
                    )
                mark, packed_mark = file.tell(), packed.tell()
