"""How a task has read a file, as `wattveil inspect` shows it."""

from collections.abc import Iterator
from dataclasses import dataclass

from wattveil_protocol.as_json import Inline, Omittable, to_json


class Facts:
    """A dataclass of what was found in a file. Each task has its own."""

    def shown(self) -> dict[str, object]:
        """The facts for a person to read. They are those of the JSON, unless a class rewords some."""
        shown = to_json(self)
        for part in vars(self).values():
            if isinstance(part, Facts):
                shown |= part.shown()
        return shown


@dataclass(frozen=True)
class RowCounts(Facts):
    """What any task can say of a file."""

    rows: int
    unlabelled: int


@dataclass(frozen=True)
class TableFormat(Facts):
    """How a table is written."""

    separator: str
    decimal: str
    header_line: int

    def shown(self) -> dict[str, object]:
        return super().shown() | {"separator": repr(self.separator)}


@dataclass(frozen=True)
class FileInspection:
    """How a file was read, with the TOML of the `settings` that pin that reading down."""

    facts: Inline[Facts]
    settings: Omittable[str] = None

    def rows(self) -> Iterator[tuple[str, object]]:
        """The facts as the rows of a table. A fact with several parts has an indented row for each."""
        for name, value in self.facts.shown().items():
            heading = name.replace("_", " ")
            if value and isinstance(value, dict):
                yield heading, ""
                yield from ((f"  {key}", "absent" if part is None else part) for key, part in value.items())
            else:
                yield heading, "none" if value in (None, {}) else value
