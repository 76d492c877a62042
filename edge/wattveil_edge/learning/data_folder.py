"""A folder with a file for each device, for whoever may see them all."""

from collections.abc import Mapping
from pathlib import Path

from wattveil_edge.learning.task import DataReader, Examples, SharedTask
from wattveil_edge.readings.tables.sheet import sheets_in
from wattveil_protocol.errors import InputError
from wattveil_protocol.identity import check_name
from wattveil_protocol.settings.study import Settings


def find_files(folder: Path, task: SharedTask) -> dict[str, Path]:
    """Each device's file, by its name. Where each site has a history, a folder inside is one owner's."""
    found = sheets_in(folder)
    if task.histories:
        inside = (
            path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith(".")
        )
        found += [(path.name, path) for path in inside if sheets_in(path)]
    files: dict[str, Path] = {}
    for stem, path in found:
        if files.setdefault(name := check_name(stem.replace(" ", "_")), path) != path:
            raise InputError(f"{files[name]} and {path} would name the same device: remove one")
    return files


def read_files(files: Mapping[str, Path], task: DataReader, settings: Settings) -> dict[str, Examples]:
    """Each device's examples. All must have one schema, and no household may be on two devices."""
    datasets = {name: task.read(path, settings) for name, path in files.items()}
    homes: dict[str, str] = {}
    for name, examples in datasets.items():
        if examples.schema != datasets[first := next(iter(datasets))].schema:
            raise InputError(
                f"{files[name]} and {files[first]} hold different kinds of columns: make them alike"
            )
        for household in examples.ids if examples.named else ():
            if homes.setdefault(household, name) != name:
                raise InputError(
                    f"the id {household[:64]!r} is in {files[homes[household]]} and {files[name]}: "
                    "a household must be on one device"
                )
    return datasets
