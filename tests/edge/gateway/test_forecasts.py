"""From live readings and weather to a forecast on the site's broker, with a real gateway and Mosquitto."""

import json
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import wattveil
from tests.rigs.brokers import capturing, mosquitto_running, wait_for
from tests.rigs.buildings import building
from tests.rigs.trials import replace_in
from wattveil_edge.gateway.home_assistant import forecast_messages
from wattveil_edge.readings.live.weather import WEATHER_FILE, add_weather
from wattveil_edge.tasks.forecast.predictions import Forecast
from wattveil_firmware_sim.replay import publish_all
from wattveil_firmware_sim.tasks.load import synthetic_load, write_hourly
from wattveil_protocol.errors import PeerError
from wattveil_protocol.machine import Publish

pytestmark = pytest.mark.real_time

FIRST, TOPIC = datetime(2024, 1, 1, tzinfo=UTC), "wattveil/forecast/gw0"


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    with mosquitto_running(tmp_path / "site", before="max_queued_messages 0") as address:
        yield address


def opt_in(trial):
    replace_in(trial.device("gw0") / "policy.toml", "# publish_forecasts = false", "publish_forecasts = true")


def at(hour):
    return (FIRST + timedelta(hours=hour)).isoformat()


def weather(hours, degrees):
    return json.dumps([{"datetime": at(hour), "temperature": degrees} for hour in hours]).encode()


def retained(site):
    with capturing(site) as captured:
        pass
    return {topic: json.loads(payload) for topic, payload in captured}


def test_live_readings_become_a_retained_forecast(trial, site):
    device = trial.create(1).device("gw0")
    write_hourly(history := trial.folder / "history.csv", {"kwh": synthetic_load(35, 0, 0)})
    wattveil.train(history, device / "model.npz", task="load", settings={"site.steps": 20})
    opt_in(trial)
    live = {"url": site, "topic": "meter", "values": "energy", "time_field": "time", "value_field": "kwh"}
    live |= {"weather_topic": "weather"}  # The first refreshes do not wait for live.refresh_s.
    trial.command("gw0", "edge", device, *(f"--set=live.{name}={value}" for name, value in live.items()))
    trial.await_log("gw0", "taking live readings")
    hours = 10 * 24
    readings = [json.dumps({"time": at(hour), "kwh": 2 + hour % 24}).encode() for hour in range(hours)]
    publish_all(
        [Publish("weather", weather(range(hours + 48), 5)), *(Publish("meter", each) for each in readings)],
        site,
        1e5,
    )
    wait_for(lambda: retained(site).get(TOPIC, {"forecast": [{}]})["forecast"][0].get("start") == at(hours))
    messages = retained(site)
    steps = messages[TOPIC]["forecast"]
    assert [step["start"] for step in steps] == [at(hours + ahead) for ahead in range(48)]
    assert [step["value"] for step in steps] == pytest.approx([2 + hour % 24 for hour in range(48)], abs=1)
    assert all(step["low"] <= step["value"] <= step["high"] for step in steps)
    assert messages["homeassistant/sensor/wattveil_gw0/config"]["state_topic"] == TOPIC
    assert (
        wattveil.predict(
            device / "model.npz", device / "readings.sqlite", weather=device / WEATHER_FILE
        ).warnings
        == ()
    )


@pytest.mark.parametrize("has_opted_in", [False, True])
def test_an_hvac_forecast_is_published_only_if_the_owner_opts_in(trial, site, has_opted_in):
    device = trial.create(1).device("gw0")
    building(5).write(data := trial.data("gw0"))
    wattveil.train(data, device / "model.npz", task="hvac", settings={"site.steps": 1})
    if has_opted_in:
        opt_in(trial)
    trial.edges(settings={"live.url": str(site), "live.mapping": "building"})
    trial.await_log("gw0", "forecasts")
    trial.await_log("gw0", "taking live readings")
    trial.stop("gw0")
    published = [step["value"] for step in retained(site).get(TOPIC, {}).get("forecast", [])]
    expected = wattveil.predict(device / "model.npz", data, latest=True).forecasts_w
    assert published == pytest.approx(list(expected) * has_opted_in, abs=0.5)


def test_no_warning_is_given_while_the_first_weather_message_is_awaited(tmp_path):
    write_hourly(history := tmp_path / "history.csv", {"kwh": synthetic_load(35, 0, 0)})
    wattveil.train(history, model := tmp_path / "model.npz", task="load", settings={"site.steps": 1})
    assert wattveil.predict(model, history, weather=tmp_path / WEATHER_FILE).warnings == ()


def test_each_device_gets_an_id_of_its_own_that_home_assistant_allows():
    names, forecast = ["a.b", "a_b", "a-b", "a_-b", "a__b"], Forecast("W", 15, [at(0)], [1.0])
    topics = {forecast_messages(forecast, name, at(0), "homeassistant")[0].topic for name in names}
    assert len(topics) == len(names)
    assert all(re.fullmatch("homeassistant/sensor/[a-zA-Z0-9_-]+/config", topic) for topic in topics)
    assert [each.topic for each in forecast_messages(forecast, "gw0", at(0), "")] == [TOPIC]


def test_a_newer_weather_forecast_replaces_the_older_hours(tmp_path):
    add_weather(weather([0, 1], 5), path := tmp_path / WEATHER_FILE, 10)
    add_weather(b'{"forecast": %s}' % weather([1, 2], 7), path, 10)
    assert path.read_text().split()[1:] == [f"{at(0)},5.0", f"{at(1)},7.0", f"{at(2)},7.0"]


def test_home_assistants_whole_answer_is_taken_without_its_unknown_hours(tmp_path):
    hours = json.loads(weather([0], None)) + json.loads(weather([1], 5))
    add_weather(
        json.dumps({"weather.home": {"forecast": hours}}).encode(), path := tmp_path / WEATHER_FILE, 10
    )
    assert path.read_text().split()[1:] == [f"{at(1)},5.0"]


def test_the_weather_file_may_begin_as_a_copy_of_past_temperatures(tmp_path):
    past = "timestamp,outdoor_temp_f\n2023-12-31 23:00,\n2024-01-01 00:00,40\n2024-01-01 01:00,41\n"
    (path := tmp_path / WEATHER_FILE).write_text(past)
    with pytest.raises(PeerError, match="time_zone is not set"):
        add_weather(weather([0], 45), path, 10)
    add_weather(weather([0], 45), path, 10, ZoneInfo("Europe/Madrid"))
    assert path.read_text().split() == [
        "timestamp,outdoor_temp_f",
        "2024-01-01T00:00:00+01:00,40.0",
        "2024-01-01T01:00:00+01:00,45.0",
    ]


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"[]",
        b"7",
        b"[[" * 9000,
        weather([0], None),
        weather([0], float("nan")),
        weather([0], 1).replace(b"+00:00", b""),
    ],
    ids=range(7),
)
def test_a_bad_weather_message_changes_nothing(tmp_path, payload):
    add_weather(weather([0], 5), path := tmp_path / WEATHER_FILE, 10)
    before = path.read_text()
    with pytest.raises(PeerError):
        add_weather(payload, path, 10)
    assert path.read_text() == before
