"""Readings that have arrived, when the gateway is killed or its disk is full."""

import threading
import time

import paho.mqtt.publish
import pytest
from click.testing import CliRunner

import wattveil
from tests.rigs.brokers import wait_for
from tests.rigs.live import count_readings, listener_on, telemetry
from wattveil.cli import main
from wattveil_edge.readings.forgotten import Forgotten
from wattveil_edge.readings.live import listener as listening
from wattveil_edge.readings.store.database import ReadingStore
from wattveil_protocol.errors import InputError
from wattveil_protocol.machine import Publish

pytestmark = pytest.mark.real_time

# A gateway that has run for hours lets its readings wait. This one does so from its start.
PATIENT_GATEWAY = """
import wattveil_edge.readings.live.listener as listener
listener.Pace.is_due = lambda *_: False
"""


def publish(site, messages, qos=0):
    paho.mqtt.publish.multiple([(each.topic, each.payload, qos) for each in messages], site.host, site.port)


def shown_status(folder):
    return CliRunner().invoke(main, ["status", str(folder)]).output


def files_naming(folder, name):
    return [path.name for path in folder.iterdir() if name.encode() in path.read_bytes()]


def test_a_kill_loses_no_reading_at_qos_0_and_brings_back_no_forgotten_one(trial, mosquitto):
    folder = trial.create(1).device("gw0")
    settings = (f"--set=live.url={mosquitto}", "--set=live.mapping=tasmota")
    trial.command("gw0", "edge", folder, *settings, prelude=PATIENT_GATEWAY)
    trial.await_log("gw0", "taking live readings")

    def deliver(quarters, marker):
        readings = [telemetry(name, at) for at in quarters for name in ("Gone-17", "kept")]
        publish(mosquitto, [*readings, Publish(f"tele/{marker}/SENSOR", b"{")])
        trial.await_log("gw0", f"tele/{marker}/SENSOR")

    deliver(range(50), "first")
    wattveil.forget(folder, "Gone-17")
    deliver(range(50, 101), "second")
    trial.kill("gw0")
    assert files_naming(folder, "Gone-17") == []
    with listener_on(mosquitto, folder):
        assert count_readings(folder) == 101


@pytest.fixture
def disk_is_full(monkeypatch):
    """An event. While it is set, the store takes no readings."""
    is_full, with_series = threading.Event(), ReadingStore.with_series

    def refusing(*arguments):
        if is_full.is_set():
            raise InputError("cannot use readings.sqlite: database or disk is full")
        return with_series(*arguments)

    monkeypatch.setattr(ReadingStore, "with_series", refusing)
    monkeypatch.setattr(listening, "STORE_RETRY_S", 0.1)
    return is_full


def test_readings_outlast_a_full_disk_and_status_says_that_they_wait(trial, mosquitto, disk_is_full):
    folder = trial.create(1).device("gw0")
    with listener_on(mosquitto, folder) as listener:
        disk_is_full.set()
        publish(mosquitto, [telemetry("a", at) for at in range(30)])
        wait_for(lambda: "30 readings cannot be stored" in shown_status(folder))
        disk_is_full.clear()
        wait_for(lambda: listener.counts["taken"] == 30)
    assert count_readings(folder) == 30 and "cannot be stored" not in shown_status(folder)
    assert sum("disk is full" in note.text for note in listener.notes) == 1


@pytest.mark.parametrize("qos", [0, 1])
def test_a_reading_with_no_room_is_left_with_the_broker_or_else_shown_as_lost(
    trial, mosquitto, disk_is_full, monkeypatch, qos
):
    monkeypatch.setattr("wattveil_edge.readings.store.inbox.SIZE_BYTES", 1000)
    folder = trial.create(1).device("gw0")
    with listener_on(mosquitto, folder) as listener:
        disk_is_full.set()
        publish(mosquitto, [*(telemetry("a", at) for at in range(100)), Publish("tele/a/SENSOR", b"{")], qos)
        wait_for(lambda: listener.counts["bad"] and "cannot be stored" in shown_status(folder))
        disk_is_full.clear()
        wait_for(lambda: count_readings(folder) + wattveil.status(folder)["inbox"]["lost"] == 100)
    with listener_on(mosquitto, folder):  # The count outlasts a restart.
        lost = 100 - count_readings(folder)
        assert (f"{lost} readings found no room" in shown_status(folder)) == (lost > 0) == (qos == 0)


def test_more_readings_than_the_inbox_holds_are_all_stored(mosquitto, tmp_path, monkeypatch):
    monkeypatch.setattr("wattveil_edge.readings.store.inbox.SIZE_BYTES", 1000)
    monkeypatch.setattr(listening.Pace, "is_due", lambda *_: False)
    with listener_on(mosquitto, tmp_path) as listener:
        publish(mosquitto, [*(telemetry("a", at) for at in range(100)), Publish("tele/a/SENSOR", b"{")])
        wait_for(lambda: listener.counts["bad"])
    assert count_readings(tmp_path) == 100


def test_coverage_falls_when_no_meters_readings_are_stored_any_more(trial, mosquitto, monkeypatch):
    folder = trial.create(1).device("gw0")
    with listener_on(mosquitto, folder) as listener:
        publish(mosquitto, [telemetry("a", at) for at in range(97)])
        wait_for(lambda: listener.counts["taken"] == 97)
    assert [each["share"] for each in wattveil.status(folder)["coverage"]] == [1]
    tomorrow_s = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow_s)
    assert [each["share"] for each in wattveil.status(folder)["coverage"]] == [pytest.approx(0.5, abs=0.02)]


def test_a_weather_file_that_cannot_be_written_costs_no_reading(mosquitto, tmp_path, monkeypatch):
    def refusing(*_):
        raise InputError("cannot write live-weather.csv: No space left on device")

    monkeypatch.setattr("wattveil_edge.readings.live.intake.add_weather", refusing)
    monkeypatch.setattr(listening.Pace, "is_due", lambda *_: False)
    with listener_on(mosquitto, tmp_path, weather_topic="weather") as listener:
        publish(mosquitto, [telemetry("a", 0), Publish("weather", b"[]"), telemetry("a", 1)])
        publish(mosquitto, [Publish("tele/a/SENSOR", b"{")])
        wait_for(lambda: any("tele/a/SENSOR" in note.text for note in list(listener.notes)))
    assert count_readings(tmp_path) == 2


def test_status_counts_the_readings_that_have_no_date(trial, mosquitto, monkeypatch):
    folder = trial.create(1).device("gw0")
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", time.monotonic)
        with listener_on(mosquitto, folder, "home-assistant") as listener:
            publish(mosquitto, [Publish(f"homeassistant/sensor/{name}/state", b"1") for name in "abc"])
            wait_for(lambda: listener.counts["taken"] == 3)
    assert "3 readings have no date" in shown_status(folder)


def test_the_log_does_not_name_a_forgotten_meter_that_goes_on_publishing(mosquitto, tmp_path):
    with listener_on(mosquitto, tmp_path, most_per_s=0.1) as listener:
        Forgotten().save_with("Gone-17", tmp_path)
        odd = [Publish("tele/Gone-17/SENSOR", each) for each in (b"{", b'{"Time": 1772323200}')]
        too_many = [telemetry("Gone-17", at) for at in range(20)]
        publish(mosquitto, [*odd, *too_many, Publish("tele/last/SENSOR", b"{")])
        wait_for(lambda: any("tele/last/SENSOR" in note.text for note in list(listener.notes)))
    assert [note.text for note in listener.notes if "Gone-17" in note.text] == []
