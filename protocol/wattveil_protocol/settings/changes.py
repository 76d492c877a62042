"""How two sets of settings differ, and which may change once a study has begun."""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.table import flattened, from_table, merged, nested, to_table
from wattveil_protocol.settings.toml_file import read_toml

_CHANGEABLE = ("rounds.", "link.", "secure_sum.dropout_rate", "secure_sum.ring_bits")


def differences(settings: Any, other: Any) -> list[str]:
    """The dotted names of the settings in which the two differ."""
    others = flattened(other)
    return [name for name, value in flattened(settings).items() if value != others[name]]


def fixed_differences(settings: Settings, other: Settings) -> list[str]:
    """The differences in settings that cannot change once a study has begun."""
    return [name for name in differences(settings, other) if not name.startswith(_CHANGEABLE)]


def with_values(settings: Settings, values: Mapping[str, object]) -> Settings:
    """The settings with other values for some, by their dotted names."""
    return from_table(Settings, merged(to_table(settings), nested(values)))


def stated_names(path: Path, overrides: Mapping[str, object]) -> set[str]:
    """The dotted names of the settings that a study's file or its overrides give, and not its preset."""
    table = merged(read_toml(path), nested(overrides))
    names = {name for name, value in table.items() if not isinstance(value, dict)}
    return names | {f"{section}.{key}" for section in table.keys() - names for key in table[section]}


def with_recorded(settings: Settings, recorded: Settings, stated: Container[str]) -> Settings:
    """The settings of a study that has begun: a fixed one keeps its recorded value, unless it is `stated`."""
    before = flattened(recorded)
    kept = {name: before[name] for name in fixed_differences(settings, recorded) if name not in stated}
    return from_table(Settings, nested(flattened(settings) | kept))
