"""What a meter file's numbers are: their kind and their unit."""

import re
from pathlib import Path

from wattveil_edge.readings.meters.daily import Kind
from wattveil_edge.readings.tables.intervals import RegisterWatch
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data

# What gives kWh or kW.
FACTORS = {"kWh": 1.0, "Wh": 1e-3, "kW": 1.0, "W": 1e-3}
_UNIT = re.compile(r"(?:(?<![a-z])|(?<=energy)|(?<=power)|(?<=value))(?:(kwh)h{0,2}|([km]?wh?))(?![a-z])")
_SPELLINGS = (
    ("kilo[ -]?", "k"),
    ("mega[ -]?", "m"),
    ("watts?", "w"),
    (r"\bk[ _.-]w", "kw"),
    ("w[ _.·*-]?h(ours?|rs?)?(?![a-z])", "wh"),
)


def unit_in(text: str) -> str | None:
    """The unit that a header or cell names, if any."""
    plain = re.sub(r"(?<=[a-jl-z])(?=[kK]?W)", " ", text).lower().replace("_", " ")
    for spelling, usual in _SPELLINGS:
        plain = re.sub(spelling, usual, plain)
    found = {word for match in _UNIT.findall(plain) for word in match if word}
    spelled = {unit.lower(): unit for unit in (*FACTORS, "MWh", "MW")}
    return spelled[found.pop()] if len(found) == 1 else None


def resolve_quantity(path: Path, data: Data, stated: set[str | None]) -> tuple[Kind, str]:
    """The kind and unit of the values, from the settings, or else from the units that the file states."""
    units = {each for each in stated if each} if data.unit == "auto" else {data.unit}
    if len(units) > 1 or units - FACTORS.keys():
        raise InputError(f"{path} is in {' and '.join(sorted(units))}: use one of {', '.join(FACTORS)}")
    unit = units.pop() if units else "kW" if data.values == "power" else "kWh"
    kind = data.values if data.values != "auto" else "energy" if unit.endswith("h") else "power"
    if (kind == "power") == unit.endswith("h"):
        raise InputError(
            f"{path}: data.values is {kind}, which cannot be in {unit}. Correct it, or data.unit"
        )
    return kind, unit


def refuse_register(watch: RegisterWatch, path: Path) -> None:
    """Raises if values that were taken as intervals' look like a register's running total."""
    if watch.is_alarmed:
        raise InputError(
            f"{path}: the values only rise, like a meter's running total. Set data.values to register "
            "or, if each really is the energy of its interval, to energy"
        )
