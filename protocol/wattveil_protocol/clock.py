"""A check on this machine's clock. A Raspberry Pi has no battery, and may start in 1970."""

import time
from dataclasses import replace
from datetime import date, timedelta

from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.study import Settings

# Wattveil did not exist before this day, so a clock that says so has not been set.
EARLIEST_DAY = date(2025, 1, 1)


def today() -> date:
    """Today's date, for a decision that will last. A clock that has not been set is refused."""
    if (day := date.fromtimestamp(time.time())) < EARLIEST_DAY:
        raise InputError(f"this machine's clock says {day}: set it, or wait until it is set, and start again")
    return day


def with_window_closed(settings: Settings) -> Settings:
    """For a study that starts today: readings that arrive from now on are not trained on."""
    if settings.window.grows:
        return settings
    last_day = settings.window.last_day or today() - timedelta(days=1)
    return replace(settings, window=replace(settings.window, last_day=last_day))
