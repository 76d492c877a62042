"""`readings.sqlite` when it is damaged, missing, or from release 0.1.0."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

import wattveil
from wattveil_edge.readings.live.history import import_file
from wattveil_edge.readings.live.listener import Listener
from wattveil_edge.readings.live.settings import Live
from wattveil_edge.readings.store.database import Feed, ReadingStore
from wattveil_edge.readings.store.reading import Moment, Reading
from wattveil_protocol.settings.data import Data
from wattveil_protocol.transport.broker_address import BrokerAddress

RELEASED = Path(__file__).parents[1] / "released/0.1.0"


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


def test_a_store_of_the_first_release_is_read_as_it_is_and_migrated_whole(tmp_path):
    released = RELEASED / "device/readings.sqlite"
    path = Path(shutil.copy(released, tmp_path))
    features = list(wattveil.features(path))
    assert path.read_bytes() == released.read_bytes() and len(features) == 5
    queries = [f"SELECT * FROM {table}" for table in ("readings", "series", "labels")]
    rows = [execute(path, each) for each in queries]
    start_gateway(path)
    assert execute(path, "PRAGMA user_version") == [(2,)]
    assert [execute(path, each) for each in queries] == rows and list(wattveil.features(path)) == features


def test_a_long_series_is_read_whole_while_another_connection_writes(tmp_path):
    times = range(1_700_000_000, 1_700_012_000)
    with contextlib.closing(ReadingStore(path := tmp_path / "readings.sqlite", create=True)) as writer:
        writer.add(Feed("energy", ("",)), (Reading("a", "", Moment(each, 0), each) for each in times))
        with writer.transaction(), contextlib.closing(ReadingStore(path)) as reader:
            assert reader.series(1)[2].tolist() == list(times)
