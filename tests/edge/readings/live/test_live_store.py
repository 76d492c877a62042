"""`readings.sqlite` when it is damaged, missing, or from an earlier release."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import wattveil
from wattveil_edge.readings.buildings.stored import read_series
from wattveil_edge.readings.live.history import import_file
from wattveil_edge.readings.live.listener import Listener
from wattveil_edge.readings.live.settings import Live
from wattveil_edge.readings.signals import HEATING
from wattveil_edge.readings.source import Source
from wattveil_edge.readings.store.coverage import coverage
from wattveil_edge.readings.store.database import ReadingStore
from wattveil_edge.readings.store.reading import GAP, Feed, Moment, Reading
from wattveil_protocol.settings.data import Data
from wattveil_protocol.transport.broker_address import BrokerAddress

RELEASED = Path(__file__).parents[3] / "released/0.1.0"


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as sql, sql:
        return sql.execute(statement).fetchall()


def start_gateway(path):
    """Up to where it would connect."""
    Listener(Live(mapping="tasmota").resolved(), Data(), BrokerAddress("mqtt", "127.0.0.1", 1), "gw0", path)


@pytest.fixture
def path(tmp_path):
    import_file(RELEASED / "synthetic-meters.csv", Data(), path := tmp_path / "readings.sqlite", None)
    return path


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "missing": Path.unlink,
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "overwritten": lambda path: path.write_bytes(b"x" * 9000),
    "a feed's text": lambda path: execute(path, "UPDATE feeds SET about = replace(about, ':', ';')"),
    "a feed's key": lambda path: execute(path, "UPDATE feeds SET about = replace(about, 'values', 'valuez')"),
    "a feed's kind": lambda path: execute(path, "UPDATE feeds SET about = replace(about, 'gy', 'gi')"),
    "a series' feed": lambda path: execute(path, "UPDATE series SET feed = 65 WHERE number = 2"),
    "the pin": lambda path: execute(path, "UPDATE history_pins SET pinned = replace(pinned, 'kWh', 'kVh')"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_missing_store_is_refused_and_its_remedy_works(path, damage):
    DAMAGE[damage](path)
    for use in (start_gateway, wattveil.inspect):
        with pytest.raises(wattveil.InputError, match=r"readings\.sqlite is (damaged|missing).*Restore"):
            use(path)
    path.unlink(missing_ok=True)
    path.with_name("readings.sqlite.used").unlink()
    start_gateway(path)
    assert execute(path, "SELECT count(*) FROM readings") == [(0,)]


def test_a_reading_that_is_no_longer_a_number_is_refused(path):
    execute(path, "UPDATE readings SET value = 'x' WHERE series = 2")
    with pytest.raises(wattveil.InputError, match="is damaged"):
        wattveil.inspect(path)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_released_store_is_read_as_it_is_and_migrated_whole(tmp_path, release):
    released = RELEASED.with_name(release) / "device/readings.sqlite"
    path = Path(shutil.copy(released, tmp_path))
    features = list(wattveil.features(path))
    assert path.read_bytes() == released.read_bytes() and len(features) == 5
    queries = [f"SELECT * FROM {table}" for table in ("readings", "series", "labels")]
    rows = [execute(path, each) for each in queries]
    start_gateway(path)
    assert execute(path, "PRAGMA user_version") == [(3,)] and execute(path, "PRAGMA page_size") == [(512,)]
    assert [execute(path, each) for each in queries] == rows and list(wattveil.features(path)) == features


def test_a_long_series_is_read_whole_while_another_connection_writes(tmp_path):
    times = range(1_700_000_000, 1_700_012_000)
    with contextlib.closing(ReadingStore(path := tmp_path / "readings.sqlite", create=True)) as writer:
        writer.add(Feed("energy", ("",)), (Reading("a", "", Moment(each, 0), each) for each in times))
        with writer.transaction(), contextlib.closing(ReadingStore(path)) as reader:
            assert reader.series(1)[2].tolist() == list(times)


DAY, MARCH = 86_400, 1_772_323_200


def shares(path, feed, **times):
    with contextlib.closing(ReadingStore(path, create=True)) as store:
        for name, own in times.items():
            store.add(feed, (Reading(name, "", Moment(MARCH + at, 0), 1.0) for at in own))
        return {each.id: each.share for each in coverage(store)}


@pytest.mark.parametrize("values", ["register", "power"])
@pytest.mark.parametrize("step_s", [300, 600, 840, 1200, 3600, DAY])
def test_a_meter_that_has_lost_nothing_is_covered_whatever_its_interval(tmp_path, values, step_s):
    times = [at + at * 7 % 11 for at in range(0, 9 * DAY, step_s)]
    assert shares(tmp_path / "readings.sqlite", Feed(values, ("",)), a=times) == {"a": 1}


def test_coverage_shows_what_each_meter_has_lost_of_the_last_week(tmp_path):
    whole = range(0, 20 * DAY + 1, 900)
    found = shares(
        tmp_path / "readings.sqlite",
        Feed("register", ("",)),
        whole=whole,
        new=whole[-10:],
        mended=[at for at in whole if not DAY < at < 9 * DAY],
        ahead=[*whole, 900 * DAY],
        one=[at for at in whole if at != 18 * DAY],
        across_the_start=[at for at in whole if not 10 * DAY <= at < 15 * DAY],
        silent=whole[: -96 * 3],
        gone=whole[:96],
    )
    lost = {"gone": 1, "silent": (3 * 96 - 1) / 672, "across_the_start": 2 / 7, "one": 1 / 672}
    assert list(found)[:4] == list(lost)
    assert found == pytest.approx({name: 1 - lost.get(name, 0) for name in found}) and len(found) == 8


def test_a_setpoint_does_not_hold_while_its_sensor_is_unavailable(tmp_path):
    values = enumerate([21, GAP, 19, 19])
    readings = [Reading("a", "heating_setpoint_c", Moment(MARCH + 900 * at, 0), each) for at, each in values]
    with contextlib.closing(ReadingStore(path := tmp_path / "readings.sqlite", create=True)) as store:
        store.add(Feed("signals", ("heating_setpoint_c",)), readings)
        assert coverage(store) == []
    np.testing.assert_array_equal(read_series(Source(path))[0].values[:, HEATING], [21, np.nan, 19, 19])
