"""The JSON form of a view or of a command's result.

A frozen dataclass becomes an object with a key for each field. `Inline` and `Omittable` mark the exceptions.
"""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar, get_type_hints

import cattrs

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]

_INLINE, _OMITTABLE = "inline", "omittable"
# A dataclass or a dict whose keys stand among those of the object that holds it. None adds no key.
Inline = Annotated[T, _INLINE]
# A value whose key is left out when it is None.
Omittable = Annotated[T | None, _OMITTABLE]

_converter = cattrs.Converter(unstruct_collection_overrides={tuple: list})


def to_json(view: object) -> Json:
    """A dataclass as plain dicts, lists, strings and numbers."""
    plain: Json = _converter.unstructure(view)
    return plain


def _object_writer(cls: type) -> Callable[[object], Json]:
    hints = get_type_hints(cls, include_extras=True)
    marks = {each.name: getattr(hints[each.name], "__metadata__", ()) for each in dataclasses.fields(cls)}

    def write(view: object) -> Json:
        written: Json = {}
        for name, marked in marks.items():
            value = _converter.unstructure(getattr(view, name))
            if _INLINE in marked:
                written |= value or {}
            elif value is not None or _OMITTABLE not in marked:
                written[name] = value
        return written

    return write


_converter.register_unstructure_hook_factory(dataclasses.is_dataclass, _object_writer)
