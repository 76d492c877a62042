"""The gateway's two clocks: the time of day, which may be wrong, and the uptime, which cannot be."""

import functools
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Clock:
    """The time of day and the uptime, read together.

    One look at both. Uptimes can be compared only within one `boot`.
    """

    boot: str
    uptime_s: float
    time_s: float


def read_clock() -> Clock:
    """Reads both clocks."""
    return Clock(_boot(), uptime_s(), time.time())


def uptime_s() -> float:
    """The seconds since this machine booted."""
    if sys.platform == "linux":  # There, time.monotonic stands still while the machine sleeps.
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()


@functools.cache
def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:  # Then each start of the program counts as a boot.
        return str(uuid.uuid4())
