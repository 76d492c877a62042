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
from wattveil_protocol.settings.removed import REMOVED
from wattveil_protocol.settings.strict_types import strict_converter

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


def _is_tuple(kind: object) -> bool:
    return typing.get_origin(kind) is tuple


def _to_tuple(value: object, kind: Any) -> tuple[object, ...]:
    """One item may stand for a list of one."""
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(_CONVERTER.structure(item, typing.get_args(kind)[0]) for item in items)


def _to_date(value: Any, _: Any) -> date:
    return value if type(value) is date else date.fromisoformat(value)


_CONVERTER = strict_converter()
_CONVERTER.register_structure_hook_func(_is_tuple, _to_tuple)
_CONVERTER.register_structure_hook(date, _to_date)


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
            values[key] = _typed(prefix + key, kind, value)
            _check_range(prefix + key, about, values[key])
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
    if prefix + key in REMOVED:
        return f"{prefix}{key} is no longer a setting: leave it out"
    names = [name for name, _, _ in described(cls)]
    sections = list(dict.fromkeys(name.partition(".")[0] for name in names))
    nearest = [name for name in names if name.endswith(f".{key}")]
    nearest += difflib.get_close_matches(key.lower(), sections, 1)
    if nearest:
        return f"{prefix}{key} is not a setting: did you mean {prefix}{nearest[0]}?"
    return f"{prefix}{key} is not a setting: choose from {', '.join(prefix + name for name in sections)}"


def _typed(name: str, kind: Any, value: object) -> object:
    try:
        return _CONVERTER.structure(value, kind)
    except (TypeError, ValueError, AttributeError, OverflowError):
        if typing.get_origin(kind) is dict and not isinstance(value, Mapping):
            raise InputError(f"{name} is a table: set {name}.NAME instead") from None
        raise InputError(f"{name} must be {_in_words(kind)}, not {value!r}") from None


def _in_words(kind: Any) -> str:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return f"one of {', '.join(parts)}"
    if origin is dict:
        return f"a table in which each value is {_in_words(parts[1])}"
    if origin is tuple:
        return f"{_in_words(parts[0])}, or a list of those"
    return _in_words(parts[0]) if origin is types.UnionType else _KINDS[kind]


def _check_range(name: str, about: About, value: object) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            _check_range(f"{name}.{key}", about, item)
    elif isinstance(value, tuple):
        for item in value:
            _check_range(name, about, item)
    elif isinstance(value, int | float) and not about.minimum <= value <= about.maximum:
        limits = f"{about.minimum:.10g} and {about.maximum:.10g}"
        raise InputError(f"{name} must lie between {limits}, not {value}")


def nested(dotted: Mapping[str, object]) -> Table:
    """A nested table from values by their dotted names."""
    table: Table = {}
    for name, value in dotted.items():
        first, *rest = name.split(".")
        for key in reversed(rest):
            value = {key: value}
        table = merged(table, {first: value})
    return table


def merged(base: Table, changes: Table) -> Table:
    """A table with these changes, at any depth."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result
