"""Numbers and arrays as C source."""

import textwrap
from collections.abc import Iterable

import numpy as np


def c_array(kind: str, name: str, values: Iterable[str]) -> str:
    """The definition of a constant array."""
    return f"static const {kind} {name}[] = {{\n{c_list(values)}\n}};"


def c_list(items: Iterable[str]) -> str:
    """The items of a C initializer, wrapped and indented."""
    return textwrap.indent(textwrap.fill(", ".join(items), 106, break_on_hyphens=False), "    ")


def c_float(value: float | np.float32) -> str:
    """The shortest literal that gives this value in single precision."""
    return f"{np.float32(value)!s}f"
