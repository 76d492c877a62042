"""A folder with a file for each device, for whoever may see them all."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

from wattveil_edge.learning.examples import Examples
from wattveil_edge.learning.task import TaskReader
from wattveil_edge.readings.formats import files_in
from wattveil_edge.readings.source import Source
from wattveil_protocol.errors import InputError
from wattveil_protocol.identity import check_name
from wattveil_protocol.settings.changes import with_values
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.toml_file import read_toml


@runtime_checkable
class SiteReader(Protocol):
    """The reader of a task for which each meter is a site and a device, whichever file it is in."""

    def read_sites(self, source: Source, settings: Settings) -> dict[str, Examples]:
        """Each meter's examples, by its id."""


def read_sites(path: Path, reader: SiteReader, settings: Settings) -> dict[str, Examples]:
    """Each site's examples, by a device's name that is made from its id."""
    files = [file for _, file in files_in(path)] if path.is_dir() else []
    has_own_settings = any(_settings_file(file).is_file() for file in files)
    sites, ids = dict[str, Examples](), dict[str, str]()
    for file in files if has_own_settings else [path]:
        data = own_settings(file, settings).data if has_own_settings else settings.data
        found = reader.read_sites(Source(file, data), settings)
        for twice in found.keys() & sites.keys():
            raise InputError(
                f"{twice[:64]!r} is in {file} and another file: where files have settings, use one"
            )
        sites |= found
    for each in sites:
        name = check_name(re.sub(r"[^\w.-]+", "_", each, flags=re.ASCII).strip("_.-") or each)
        if ids.setdefault(name, each) != each:
            raise InputError(f"{path}: {ids[name]!r} and {each!r} would name the same device. Rename one")
    return {name: sites[each] for name, each in ids.items()}


def own_settings(file: Path, settings: Settings) -> Settings:
    """The settings for one of a folder's files.

    NAME.toml beside NAME.csv may override the `[data]` section.
    """
    if not (path := _settings_file(file)).is_file():
        return settings
    if (table := read_toml(path)).keys() - {"data"} or not isinstance(own := table.get("data", {}), dict):
        raise InputError(f"{path} may hold only a [data] section")
    try:
        return with_values(settings, {f"data.{name}": value for name, value in own.items()})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _settings_file(file: Path) -> Path:
    return (file.with_suffix("") if file.suffix.lower() == ".gz" else file).with_suffix(".toml")


def find_files(folder: Path, *, has_histories: bool = False) -> dict[str, Path]:
    """Each device's file, by its name. Where each site has a history, a folder inside is one owner's."""
    found = files_in(folder)
    if has_histories:
        inside = (
            path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith(".")
        )
        found += [(path.name, path) for path in inside if files_in(path)]
    files: dict[str, Path] = {}
    for stem, path in found:
        if files.setdefault(name := check_name(stem.replace(" ", "_")), path) != path:
            raise InputError(f"{files[name]} and {path} would name the same device: remove one")
    return files


def read_files(files: Mapping[str, Path], reader: TaskReader, settings: Settings) -> dict[str, Examples]:
    """Each device's examples. All must have one schema, and no household may be on two devices."""
    datasets = {
        name: reader.read(Source(path, own_settings(path, settings).data), settings)
        for name, path in files.items()
    }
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
