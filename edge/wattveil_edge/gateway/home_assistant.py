"""A forecast as retained JSON for the site's own broker, with Home Assistant's discovery message."""

import json
import re

from wattveil_edge.tasks.forecast.predictions import Forecast
from wattveil_protocol import RELEASE
from wattveil_protocol.machine import Publish

VERSION = 1
_DEVICE_CLASSES = {"kWh": "energy", "W": "power"}


def forecast_messages(forecast: Forecast, device: str, time: str, discovery_prefix: str) -> list[Publish]:
    """The forecast, and the description of a sensor whose state is its next value.

    The sensor has no state class, so that Home Assistant never counts a forecast as energy used.
    """
    topic = f"wattveil/forecast/{device}"
    # Home Assistant allows no dot in an id. The escape keeps two devices' ids apart.
    sensor = "wattveil_" + re.sub("[_.]", lambda match: {"_": "__", ".": "_-"}[match[0]], device)
    steps = [
        {"start": start, "value": round(value, 4)}
        for start, value in zip(forecast.starts, forecast.values, strict=True)
    ]
    for step, low, high in zip(steps, forecast.low, forecast.high, strict=False):
        step.update(low=round(low, 4), high=round(high, 4))
    state = {
        "format": VERSION,
        "device": device,
        "time": time,
        "unit": forecast.unit,
        "step_minutes": forecast.step_minutes,
        "forecast": steps,
    }
    discovery = {
        "name": "Forecast",
        "unique_id": sensor,
        "state_topic": topic,
        "value_template": "{{ value_json.forecast[0].value }}",
        "json_attributes_topic": topic,
        "unit_of_measurement": forecast.unit,
        "device_class": _DEVICE_CLASSES[forecast.unit],
        "device": {"identifiers": [sensor], "name": f"Wattveil {device}", "sw_version": RELEASE},
    }
    described = [Publish(f"{discovery_prefix}/sensor/{sensor}/config", json.dumps(discovery).encode())]
    return [*described * bool(discovery_prefix), Publish(topic, json.dumps(state).encode())]
