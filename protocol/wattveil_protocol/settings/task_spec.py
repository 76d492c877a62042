"""What a task adds to the settings: its section, its rules and its presets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

T = TypeVar("T")
DataKind: TypeAlias = Literal["meters", "building"]


@dataclass(frozen=True)
class TaskSpec:
    """What is known of a built-in task without loading its code.

    `implementation` is its class, by dotted name. `variants` names another class for a preset that does the
    task in its own way. `section` is the dataclass of the settings under the task's name, and `presets` a
    folder of TOML files, one of which has that name. `rules` maps a study's settings to error messages, each
    with whether its rule holds.
    A reader that is given the wrong kind of data suggests each task whose `reads` has that kind.
    If a setting chooses a model's inputs, `layout_setting` is its dotted name, and a warm start sets it.
    """

    implementation: str
    section: type
    presets: Path
    reads: tuple[DataKind, ...] = ()
    rules: Callable[[Any], Mapping[str, bool]] = lambda settings: {}
    variants: Mapping[str, str] = field(default_factory=dict)
    low_traffic_preset: str | None = None
    layout_setting: str | None = None


# By the task's name. Importing `wattveil_edge` fills it.
TASK_SPECS: dict[str, TaskSpec] = {}
# The settings of each task that this process's user has added, by their dotted names.
USER_PRESETS: dict[str, dict[str, object]] = {}


def tasks_reading(kind: DataKind) -> str:
    """The names of the built-in tasks that read this kind of data, for the remedy in an error."""
    return " or ".join(task for task, spec in TASK_SPECS.items() if kind in spec.reads)


@dataclass(frozen=True)
class TaskSections:
    """The tasks' sections of a study's settings. In a table, each stands by its name in this one's place."""

    changed: tuple[Any, ...] = ()

    @classmethod
    def of(cls, *sections: object) -> "TaskSections":
        """These sections, and the defaults for the rest. Equal settings compare equal in any order."""
        return cls(tuple(sorted((each for each in sections if each != type(each)()), key=repr)))

    def get(self, section: type[T]) -> T:
        return next((each for each in self.changed if isinstance(each, section)), None) or section()
