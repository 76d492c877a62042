"""Noticing that a gateway's files have changed, or are still being written."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

# A file that changed more recently than this may be half written.
_SETTLE_S = 1.0
# A writer may stall for this long, and a file that never rests is taken in this often.
STALL_S = 600.0
# A file that grows by this factor in this time is being copied. Readings that are appended add less.
_COPY_GROWTH, _COPY_CHECK_S = 1.01, 3.0


class FileWatch:
    """Some files or folders, whose changes are each told once."""

    def __init__(self, *paths: Path | None) -> None:
        self._paths = paths
        self._taken = self._seen = _fingerprint(*paths)
        self._rested_at = self._overdue_at = 0.0

    def changed(self) -> bool:
        """True once for each change, as soon as it is seen."""
        before, self._taken = self._taken, _fingerprint(*self._paths)
        return self._taken != before

    def changed_and_rested(self, now: float) -> bool:
        """True once for each change, when the files have come to rest or have gone on changing for long."""
        if self._seen == self._taken:
            self._overdue_at = now + STALL_S
        if (fingerprint := _fingerprint(*self._paths)) != self._seen:
            self._seen, self._rested_at = fingerprint, now + _SETTLE_S
        if self._seen == self._taken or now < min(self._rested_at, self._overdue_at):
            return False
        self._taken = self._seen
        return True


def wait_while_copied(path: Path | None, stop: Callable[[], bool]) -> None:
    """Waits while a file or a folder grows quickly."""
    size, pause_s = _size(path), _SETTLE_S - age_s(path)
    while pause_s > 0 and not stop():
        time.sleep(pause_s)
        before, size = size, _size(path)
        pause_s = _COPY_CHECK_S if size > _COPY_GROWTH * before else 0.0


class _Stat(NamedTuple):
    inode: int
    size: int
    changed_s: float


def _fingerprint(*paths: Path | None) -> list[_Stat]:
    """The state of these files, and of the files in these folders. It is empty if one is missing."""
    try:
        inside = sorted(each for path in paths if path and path.is_dir() for each in path.iterdir())
        found = [path.stat() for path in (*paths, *inside) if path]
    except OSError:
        return []
    return [_Stat(each.st_ino, each.st_size, each.st_mtime) for each in found]


def _size(path: Path | None) -> int:
    return sum(each.size for each in _fingerprint(path))


def age_s(path: Path | None) -> float:
    """How far the latest change is from now. A wrong clock may have put it in the future."""
    return abs(time.time() - max((each.changed_s for each in _fingerprint(path)), default=0.0))
