"""The `[live]` section of a device's settings."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.table import About, from_table, to_table
from wattveil_protocol.settings.toml_file import read_toml
from wattveil_protocol.transport.broker_address import BrokerAddress
from wattveil_protocol.transport.broker_settings import Broker

_VARIABLES = ("WATTVEIL_LIVE_USERNAME", "WATTVEIL_LIVE_PASSWORD")
_LEVEL = r"(\{id\}|\{channel\}|\+|[^/+#{}\0]*)"


@dataclass(frozen=True)
class Live:
    """The `[live]` section: the site's own broker, and how to read its messages.

    What is left empty comes from the `mapping`.
    """

    url: Annotated[
        str, About("The site's own broker, such as mqtt://localhost. Empty: no live readings.")
    ] = ""
    username: Annotated[str, About(f"{_VARIABLES[0]} overrides it.")] = ""
    password_file: Annotated[str, About(f"A file with the password. {_VARIABLES[1]} overrides it.")] = ""
    ca_file: Annotated[str, About("The authority that signed that broker. Empty: the system's.")] = ""
    certificate_file: Annotated[str, About("This client's certificate, if that broker wants one.")] = ""
    key_file: Annotated[str, About("Its key.")] = ""
    mapping: Annotated[
        str, About("Defaults for what follows: tasmota, wmbusmeters, dsmr-reader or building.")
    ] = ""
    topic: Annotated[str, About("A level may be {id}, {channel} or +.")] = ""
    id_field: Annotated[
        str, About("In the JSON, with dots between levels. Empty: {id}, or the device's name.")
    ] = ""
    time_field: Annotated[
        str, About("ISO 8601 or Unix time. Empty: from time_channel, or the time of arrival.")
    ] = ""
    value_field: Annotated[str, About("A number, or a list to sum. A bare number needs none.")] = ""
    channels: Annotated[tuple[str, ...], About("Those to sum, such as tariffs.")] = ()
    time_channel: Annotated[str, About("The channel that gives the time of the messages after it.")] = ""
    values: Annotated[
        Literal["", "register", "energy", "power", "signals"], About("A meter's, or a building's signals.")
    ] = ""
    unit: Annotated[Literal["", "kWh", "Wh", "kW", "W"], About("A meter's. Empty: kWh or kW.")] = ""
    keep_days: Annotated[
        int, About("Readings this long before their meter's last day are deleted.", 1, 7000)
    ] = 1100
    refresh_s: Annotated[float, About("How often new readings reach training and scoring.", 1, 1e7)] = 900.0
    most_per_s: Annotated[
        float, About("One meter's messages beyond this rate, over a minute, are dropped.", 0.1, 1e6)
    ] = 5000.0

    weather_topic: Annotated[
        str, About("For load: a topic with hourly temperatures, in place of data.weather.")
    ] = ""
    discovery_prefix: Annotated[
        str, About("Home Assistant's, for published forecasts. Empty: no discovery message.")
    ] = "homeassistant"

    def resolved(self) -> "Live":
        mappings = read_toml(Path(__file__).with_name("mappings.toml"))
        if self.mapping and self.mapping.lower() not in mappings:
            raise InputError(f"live.mapping is {self.mapping!r}: choose from {', '.join(mappings)}")
        own = {name: value for name, value in to_table(self).items() if value}
        live = from_table(Live, mappings.get(self.mapping.lower(), {}) | own, "live.")
        levels, signals = live.topic.split("/"), live.values == "signals"
        rules = {
            "set live.mapping, or else live.topic and live.values": live.topic and live.values,
            "in live.topic, {id}, {channel} and + must each be a whole level, and # is not allowed": (
                re.fullmatch(f"{_LEVEL}(/{_LEVEL})*", live.topic)
                and max(map(levels.count, ("{id}", "{channel}"))) < 2
            ),
            "live.topic needs {channel} exactly when there are live.channels, or signals": (
                ("{channel}" in levels) == bool(live.channels or signals)
            ),
            "live.discovery_prefix and live.weather_topic cannot hold + or #": not re.search(
                "[+#\0]", self.discovery_prefix + self.weather_topic
            ),
            "live.time_channel needs live.channels": live.channels or not live.time_channel,
            f"live.unit cannot be {live.unit} for {live.values}": not live.unit
            or (not signals and live.unit.endswith("h") != (live.values == "power")),
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(rule)
        return live

    @property
    def subscription(self) -> str:
        return self.topic.replace("{id}", "+").replace("{channel}", "+")

    def address(self, folder: Path, name: str) -> BrokerAddress:
        """The study's password must never reach this broker."""
        try:
            broker = Broker(
                self.url,
                self.username,
                self.password_file,
                self.ca_file,
                self.certificate_file,
                self.key_file,
                keepalive_s=120,  # This broker is on site, where pings cost nothing.
            )
            return broker.address(folder, name, _VARIABLES)
        except InputError as error:
            raise InputError(re.sub(r"\bbroker\.(?=[a-z_]+\b)(?!crt|key\b)", "live.", str(error))) from None
