"""The fields of a JSON message, found by the paths that `[live]` gives.

A path has dots between its levels, and a key may hold dots too. `*` stands for any one key.
A `?` after the last path says that a message may lack the field.
"""

import functools
from collections.abc import Iterator

from wattveil_protocol.errors import PeerError

ABSENT = object()
_GAP_WORDS = ("null", "none", "nan", "unavailable", "unknown")


def is_gap(value: object) -> bool:
    """Whether a value says that there is no reading."""
    return str(value).strip().lower() in _GAP_WORDS


@functools.lru_cache
def alternatives(setting: str | None) -> tuple[str, ...]:
    """The topics or paths of a setting, which " | " separates."""
    return tuple(each.strip() for each in setting.split(" | ")) if setting else ()


def find(body: object, setting: str) -> object:
    """The value at the first of the setting's paths that the message has, or else ABSENT."""
    for path in alternatives(setting.removesuffix("?")):
        if len(found := list(_matches(body, path))) > 1:
            raise PeerError(f"several of its fields match {path!r}: name one of them under [live]")
        if found:
            return found[0]
    return ABSENT


def _matches(body: object, path: str) -> Iterator[object]:
    if not isinstance(body, dict):
        return
    for key, item in body.items():
        if path in (key, "*"):
            yield item
        elif path.startswith(("*.", f"{key}.")):
            yield from _matches(item, path.removeprefix("*." if path.startswith("*.") else f"{key}."))
