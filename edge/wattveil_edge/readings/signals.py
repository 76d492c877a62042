"""The common schema of a building: its signals, the names that they go by, and their units."""

import math
import re
from dataclasses import dataclass

# For each quantity and unit, the factor and then the shift that give the schema's unit.
# An energy is for one row's interval, so its factor is for an interval of one minute.
UNITS = {
    "temperature": {"C": (1.0, 0.0), "F": (5 / 9, -160 / 9), "K": (1.0, -273.15)},
    "power": {"W": (1.0, 0.0), "kW": (1e3, 0.0), "Wh": (60.0, 0.0), "kWh": (6e4, 0.0)},
    "wind": {"m/s": (1.0, 0.0), "km/h": (1 / 3.6, 0.0), "mph": (0.44704, 0.0)},
    "humidity": {"%": (1.0, 0.0)},
    "irradiance": {"W/m2": (1.0, 0.0)},
}
# In the schema's units. A reading outside is a failed one.
POSSIBLE = {
    "temperature": (-90.0, 100.0),
    "power": (-math.inf, math.inf),
    "wind": (-1.0, 120.0),
    "humidity": (-5.0, 110.0),
    "irradiance": (-50.0, 2500.0),
}
ENERGY_UNITS = ("Wh", "kWh")
_SPELLINGS = {
    "celsius": "C", "degc": "C", "fahrenheit": "F", "degf": "F", "kelvin": "K", "watts": "W", "watt": "W",
    "kph": "km/h", "mps": "m/s", "pct": "%", "percent": "%",
}  # fmt: skip


@dataclass(frozen=True)
class Signal:
    """One of a building's measured quantities.

    A column whose words match `names` is taken unasked. One that matches `hints` is only proposed.

    A median outside `plausible` means that the unit is wrong.
    """

    name: str
    quantity: str
    names: str
    hints: str
    plausible: tuple[float, float] = (-math.inf, math.inf)


_TEMP = "(air)?temp(erature)?"
_OUTDOOR = "(outdoor|outside)"
_SOLAR = "(normal|horizontal)?(solar|solarradiation|radiation|irradiance)"
SIGNALS = (
    Signal(
        "indoor_temp_c",
        "temperature",
        f"(indoor|inside|zone|room){_TEMP}",
        "^airtemp|(indoor|inside|zone|room|space).*temp",
        (0, 45),
    ),
    Signal(
        "outdoor_temp_c", "temperature", _OUTDOOR + _TEMP, "drybulb|(out|ambient|ext).*temp|^oat", (-60, 50)
    ),
    Signal(
        "outdoor_rh_pct", "humidity", f"{_OUTDOOR}(rh|(relative)?humidity)", "(out|ext).*(hum|rh)|^rh|^hum"
    ),
    Signal("wind_speed_ms", "wind", "wind(speed)?", "wind(?!.*dir)"),
    Signal("direct_solar_wm2", "irradiance", f"direct{_SOLAR}|dni", "direct.*(sol|rad)|solar|irradiance|ghi"),
    Signal("diffuse_solar_wm2", "irradiance", f"diffuse{_SOLAR}|dhi", "diffuse"),
    Signal(
        "heating_setpoint_c", "temperature", "heat(ing)?setpoint", "(heat|htg).*(set|sp)|setpoint", (-60, 45)
    ),
    Signal(
        "cooling_setpoint_c", "temperature", "cool(ing)?setpoint", "(cool|clg).*(set|sp)|setpoint", (0, 60)
    ),
    Signal(
        "hvac_power_w", "power", "hvac(power|energy)?", "hvac|chill|(fcu|ahu|heat|cool).*(power|energy)|power"
    ),
)
INDOOR, OUTDOOR, HUMIDITY, WIND, DIRECT, DIFFUSE, HEATING, COOLING, POWER = range(len(SIGNALS))


def words_of(text: str) -> list[str]:
    """The lower-case words of a header."""
    return re.findall(r"[a-z0-9]+|%", text.lower().replace("²", "2"))


def unit_named(text: str, quantity: str) -> str | None:
    """The unit of this quantity that the text names, if any."""
    spelled = "".join(word for word in words_of(text) if word not in ("deg", "degrees"))
    known = {"".join(words_of(unit)): unit for unit in UNITS[quantity]}
    unit = known.get(spelled) or _SPELLINGS.get(spelled)
    return unit if unit in UNITS[quantity] else None


def split_header(header: str, quantity: str) -> tuple[str, str | None]:
    """Splits a column's header into a name and a unit.

    Its words run together, and the unit that its last ones name, if they do.
    """
    words = words_of(header)
    for length in (2, 1):
        if len(words) > length and (unit := unit_named(" ".join(words[-length:]), quantity)):
            return "".join(words[:-length]), unit
    return "".join(words), None
