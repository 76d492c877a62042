from dataclasses import dataclass

from wattveil_protocol.as_json import Inline, Omittable, to_json


@dataclass(frozen=True)
class Part:
    ends: tuple[int, int]


@dataclass(frozen=True)
class Whole:
    parts: dict[str, list[Part]]
    inline: Inline[Part | None]
    omittable: Omittable[bool]
    unknown: int | None = None


def test_a_view_becomes_plain_dicts_and_lists_with_inline_keys_among_its_own():
    view = Whole({"a": [Part((1, 2))]}, Part((3, 4)), omittable=False)
    assert to_json(view) == {
        "parts": {"a": [{"ends": [1, 2]}]},
        "ends": [3, 4],
        "omittable": False,
        "unknown": None,
    }


def test_none_keeps_its_key_unless_it_is_inline_or_omittable():
    assert to_json(Whole({}, None, None)) == {"parts": {}, "unknown": None}
