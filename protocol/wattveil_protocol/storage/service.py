"""What `serve` and `edge` share: one process a folder, a log, and a file for `status`."""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from wattveil_protocol.codec import converter
from wattveil_protocol.errors import InputError
from wattveil_protocol.machine import LogMessage
from wattveil_protocol.storage.files import write_file

_LIVE_FILE, _LIVE_VERSION = "status.json", 2
_LIVE_GAP_S = 1.0
# `is_locked` holds the lock for an instant, so a service that starts just then tries again.
_LOCK_TRIES, _LOCK_GAP_S = 10, 0.05


@contextlib.contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """The kernel drops the lock when the process ends, however it ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        for _ in range(_LOCK_TRIES):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(_LOCK_GAP_S)
        else:
            raise InputError(refusal)
        yield
    finally:
        os.close(descriptor)


def is_locked(folder: Path) -> bool:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def timestamp(time_s: float) -> str:
    return datetime.fromtimestamp(time_s).astimezone().isoformat(timespec="seconds")


class Journal:
    """A context manager. It logs one line an event, and keeps the present and the last error on disk."""

    def __init__(self, folder: Path, log: Callable[[str], None]) -> None:
        self._folder, self._log = folder, log
        self._live: dict[str, Any] = {"version": _LIVE_VERSION, "last_error": None}
        with contextlib.suppress(InputError):  # Nothing rests on this file, so a service writes it anew.
            self._live["last_error"] = read_live(folder).get("last_error")
        self._written: dict[str, Any] = {}
        self._due_at = 0.0
        for draft in folder.glob(".*.part"):  # Left by a process that was killed while it wrote.
            with contextlib.suppress(OSError):
                draft.unlink()

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, InputError):
            self._remember(str(error))
        self._write()

    def note(self, note: LogMessage) -> None:
        text = "".join(filter(str.isprintable, note.text))
        # A log on a full disk must not hide the error that names the cause.
        with contextlib.suppress(OSError):
            self._log(f"{timestamp(time.time())} {'WARNING' if note.warning else 'INFO'} {text}")
        if note.warning:
            self._remember(text)

    def show(self, present: Callable[[], Mapping[str, Any]]) -> None:
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + _LIVE_GAP_S
            self._live.update(present())
            self._write()

    def _remember(self, text: str) -> None:
        self._live["last_error"] = {"time": timestamp(time.time()), "text": text}

    def _write(self) -> None:
        if self._live != self._written:
            with contextlib.suppress(InputError):  # Nothing rests on this file, and it is tried again.
                write_file(self._folder / _LIVE_FILE, json.dumps(self._live))
                self._written = dict(self._live)


@dataclass(frozen=True)
class _LastError:
    time: str
    text: str


@dataclass(frozen=True)
class _StatusFile:
    """The type of all that either service may show."""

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

    def __post_init__(self) -> None:
        if not all(isinstance(count, int) for count in (self.live or {}).values()):
            raise TypeError("the counts of live readings are not numbers")


def read_live(folder: Path) -> dict[str, Any]:
    """What a service last showed, or nothing."""
    path = folder / _LIVE_FILE
    try:
        live: dict[str, Any] = json.loads(path.read_bytes())
        if live["version"] > _LIVE_VERSION:
            return {}
        converter.structure(live, _StatusFile)
    except OSError:
        return {}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise InputError(f"{path} is damaged: delete it, as nothing else rests on it") from None
    return live
