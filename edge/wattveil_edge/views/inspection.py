"""The view of how a task has read a file."""

from collections.abc import Iterator
from dataclasses import dataclass

from wattveil_protocol.as_json import Inline, Json, Omittable


@dataclass(frozen=True)
class FileInspection:
    """How a file was read. Each task has `facts` of its own, and the TOML of `settings` pins that."""

    facts: Inline[Json]
    settings: Omittable[str]

    def rows(self) -> Iterator[tuple[str, object]]:
        """The facts as the rows of a table. A fact with several parts has an indented row for each."""
        facts = dict(self.facts)
        if "separator" in facts:
            facts["separator"] = repr(facts["separator"])
        names = ", ".join(map(repr, facts.get("left_out", ())))
        facts["left_out"] = facts.pop("left_out_because", None) or names or None
        for name, value in facts.items():
            heading = name.replace("_", " ")
            if value and isinstance(value, dict):
                yield heading, ""
                yield from ((f"  {key}", "absent" if part is None else part) for key, part in value.items())
            else:
                yield heading, "none" if value in (None, {}) else value


def view_inspection(found: Json) -> FileInspection:
    """The view of what a task's `inspect` has found."""
    facts = {name: value for name, value in found.items() if name != "settings"}
    return FileInspection(facts, found.get("settings"))
