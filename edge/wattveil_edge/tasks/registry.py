"""The tasks that this release knows."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from wattveil_edge.learning.task import Task
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.study import PAPER_THEFT, Settings
from wattveil_protocol.settings.toml_file import load_settings

_CLASSES = {"theft": "theft.task.Theft", "hvac": "hvac.task.Hvac"}
# Other ways of doing a task. They can be looked up, and are not listed.
_VARIANTS = {PAPER_THEFT: "theft.paper.PaperTheft"}
# Those that this process's user has added.
ADDED: dict[str, Task] = {}


class _Tasks(Mapping[str, Task]):
    """A task's code is loaded on first use: a device has no memory to spare for another's."""

    def __getitem__(self, name: str) -> Task:
        if name in ADDED:
            return ADDED[name]
        module, _, class_name = (_CLASSES | _VARIANTS)[name].rpartition(".")
        task: Task = getattr(importlib.import_module(f"wattveil_edge.tasks.{module}"), class_name)()
        return task

    def __contains__(self, name: object) -> bool:
        return name in (*self, *_VARIANTS)

    def __iter__(self) -> Iterator[str]:
        return iter([*_CLASSES, *ADDED])

    def __len__(self) -> int:
        return len(_CLASSES) + len(ADDED)


TASKS: Mapping[str, Task] = _Tasks()


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise InputError(
            f"there is no task {name!r}: choose from {', '.join(TASKS)}, or add it with add_task"
        )
    return TASKS[name]


def check_readable(read: Callable[[Task, Settings], object], presets: Sequence[str] = ()) -> None:
    """A device learns its task only from a study, so at its start any task that reads its data will do."""
    errors = {}
    for name in (*TASKS, *presets):
        try:
            settings = load_settings(preset=name)
            read(TASKS[settings.task_key], settings)
        except InputError as error:
            errors[name] = str(error)
        else:
            return
    if len(set(errors.values())) == 1:
        raise InputError(errors.popitem()[1])
    raise InputError("\n".join(f"for {name}: {error}" for name, error in errors.items()))
