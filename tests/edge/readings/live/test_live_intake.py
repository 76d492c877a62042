"""Bursts, kills and older brokers, and what `status` shows of the intake."""

import contextlib
import json
import sqlite3

import pytest
from click.testing import CliRunner

import wattveil
from tests.rigs.brokers import mosquitto_running, publish_burst, wait_for
from tests.rigs.live import count_readings, listener_on, telemetry
from wattveil.cli import main
from wattveil_edge.engine.device import Device
from wattveil_edge.readings.live import listener as listening
from wattveil_edge.readings.store.database import ReadingStore
from wattveil_firmware_sim.replay import publish_all
from wattveil_protocol.machine import Publish
from wattveil_server.embedded_broker import embedded_broker

pytestmark = pytest.mark.real_time


def test_a_burst_outlasts_mosquittos_default_queue_although_the_gateway_stalls(mosquitto, tmp_path):
    with (
        listener_on(mosquitto, tmp_path) as listener,
        contextlib.closing(sqlite3.connect(tmp_path / "readings.sqlite")) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        publish_burst(mosquitto, [telemetry(at % 100, at // 100) for at in range(20_000)])
        other.rollback()
        wait_for(lambda: listener.counts["taken"] == 20_000)
    assert count_readings(tmp_path) == 20_000


@pytest.mark.parametrize("is_killed", [True, False])
def test_messages_that_wait_to_be_stored_are_not_lost(mosquitto, tmp_path, monkeypatch, is_killed):
    with monkeypatch.context() as patch:
        patch.setattr(listening.Pace, "is_due", lambda *_: False)
        if is_killed:  # Then nothing is stored on the way out.
            patch.setattr(ReadingStore, "syncing", lambda *_: int("killed"))
        with listener_on(mosquitto, tmp_path) as listener:
            publish_all(
                [*(telemetry("a", at) for at in range(5)), Publish("tele/a/SENSOR", b"{")], mosquitto, 1e5
            )
            wait_for(lambda: listener.counts["bad"])
            assert count_readings(tmp_path) == 0
    with listener_on(mosquitto, tmp_path) as listener:
        publish_all([telemetry("a", 5)], mosquitto, 1e5)
        wait_for(lambda: count_readings(tmp_path) == 6)
    assert listener.counts["taken"] == (6 if is_killed else 1)


def test_a_backlog_does_not_wait_for_the_store_although_the_broker_sends_one_message_at_a_time(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(listening.Pace, "is_due", lambda *_: False)
    monkeypatch.setattr("wattveil_edge.readings.live.session.MAX_RECEIVE", 1)
    with mosquitto_running(tmp_path) as site, listener_on(site, tmp_path) as listener:
        publish_burst(site, [*(telemetry("a", at) for at in range(95)), Publish("tele/a/SENSOR", b"{")])
        wait_for(lambda: listener.counts["bad"])
    assert count_readings(tmp_path) == 95


def test_a_broker_that_knows_only_mqtt_3_serves_too(tmp_path, monkeypatch):
    monkeypatch.setattr("wattveil_edge.readings.live.session.PATIENCE_S", 0.2)
    with embedded_broker() as site, listener_on(site, tmp_path) as listener:
        publish_all([telemetry("a", at) for at in range(30)], site, 1e5)
        wait_for(lambda: listener.counts["taken"] == 30)
    assert [note.text.endswith("over MQTT 3.1.1") for note in listener.notes] == [True]


def test_other_devices_and_gaps_are_not_bad_messages(mosquitto, tmp_path):
    lamp, gap = Publish("zigbee2mqtt/lamp", b'{"state":"ON"}'), Publish("zigbee2mqtt/a", b'{"energy":null}')
    with listener_on(mosquitto, tmp_path, "zigbee2mqtt") as listener:
        publish_all([lamp, lamp, gap], mosquitto, 1e5)
        wait_for(lambda: listener.counts["skipped"] == 3)
    assert [note.warning for note in listener.notes if "lamp" in note.text] == [False]


def test_a_new_reading_does_not_make_the_gateway_greet_the_server(trial, mosquitto, monkeypatch):
    """A meter may report only while energy is used, so such a greeting would show when someone is at home."""
    folder, prompts = trial.create(1).device("gw0"), []
    monkeypatch.setattr(Device, "try_again", lambda _: prompts.append("hello"))
    live = {"live.url": str(mosquitto), "live.mapping": "tasmota", "live.refresh_s": 1}
    trial.thread("gw0", wattveil.edge, folder, settings=live)
    trial.await_log("gw0", "taking live readings")
    publish_all([telemetry("flat-17", 4 * hour) for hour in range(30 * 24)], mosquitto, 1e5)
    wait_for(lambda: (scores := folder / "scores.csv").exists() and "flat-17" in scores.read_text())
    assert prompts == []


def test_status_shows_a_loss_to_the_owner_alone_until_the_household_is_forgotten(trial, mosquitto):
    folder = trial.create(1).device("gw0")
    trial.thread(
        "gw0", wattveil.edge, folder, settings={"live.url": str(mosquitto), "live.mapping": "tasmota"}
    )
    trial.await_log("gw0", "taking live readings")
    messages = [telemetry("whole", at) for at in range(101)]
    messages += [telemetry("Lossy-17", at) for at in range(101) if not 40 <= at < 65]
    publish_all(messages, mosquitto, 1e5)
    counts = {"taken": 177, "skipped": 0, "bad": 0, "connected": True}
    wait_for(lambda: wattveil.status(folder)["live"] == counts)
    assert [(each["id"], each["share"]) for each in wattveil.status(folder)["coverage"]] == [
        ("Lossy-17", 0.75),
        ("whole", 1),
    ]
    shown, scraped = (
        CliRunner().invoke(main, ["status", str(folder), *more]).output for more in ([], ["--prometheus"])
    )
    inspected = CliRunner().invoke(main, ["inspect", str(folder / "readings.sqlite"), "--task", "load"])
    assert inspected.exit_code == 0 and "[data]" not in inspected.output
    assert "Lossy-17  75.0%" in shown and "1 of 2 series" in shown
    assert "wattveil_running 1" in scraped and not any(each in scraped for each in ("Lossy", "0.75", "177"))
    assert json.loads((folder / "status.json").read_text())["live"] == {"connected": True}
    wattveil.forget(folder, "Lossy-17")
    trial.stop("gw0")
    assert [each["id"] for each in wattveil.status(folder)["coverage"]] == ["whole"]
    assert [path.name for path in folder.iterdir() if b"Lossy" in path.read_bytes()] == []
