"""From one message to a reading, by a mapping."""

import json
import math
import time
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from wattveil_edge.readings.live.settings import Live
from wattveil_edge.readings.store.reading import Moment, Reading
from wattveil_edge.readings.tables.zones import Zone
from wattveil_protocol.errors import InputError, PeerError
from wattveil_protocol.settings.data import Data

MAX_MESSAGE_BYTES, MAX_ID_CHARACTERS = 65_536, 128
# The starts of 2000 and 2090. A meter that has not set its clock says 1970, or a year such as 2099 or 2106.
_EARLIEST_S, LATEST_S = 946_684_800, 3_786_912_000
_MAX_STAMP_AGE_S = 600
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment_at(time_s: float, zone: tzinfo | None) -> Moment:
    """A Unix time, with the zone's UTC offset at that time."""
    return _in_zone(_EPOCH + timedelta(seconds=time_s), zone)


class Decoder:
    """Turns a site's MQTT messages into readings, by the `[live]` settings."""

    def __init__(self, live: Live, data: Data, name: str) -> None:
        self._live, self._name, self._levels = live, name, live.topic.split("/")
        self.zone = Zone(data.time_zone).info if data.time_zone else None
        # For each channel, the factor and the shift to the store's unit.
        self._units = (
            _signal_units(data)
            if live.values == "signals"
            else dict.fromkeys(live.channels or ("",), (1e-3 if live.unit in ("Wh", "W") else 1.0, 0.0))
        )

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(self._units)

    def decode(
        self, topic: str, payload: bytes | bytearray, uptime_s: float, *, retained: bool
    ) -> Reading | None:
        """None for a message that is of no use, yet not at fault. A bad one raises PeerError."""
        live, levels = self._live, dict(zip(self._levels, topic.split("/"), strict=False))
        channel = levels.get("{channel}", "")
        tells_time = bool(live.time_channel) and channel == live.time_channel
        if not tells_time and channel not in self._units:
            return None
        if len(payload) > MAX_MESSAGE_BYTES:
            raise PeerError(f"it is over {MAX_MESSAGE_BYTES:,} bytes")
        try:
            text = payload.decode()
            body = text if tells_time else json.loads(text)
            name = (
                str(_field(body, live.id_field))
                if live.id_field and not tells_time
                else levels.get("{id}", self._name)
            )
            if not (name.strip() and name.isprintable() and len(name) <= MAX_ID_CHARACTERS):
                raise PeerError("its id is empty, too long or not text")
            if tells_time:
                return (
                    None if retained else Reading(name, channel, self._moment(self._parse_time(text)), None)
                )
            moment = arrived_s = None
            if live.time_field and isinstance(body, dict):
                stamp = self._parse_time(_field(body, live.time_field))
                if not retained and _is_from_unset_clock(stamp):
                    arrived_s = uptime_s
                else:
                    moment = self._moment(stamp)
            elif retained:  # Nothing says how old it is.
                return None
            elif not live.time_channel:
                arrived_s = uptime_s
            factor, shift = self._units[channel]
            value = _number(_field(body, live.value_field) if isinstance(body, dict) else body)
            return Reading(name, channel, moment, factor * value + shift, arrived_s)
        except (ValueError, TypeError, ArithmeticError, RecursionError, OSError) as error:
            raise PeerError(f"it cannot be read ({str(error)[:80]})") from None

    def _parse_time(self, stamp: object) -> datetime:
        text = str(stamp).strip().strip('"')
        if text.replace(".", "", 1).isdigit() and len(text) > 8:
            moment = _EPOCH + timedelta(seconds=float(text) / (1000 if float(text) > 1e11 else 1))
        else:
            moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=self.zone or UTC)

    def _moment(self, moment: datetime) -> Moment:
        if not _EARLIEST_S <= moment.timestamp() < LATEST_S:
            raise PeerError(f"its time, {moment.isoformat()}, cannot be right")
        return _in_zone(moment, self.zone)


def _is_from_unset_clock(stamp: datetime) -> bool:
    """Whether a program on this gateway made the stamp just now, before the gateway's clock was set."""
    return time.time() < _EARLIEST_S and abs(stamp.timestamp() - time.time()) < _MAX_STAMP_AGE_S


def _in_zone(moment: datetime, zone: tzinfo | None) -> Moment:
    offset = (moment.astimezone(zone) if zone else moment).utcoffset()
    return Moment(int(moment.timestamp()), int(offset.total_seconds()) // 60 if offset else 0)


def _field(body: object, path: str) -> object:
    for key in path.split("."):
        if not isinstance(body, dict) or key not in body:
            raise PeerError(f"it has no field {path!r}")
        body = body[key]
    return body


def _number(value: Any) -> float:
    parts = value if isinstance(value, list) and value else [value]
    if any(isinstance(each, bool) for each in parts) or not abs(total := math.fsum(map(float, parts))) < 1e15:
        raise PeerError("its value is not a usable number")
    return total


def _signal_units(data: Data) -> dict[str, tuple[float, float]]:
    from wattveil_edge.readings.signals import ENERGY_UNITS, SIGNALS, UNITS, unit_named

    units = {}
    for signal in (each for each in SIGNALS if each.name not in data.absent):
        known = [unit for unit in UNITS[signal.quantity] if unit not in ENERGY_UNITS]
        unit = unit_named(
            data.units.get(signal.name) or data.units.get(signal.quantity) or known[0], signal.quantity
        )
        if unit is None or unit not in known:
            raise InputError(f"live {signal.name} must be in {' or '.join(known)}: correct data.units")
        units[signal.name] = UNITS[signal.quantity][unit]
    return units
