"""Readings with no stamp of their own, across boots and settings of the gateway's clock."""

import contextlib
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from wattveil_edge.readings.live.arrivals import Arrivals
from wattveil_edge.readings.live.clock import Clock
from wattveil_edge.readings.store.database import ReadingStore
from wattveil_edge.readings.store.reading import Feed, Moment, Reading

DAY = 86_400
MARCH = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp())
POWER = Feed("power", ("",))


class Gateway:
    """A gateway whose clock is `error_s` ahead, and the readings that truly came."""

    def __init__(self, store):
        self.store, self.now_s, self.truth = store, MARCH, []

    def boot(self, error_s, off_s=120):
        self.now_s += off_s
        self.booted_s, self.error_s = self.now_s, error_s
        self.restart()

    def restart(self):
        self.arrivals = Arrivals(self.store, ZoneInfo("Europe/Madrid"), self.clock())

    def clock(self):
        return Clock(str(self.booted_s), self.now_s - self.booted_s, self.now_s + self.error_s)

    def set_clock(self, error_s):
        self.error_s = error_s
        self.arrivals.watch(self.clock())

    def run(self, hours):
        for _ in range(hours):
            self.now_s += 3600
            self.truth.append((self.now_s, len(self.truth)))
            self.arrivals.watch(clock := self.clock())
            self.arrivals.add(POWER, [Reading("a", "", None, self.truth[-1][1], clock.uptime_s)])
            self.store.expire(30)
            self.arrivals.expire(30)

    def read(self):
        minutes, _, values = self.store.series(1)
        return list(zip((60 * minutes).round().tolist(), values.tolist(), strict=True))

    def logged(self):
        with self.store.transaction() as sql:
            return sql.execute("SELECT count(*) FROM arrivals").fetchone()[0]


@pytest.fixture
def gateway(tmp_path):
    """It has run for four days with the right time."""
    with contextlib.closing(ReadingStore(tmp_path / "readings.sqlite", create=True)) as store:
        (gateway := Gateway(store)).boot(0)
        gateway.run(96)
        yield gateway


def test_a_reading_gets_the_time_of_its_arrival_in_the_sites_zone(gateway):
    assert gateway.read() == gateway.truth and set(gateway.store.series(1)[1]) == {60}


@pytest.mark.parametrize("error_s", [-MARCH, -3 * DAY, -3600, 80 * 365 * DAY])
def test_readings_wait_while_the_clock_is_evidently_wrong_although_the_program_restarts(gateway, error_s):
    gateway.boot(error_s)
    gateway.run(50)
    gateway.restart()
    gateway.run(50)
    assert gateway.read() == gateway.truth[:96]
    gateway.set_clock(0)
    assert gateway.read() == gateway.truth


@pytest.mark.parametrize(("error_s", "off_s"), [(-DAY, DAY), (5000, 120), (3000 * DAY, 120)])
def test_readings_are_dated_anew_if_a_credible_clock_proves_wrong(gateway, error_s, off_s):
    gateway.boot(error_s, off_s)
    gateway.run(160)
    assert gateway.read()[-1][0] == gateway.now_s + error_s
    gateway.set_clock(0)
    assert gateway.read() == gateway.truth


def test_dating_anew_leaves_the_readings_that_have_their_own_stamp(gateway):
    gateway.store.add(POWER, [Reading("a", "", Moment(MARCH + 5400, 0), -1.0)])
    gateway.set_clock(600)
    assert gateway.read() == sorted([(MARCH + 5400, -1), *((at + 600, kw) for at, kw in gateway.truth)])


@pytest.mark.parametrize("error_s", [-MARCH, -3 * DAY])
def test_a_clock_that_goes_wrong_while_running_is_ignored(gateway, error_s):
    gateway.run(100)
    gateway.set_clock(error_s)
    gateway.run(100)
    assert gateway.read() == gateway.truth


@pytest.mark.parametrize(("boots", "hours"), [(1, 170), (8, 24)])
def test_a_boot_that_was_ahead_holds_later_readings_for_only_a_week(gateway, boots, hours):
    gateway.boot(20 * DAY)
    gateway.run(3)
    for _ in range(boots):
        gateway.boot(0)
        gateway.run(hours)
    assert gateway.read()[96:-3] == gateway.truth[99:]


def test_readings_of_a_boot_that_never_learnt_the_time_are_kept_and_never_guessed(gateway):
    gateway.boot(-MARCH)
    gateway.run(5)
    gateway.boot(0)
    gateway.run(24)
    assert gateway.arrivals.stranded() == 5 and gateway.read() == gateway.truth[:96] + gateway.truth[101:]
    gateway.run(24 * 30)
    assert gateway.arrivals.stranded() == 0


def test_the_log_holds_a_week_while_the_clock_is_right(gateway):
    gateway.boot(0)
    gateway.run(24 * 10)
    assert gateway.logged() == 24 * 7 + 1
