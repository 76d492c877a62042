"""Meters' messages, and a listener that takes them from a real broker."""

import contextlib
import json
import sqlite3

from tests.rigs.brokers import wait_for
from wattveil_edge.readings.live import listener as listening
from wattveil_edge.readings.live.settings import Live
from wattveil_protocol.machine import Publish
from wattveil_protocol.settings.data import Data

MARCH = 1_772_323_200


def telemetry(name, quarter):
    body = {"Time": MARCH + 900 * quarter, "ENERGY": {"Total": quarter / 4}}
    return Publish(f"tele/{name}/SENSOR", json.dumps(body).encode())


def count_readings(folder):
    with contextlib.closing(sqlite3.connect(folder / "readings.sqlite")) as sql:
        return sql.execute("SELECT count(*) FROM readings").fetchone()[0]


@contextlib.contextmanager
def listener_on(site, folder, mapping="tasmota", **settings):
    live = Live(mapping=mapping, **settings).resolved()
    with listening.Listener(live, Data(), site, "gw0", folder / "readings.sqlite") as listener:
        wait_for(lambda: listener.connected)
        yield listener
