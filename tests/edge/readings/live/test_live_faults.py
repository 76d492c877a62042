"""Live readings under wrong clocks and faulty meters, through a real Mosquitto."""

import contextlib
import json
import random
import time
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.rigs.brokers import mosquitto_running, wait_for
from wattveil_edge.readings.buildings.stored import read_series
from wattveil_edge.readings.live.listener import Listener
from wattveil_edge.readings.live.settings import Live
from wattveil_edge.readings.meters.households import Meters
from wattveil_edge.readings.signals import HEATING, POWER, SIGNALS
from wattveil_edge.readings.source import Source
from wattveil_edge.readings.store.database import ReadingStore
from wattveil_edge.readings.store.reading import Feed, Moment, Reading
from wattveil_firmware_sim.replay import publish_all
from wattveil_protocol.machine import Publish
from wattveil_protocol.settings.data import Data

DAY = 86_400
MARCH = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp())
REGISTER, SIGNAL = Feed("register", ("",)), Feed("signals", tuple(each.name for each in SIGNALS))


@pytest.fixture
def site(tmp_path):
    with mosquitto_running(tmp_path) as address:
        yield address


@pytest.fixture
def path(tmp_path):
    return tmp_path / "readings.sqlite"


@pytest.fixture
def set_clock(monkeypatch):
    def set_to(time_s):
        ahead_s = time_s - time.monotonic()
        monkeypatch.setattr(time, "time", lambda: time.monotonic() + ahead_s)

    return set_to


@contextlib.contextmanager
def listening(site, path, **live):
    with Listener(Live(**live).resolved(), Data(), site, "gw0", path) as listener:
        wait_for(lambda: listener.connected)
        yield listener


def deliver(listener, site, messages):
    total = listener.counts.total() + len(messages)
    publish_all(messages, site, 1e5)
    wait_for(lambda: listener.counts.total() == total)


def telemetry(name, time_s, kwh=1.0, topic=None):
    body = {"id": name, "Time": datetime.fromtimestamp(time_s, UTC).isoformat(), "ENERGY": {"Total": kwh}}
    return Publish(topic or f"tele/{name}/SENSOR", json.dumps(body).encode())


def stored(path, name, building=False):
    """Unix times and values."""
    with contextlib.closing(ReadingStore(path)) as store:
        ((_, numbers),) = store.by_id(building=building)[name]
        minutes, _, values = store.series(*numbers.values())
    return (60 * minutes).round().tolist(), values.tolist()


def add(path, feed, readings):
    with contextlib.closing(ReadingStore(path, create=True)) as store:
        store.add(feed, readings)


def hourly(name, first_s, days, offset=0):
    kwh = np.cumsum(np.random.default_rng(0).uniform(0, 2, 24 * days + 1)).tolist()
    return [Reading(name, "", Moment(first_s + 3600 * at, offset), each) for at, each in enumerate(kwh)]


def days_of(path, name):
    """The kWh of each day that is no gap."""
    (batch,) = (each for each in Meters(Source(path)).batches() if name in each.ids)
    row = batch.values[batch.ids.index(name)].tolist()
    return {batch.first_day + at: kwh for at, kwh in enumerate(row) if not np.isnan(kwh)}


def expire(site, path, keep_days):
    with listening(site, path, mapping="tasmota", keep_days=keep_days):
        pass


@pytest.mark.parametrize(
    ("count", "clock_s"),
    [(500, 60), (288, MARCH), (500, MARCH + 4000 * DAY)],
    ids=["in 1970", "three days behind", "far ahead"],
)
def test_no_queued_reading_is_lost_to_the_gateways_clock(site, path, set_clock, count, clock_s):
    times = [MARCH + 900 * at for at in range(count)]
    expire(site, path, 1100)  # From now on the broker queues for this gateway.
    publish_all([telemetry("a", each) for each in times], site, 1e5)
    set_clock(clock_s)
    with listening(site, path, mapping="tasmota") as listener:
        wait_for(lambda: listener.counts.total() == count)
    assert listener.counts["bad"] == 0
    expire(site, path, 1100)
    assert stored(path, "a")[0] == times


@pytest.mark.parametrize("clock_s", [60, MARCH - 3 * DAY, MARCH + 400 * DAY])
def test_a_reading_with_no_stamp_gets_its_true_time_once_the_clock_is_set(site, path, set_clock, clock_s):
    set_clock(clock_s)
    with listening(site, path, mapping="building") as listener:
        deliver(listener, site, [Publish("building/hvac_power_w", b"900")])
    set_clock(MARCH + 300)
    with listening(site, path, mapping="building"):
        pass
    assert stored(path, "gw0", building=True) == ([pytest.approx(MARCH + 270, abs=31)], [900])


def test_one_meters_later_readings_expire_none_of_anothers(site, path):
    add(path, REGISTER, hourly("a", MARCH - 100 * DAY, 20))
    before = days_of(path, "a")
    add(path, REGISTER, hourly("b", MARCH, 20))
    expire(site, path, 30)
    assert days_of(path, "a") == before and len(before) == 20


@pytest.mark.parametrize("ahead_days", [[5], [200], [200, 9000]])
def test_a_lone_stamp_in_the_future_neither_expires_nor_lengthens_its_meters_history(site, path, ahead_days):
    add(path, REGISTER, hourly("a", MARCH, 20))
    before = stored(path, "a")
    add(path, REGISTER, [Reading("a", "", Moment(MARCH + (20 + each) * DAY, 0), 9.0) for each in ahead_days])
    expire(site, path, 20)
    assert stored(path, "a") == before


def test_a_meter_that_comes_back_is_read_and_expires_its_past_only_after_ten_days(site, path):
    add(path, REGISTER, hourly("a", MARCH - 100 * DAY, 20) + hourly("a", MARCH, 2))
    expire(site, path, 30)
    assert len(days_of(path, "a")) == 22
    add(path, REGISTER, hourly("a", MARCH, 10))
    expire(site, path, 30)
    assert len(days_of(path, "a")) == 10


@pytest.mark.parametrize("offset", [0, 120, -300])
def test_expiry_changes_no_day_that_it_leaves(site, path, offset):
    add(path, REGISTER, hourly("a", MARCH - 60 * offset + 1800, 30, offset))
    before = days_of(path, "a")
    expire(site, path, 12)
    after = days_of(path, "a")
    assert len(after) == 12 and after == pytest.approx({day: before[day] for day in after}, rel=1e-12)


def test_a_setpoint_outlasts_the_expiry_of_the_message_that_set_it(site, path):
    power = [Reading("gw0", "hvac_power_w", Moment(MARCH + 900 * at, 0), 1.0) for at in range(96 * 20)]
    add(path, SIGNAL, [Reading("gw0", SIGNALS[HEATING].name, Moment(MARCH, 0), 21.0), *power])
    expire(site, path, 5)
    series, _ = read_series(Source(path))
    assert series.values[:, [HEATING, POWER]].tolist() == [[21, 1]] * (96 * 6)


@pytest.mark.parametrize("shared_topic", [None, "tele/all/SENSOR"])
def test_a_chatty_meter_uses_up_only_its_own_allowance(site, path, shared_topic):
    live = {"mapping": "tasmota", "most_per_s": 0.1, "id_field": "id" if shared_topic else ""}
    with listening(site, path, **live) as listener:
        for name, count in (("chatty", 50), ("quiet", 5)):
            messages = [telemetry(name, MARCH + 900 * at, topic=shared_topic) for at in range(count)]
            deliver(listener, site, messages)
    assert len(stored(path, "quiet")[0]) == 5 and len(stored(path, "chatty")[0]) < 15


def test_one_meters_bad_messages_do_not_keep_anothers_out_of_the_log(site, path):
    with listening(site, path, mapping="tasmota") as listener:
        deliver(listener, site, [Publish(f"tele/{name}/SENSOR", b"{") for name in "a" * 300 + "b"])
    texts = [note.text for note in listener.notes]
    assert "tele/b/SENSOR" in texts[-1] and len(texts) < 20


@pytest.mark.parametrize("values", ["register", "energy", "power"])
def test_whatever_other_meters_send_a_meters_days_stay_the_same(site, path, values):
    feed, rng = Feed(values, ("",)), random.Random(0)
    add(path, feed, hourly("a", MARCH, 20))
    before = days_of(path, "a")
    for name in range(300):
        first, span = MARCH + rng.randint(-9000, 4000) * DAY, rng.choice([60, 4000, DAY, 9 * DAY, 200 * DAY])
        moments = [Moment(first + rng.randrange(span), rng.choice([0, -1439, 1439])) for _ in range(name % 9)]
        add(path, feed, [Reading(str(name), "", each, rng.choice([0, -5, 3, 9e14])) for each in moments])
    expire(site, path, 30)
    assert days_of(path, "a") == before
