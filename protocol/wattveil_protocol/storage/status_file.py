"""`status.json`: what a running service shows to `wattveil status`. Nothing else rests on this file."""

import contextlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from wattveil_protocol.as_json import Omittable, to_json
from wattveil_protocol.clock import timestamp
from wattveil_protocol.codec import converter
from wattveil_protocol.errors import InputError
from wattveil_protocol.storage.files import remove_drafts, write_file

_FILE_NAME, _VERSION = "status.json", 2
_UPDATE_INTERVAL_S = 1.0


@dataclass(frozen=True)
class LastError:
    """The latest error of a service."""

    time: str
    text: str


@dataclass(frozen=True)
class LiveLink:
    """A gateway's link to the broker that brings its live readings."""

    connected: bool = False


@dataclass(frozen=True, kw_only=True)
class ServiceStatus:
    """What only a running service knows. `sources` and `online` are None until it has said what they are."""

    version: int = _VERSION
    last_error: LastError | None = None
    connected: bool = False
    # A gateway's.
    study: str | None = None
    live: LiveLink | None = None
    fault: str = ""
    sources: Omittable[tuple[str, ...]] = None
    # A server's.
    activity: str | None = None
    paused: str | None = None
    online: Omittable[tuple[str, ...]] = None
    late: tuple[str, ...] = ()
    other_data: tuple[str, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)


class StatusFile:
    """The writer of a service's status file. Open it only while holding the folder's lock.

    As a context manager, it stores the `InputError` that ends the service as the last error.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._status, self._due_at = folder, ServiceStatus(), 0.0
        self._written: ServiceStatus | None = None
        self._last_error: LastError | None = None
        with contextlib.suppress(InputError):  # A damaged file is written anew.
            self._last_error = read_status(folder).last_error
        for draft in folder.glob(".*.part"):  # Left by a process that was killed while it wrote.
            with contextlib.suppress(OSError):
                draft.unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, InputError):
            self.set_last_error("; ".join(str(error).splitlines()))
        self._store()

    def update(self, current: Callable[[], ServiceStatus], *, at_once: bool = False) -> None:
        """Stores what `current` returns. Unless `at_once`, it is called at most once a second."""
        if at_once or time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + _UPDATE_INTERVAL_S
            self._status = current()
            self._store()

    def set_last_error(self, text: str) -> None:
        """Notes an error, for the next update to store."""
        self._last_error = LastError(timestamp(time.time()), text)

    def clear_last_error(self) -> None:
        self._last_error = None

    def _store(self) -> None:
        status = replace(self._status, last_error=self._last_error)
        if status != self._written:
            with contextlib.suppress(InputError):  # The next update tries again.
                _write(self._folder, status)
                self._written = status


def read_status(folder: Path) -> ServiceStatus:
    """What a service last showed. It is blank if none has run, or if a later release wrote the file."""
    path = folder / _FILE_NAME
    try:
        stored = json.loads(path.read_bytes())
        return ServiceStatus() if stored["version"] > _VERSION else converter.structure(stored, ServiceStatus)
    except OSError:
        return ServiceStatus()
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise InputError(f"{path} is damaged: delete it, as nothing else rests on it") from None


def scrub_status(folder: Path) -> None:
    """Removes the last error, which may name a household."""
    remove_drafts(folder / _FILE_NAME)
    if (status := read_status(folder)).last_error:
        _write(folder, replace(status, last_error=None))


def _write(folder: Path, status: ServiceStatus) -> None:
    write_file(folder / _FILE_NAME, json.dumps(to_json(status)))
