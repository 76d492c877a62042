"""How files are read."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from wattveil.api.arguments import Overrides, PathLike, resolve
from wattveil.api.results import returns_json
from wattveil_edge.learning.inspection import FileInspection
from wattveil_edge.tasks.table import task_named


@returns_json
def inspect(
    data: PathLike,
    *,
    task: str | None = None,
    study: PathLike | None = None,
    settings: Overrides | None = None,
) -> FileInspection:
    """How a file is read: its layout, rows, dates, gaps and labels."""
    resolved = resolve(task, None, study, settings, "inspect")
    return task_named(resolved.task_key).reader.inspect(Path(data), resolved)


def features(
    data: PathLike,
    *,
    task: str | None = None,
    study: PathLike | None = None,
    preset: str | None = None,
    settings: Overrides | None = None,
) -> Iterator[Sequence[str]]:
    """The model's inputs before scaling, as the rows of a table. The first row is its header."""
    resolved = resolve(task, preset, study, settings, "features")
    return task_named(resolved.task_key).reader.feature_rows(Path(data), resolved)
