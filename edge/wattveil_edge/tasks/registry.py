"""The table of built-in tasks, and the lookup of a task or of one of its parts by name."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.tasks import DATA_KINDS
from wattveil_protocol.settings.toml_file import load_settings

if TYPE_CHECKING:
    from wattveil_edge.learning.task import Examples, TaskPlugin

T = TypeVar("T")

_BUILT_IN = {
    "theft": "wattveil_edge.tasks.theft.task.Theft",
    "hvac": "wattveil_edge.tasks.hvac.task.Hvac",
    "load": "wattveil_edge.tasks.load.task.Load",
}
_VARIANTS = {"theft/paper-a": "wattveil_edge.tasks.papers.task.PaperTheft"}
# Those that this process's user has added.
USER_TASKS: dict[str, "TaskPlugin"] = {}


class _Tasks(Mapping[str, "TaskPlugin"]):
    """A task's code is loaded on first use: a device has no memory to spare for another's.

    A variant can be looked up, as `task/preset`, and is not listed.
    """

    def __getitem__(self, key: str) -> "TaskPlugin":
        if key in USER_TASKS:
            return USER_TASKS[key]
        module, _, class_name = (_BUILT_IN | _VARIANTS)[key].rpartition(".")
        task: TaskPlugin = getattr(importlib.import_module(module), class_name)()
        return task

    def __contains__(self, key: object) -> bool:
        return key in (*self, *_VARIANTS)

    def __iter__(self) -> Iterator[str]:
        return iter(_BUILT_IN | USER_TASKS)

    def __len__(self) -> int:
        return len(_BUILT_IN | USER_TASKS)


TASKS: Mapping[str, "TaskPlugin"] = _Tasks()


class TaskParts(Mapping[str, T]):
    """One optional part of the built-in tasks, such as their exports, by task and loaded on first use.

    A task has the part if `module` exists with the task's name for its `{}`. It is that module's `attribute`.
    """

    def __init__(self, module: str, attribute: str) -> None:
        self._module, self._attribute = module, attribute

    def __getitem__(self, task: str) -> T:
        if task not in list(self):
            raise KeyError(task)
        part: T = getattr(importlib.import_module(self._module.format(task)), self._attribute)
        return part

    def __iter__(self) -> Iterator[str]:
        return (task for task in _BUILT_IN if importlib.util.find_spec(self._module.format(task)))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def task_named(name: str) -> "TaskPlugin":
    """The task under a `task_key`, or an error that lists the choices."""
    if name not in TASKS:
        raise InputError(
            f"there is no task {name!r}: choose from {', '.join(TASKS)}, or add it with add_task"
        )
    return TASKS[name]


def preset_for(task_key: str) -> str:
    """The preset that holds the defaults of a task, or of a variant."""
    return task_key.rpartition("/")[2]


def read_by_any_task(read: Callable[["TaskPlugin", Settings], "Examples"], *, variants: bool) -> "Examples":
    """What the first task, or if allowed the first variant, that can `read` a device's data finds in it.

    A device learns its task only from a study, so at its start any will do. But a task that finds no rows
    does not excuse the fault that another has found in the same kind of data.
    """
    errors, faulty = {}, set[str]()
    for key in (*TASKS, *(_VARIANTS if variants else ())):
        kinds = [DATA_KINDS[key]] if key in DATA_KINDS else []
        try:
            examples = read(TASKS[key], load_settings(preset=preset_for(key)))
        except InputError as error:
            errors[preset_for(key)] = str(error)
            faulty.update(kinds)
        else:
            if examples.ids or faulty.isdisjoint(kinds):
                return examples
    if len(set(errors.values())) == 1:
        raise InputError(errors.popitem()[1])
    raise InputError("\n".join(f"for {name}: {error}" for name, error in errors.items()))
