"""Between typed settings and the plain tables of TOML, with errors that name the setting."""

import copy
import dataclasses
import difflib
import functools
import math
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from wattveil_protocol.errors import InputError

T = TypeVar("T")
Table: TypeAlias = dict[str, Any]

_fields: Callable[[Any], dict[str, Any]] = functools.cache(
    functools.partial(typing.get_type_hints, include_extras=True)
)
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    date: "a date such as 2024-01-31",
}


@dataclass(frozen=True)
class About:
    """A setting's description: what it means, and the range of its numbers, both ends included."""

    meaning: str
    minimum: float = -math.inf
    maximum: float = math.inf


def from_table(cls: type[T], table: object, prefix: str = "") -> T:
    """Typed settings from a plain table, with every key and value checked."""
    if not isinstance(table, Mapping):
        raise InputError(f"{prefix.rstrip('.')} is a section, not a value: set {prefix}KEY instead")
    hints, values = _fields(cls), {}
    for key, value in table.items():
        if key not in hints:
            raise InputError(_unknown(cls, prefix, str(key)))
        if typing.get_origin(hints[key]) is Annotated:
            kind, about = typing.get_args(hints[key])
            values[key] = _convert(kind, value, about, prefix + key)
        else:
            values[key] = from_table(hints[key], value, f"{prefix}{key}.")
    return cls(**values)


def to_table(settings: object) -> Table:
    """The inverse of `from_table`, in types that JSON and msgpack can hold."""
    return {key: _plain(value) for key, value in vars(settings).items() if value is not None}


def described(cls: type, prefix: str = "") -> Iterator[tuple[str, Any, About]]:
    """The dotted name, type and meaning of every setting."""
    for key, hint in _fields(cls).items():
        if typing.get_origin(hint) is Annotated:
            kind, about = typing.get_args(hint)
            yield prefix + key, kind, about
        else:
            yield from described(hint, f"{prefix}{key}.")


def flattened(settings: object, prefix: str = "") -> dict[str, Any]:
    """The value of every setting, by its dotted name."""
    flat: dict[str, Any] = {}
    for key, value in vars(settings).items():
        is_section = dataclasses.is_dataclass(value)
        flat |= flattened(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return to_table(value)
    return value.isoformat() if isinstance(value, date) else copy.copy(value)


def _unknown(cls: type, prefix: str, key: str) -> str:
    names = [name for name, _, _ in described(cls)]
    sections = list(dict.fromkeys(name.partition(".")[0] for name in names))
    nearest = [name for name in names if name.endswith(f".{key}")]
    nearest += difflib.get_close_matches(key.lower(), sections, 1)
    if nearest:
        return f"{prefix}{key} is not a setting: did you mean {prefix}{nearest[0]}?"
    return f"{prefix}{key} is not a setting: choose from {', '.join(prefix + name for name in sections)}"


def _convert(kind: Any, value: object, about: About, name: str) -> object:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:  # Always `X | None`, and TOML writes None by leaving the key out.
        return None if value is None else _convert(parts[0], value, about, name)
    if origin is Literal:
        if value not in parts:
            raise InputError(f"{name} must be one of {', '.join(parts)}, not {value!r}")
        return value
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(parts[0], item, about, name) for item in items)
    if origin is dict:
        if not isinstance(value, Mapping):
            raise InputError(f"{name} is a table: set {name}.NAME instead")
        return {str(key): _convert(parts[1], item, about, f"{name}.{key}") for key, item in value.items()}
    if kind is date and isinstance(value, str):
        try:
            return date.fromisoformat(value)
        except ValueError:
            pass
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise InputError(f"{name} must be {_KINDS[kind]}, not {value!r}")
    if isinstance(value, int | float) and not about.minimum <= value <= about.maximum:
        raise InputError(
            f"{name} must lie between {about.minimum:.10g} and {about.maximum:.10g}, not {value}"
        )
    return float(typing.cast(float, value)) if kind is float else value
