"""Tasks of one's own."""

import re

from wattveil_edge.tasks.table import add_row
from wattveil_edge.tasks.user_task import Task
from wattveil_protocol.errors import InputError

__all__ = ["Task", "add_task"]


def add_task(task: Task) -> None:
    """From now on `task.name` serves as a task in this process. A server and each device must add it too."""
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,39}", task.name):
        raise InputError(
            f"a task's name has up to 40 small letters, digits and hyphens, unlike {task.name!r}"
        )
    if not (task.features and task.outputs):
        raise InputError("a task needs at least one feature and one output")
    add_row(task)
