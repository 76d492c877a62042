"""`status.json`: what a running service shows to `wattveil status`. Nothing else rests on this file."""

import contextlib
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from wattveil_protocol.clock import timestamp
from wattveil_protocol.codec import converter
from wattveil_protocol.errors import InputError
from wattveil_protocol.storage.files import remove_drafts, write_file

_FILE_NAME, _VERSION = "status.json", 2
_UPDATE_INTERVAL_S = 1.0


class StatusFile:
    """The writer of a service's status file. Open it only while holding the folder's lock.

    As a context manager, it stores the `InputError` that ends the service as the last error.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._status: dict[str, Any] = {"version": _VERSION, "last_error": None}
        with contextlib.suppress(InputError):  # A damaged file is written anew.
            self._status["last_error"] = read_status(folder).get("last_error")
        self._written: dict[str, Any] = {}
        self._due_at = 0.0
        for draft in folder.glob(".*.part"):  # Left by a process that was killed while it wrote.
            with contextlib.suppress(OSError):
                draft.unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, InputError):
            self.set_last_error("; ".join(str(error).splitlines()))
        self._write()

    def update(self, current: Callable[[], Mapping[str, Any]], *, at_once: bool = False) -> None:
        """Stores the fields that `current` returns. Unless `at_once`, it is called at most once a second."""
        if at_once or time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + _UPDATE_INTERVAL_S
            self._status.update(current())
            self._write()

    def set_last_error(self, text: str) -> None:
        """Notes an error, for the next update to store."""
        self._status["last_error"] = {"time": timestamp(time.time()), "text": text}

    def clear_last_error(self) -> None:
        self._status["last_error"] = None

    def _write(self) -> None:
        if self._status != self._written:
            with contextlib.suppress(InputError):  # The next update tries again.
                write_file(self._folder / _FILE_NAME, json.dumps(self._status))
                self._written = dict(self._status)


@dataclass(frozen=True)
class _LastError:
    time: str
    text: str


@dataclass(frozen=True)
class _Fields:
    """Every field that a service may show, with its type."""

    version: int
    last_error: _LastError | None = None
    connected: bool = False
    study: str | None = None
    live: dict[str, Any] | None = None
    activity: str | None = None
    paused: str | None = None
    online: tuple[str, ...] = ()
    late: tuple[str, ...] = ()
    other_data: tuple[str, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)
    fault: str = ""
    sources: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not all(isinstance(count, int) for count in (self.live or {}).values()):
            raise TypeError("the counts of live readings are not numbers")


def read_status(folder: Path) -> dict[str, Any]:
    """What a service last showed, or nothing."""
    path = folder / _FILE_NAME
    try:
        status: dict[str, Any] = json.loads(path.read_bytes())
        if status["version"] > _VERSION:
            return {}
        converter.structure(status, _Fields)
    except OSError:
        return {}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise InputError(f"{path} is damaged: delete it, as nothing else rests on it") from None
    return status


def scrub_status(folder: Path) -> None:
    """Removes the last error, which may name a household."""
    remove_drafts(folder / _FILE_NAME)
    if (status := read_status(folder)).get("last_error"):
        write_file(folder / _FILE_NAME, json.dumps(status | {"last_error": None}))
