"""A check on this machine's clock. A Raspberry Pi has no battery, and may start in 1970."""

import time
from datetime import date

from wattveil_protocol.errors import InputError

# Wattveil did not exist before this day, so a clock that says so has not been set.
EARLIEST_DAY = date(2025, 1, 1)


def today() -> date:
    """Today's date, for a decision that will last. A clock that has not been set is refused."""
    if (day := date.fromtimestamp(time.time())) < EARLIEST_DAY:
        raise InputError(f"this machine's clock says {day}: set it, or wait until it is set, and start again")
    return day
