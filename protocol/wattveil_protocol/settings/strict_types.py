"""A cattrs converter for values from outside, which must already have their types."""

from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import cattrs


def strict_converter() -> cattrs.Converter:
    """A converter that raises on a value of another type, where cattrs would call `bytes(10**9)`."""
    converter = cattrs.Converter(detailed_validation=False)
    for kind in (bytes, str, int, bool):
        converter.register_structure_hook(kind, _exactly(kind))
    converter.register_structure_hook(float, _exactly(float, int))
    converter.register_structure_hook_func(_is_literal, _one_of)
    return converter


def _exactly(*accepted: type) -> Callable[[Any, Any], Any]:
    def check(value: Any, kind: Any) -> Any:
        if type(value) not in accepted:
            raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
        return kind(value)

    return check


def _is_literal(kind: object) -> bool:
    return get_origin(kind) is Literal


def _one_of(value: Any, kind: Any) -> Any:
    """cattrs's own hook raises a bare Exception."""
    if value not in get_args(kind):
        raise ValueError(f"expected one of {get_args(kind)}")
    return value
