"""A study's settings: a preset, overridden by a TOML file, overridden by single assignments."""

import logging
import math
import re
import tomllib
from collections.abc import Container, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import tomli_w

from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.removed import without_removed
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.table import Table, described, flattened, from_table, to_table
from wattveil_protocol.settings.tasks import DATA_KINDS

T = TypeVar("T")
_LOG = logging.getLogger("wattveil.settings")
MAX_FILE_BYTES = 1_000_000
_PRESET_FOLDER = Path(__file__).with_name("presets")
# The presets that `add_preset` has given this process. Each has its settings by their dotted names.
USER_PRESETS: dict[str, dict[str, object]] = {}
# The settings that a study's operator may want. The rest are for data files, tuning and simulation.
MAIN_SETTINGS = (
    "task",
    "window.first_day",
    "window.last_day",
    "training.rounds",
    "theft.alarm_share",
    "theft.presume_honest",
    "hvac.horizon_steps",
    "load.history_days",
    "privacy.unit",
    "privacy.noise",
    "privacy.epsilon",
    "privacy.delta",
    "secure_sum.dropout_rate",
    "secure_sum.ring_bits",
    "rounds.least_cohort",
    "rounds.quorum",
    "rounds.most_rows",
    "rounds.deadline_s",
    "rounds.interval_s",
    "rounds.hours",
)
_CHANGEABLE = ("rounds.", "link.", "secure_sum.dropout_rate", "secure_sum.ring_bits")


def load_settings(
    task: str | None = None,
    preset: str | None = None,
    path: Path | None = None,
    overrides: Mapping[str, object] | None = None,
) -> Settings:
    """A study's settings: the preset or the task's, then the file at `path`, then the `overrides`."""
    written, removed = without_removed(read_toml(path) if path else {})
    for name in removed:
        _LOG.warning("%s: %s is no longer a setting, and has no effect: delete its line", path, name)
    named = written.pop("preset", None)
    chosen = merged(written, nested(overrides or {}))
    base = _preset(preset or named or task or chosen.get("task", Settings.task))
    # What suits one privacy unit ruins the other, so a preset may hold defaults for each.
    for_unit = base.pop("for_unit", {})
    privacy = merged(base, chosen).get("privacy")
    unit = privacy.get("unit") if isinstance(privacy, dict) else None
    try:
        settings = from_table(Settings, reduce(merged, [base, for_unit.get(str(unit), {}), chosen]))
    except InputError as error:
        raise InputError(f"{path}: {error}" if path and not overrides else str(error)) from None
    if task and settings.task != task:
        raise InputError(f"these settings are for the task {settings.task}, not {task}: change --task")
    return settings


def read_toml(path: Path) -> Table:
    """A TOML file's table, or an error that names the file."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, so it is not a settings file")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def nested(dotted: Mapping[str, object]) -> Table:
    """A nested table from values by their dotted names."""
    table: Table = {}
    for name, value in dotted.items():
        first, *rest = name.split(".")
        for key in reversed(rest):
            value = {key: value}
        table = merged(table, {first: value})
    return table


def add_preset(name: str, values: Mapping[str, object]) -> None:
    """Adds a user's preset to this process. `values` are by their dotted names."""
    if (_PRESET_FOLDER / f"{name}.toml").is_file():
        raise InputError(f"{name} is built in: choose another name")
    from_table(Settings, nested(values))
    USER_PRESETS[name] = dict(values)


def _preset(name: object) -> Table:
    files = {path.stem: path for path in _PRESET_FOLDER.glob("*.toml")}
    names = sorted({*files, *USER_PRESETS})
    if not isinstance(name, str) or name not in names:
        raise InputError(f"there is no task or preset {name!r}: choose from {', '.join(names)}")
    if name in USER_PRESETS:
        return nested(USER_PRESETS[name])
    table = tomllib.loads(files[name].read_text(encoding="utf-8"))
    return merged(_preset(table.pop("preset")), table) if "preset" in table else table


def merged(base: Table, changes: Table) -> Table:
    """A table with these changes, at any depth."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def load_file(cls: type[T], path: Path, overrides: Mapping[str, object] | None = None) -> T:
    """Any other typed settings, from a TOML file and single assignments."""
    written = read_toml(path)
    try:
        from_table(cls, written)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return from_table(cls, merged(written, nested(overrides or {})))


def differences(settings: Any, other: Any) -> list[str]:
    """The dotted names of the settings in which the two differ."""
    others = flattened(other)
    return [name for name, value in flattened(settings).items() if value != others[name]]


def fixed_differences(settings: Settings, other: Settings) -> list[str]:
    """The differences in settings that cannot change once a study has begun."""
    return [name for name in differences(settings, other) if not name.startswith(_CHANGEABLE)]


def with_values(settings: Settings, values: Mapping[str, object]) -> Settings:
    """The settings with other values for some, by their dotted names."""
    return from_table(Settings, merged(to_table(settings), nested(values)))


def stated_names(path: Path, overrides: Mapping[str, object]) -> set[str]:
    """The dotted names of the settings that a study's file or its overrides give, and not its preset."""
    table = merged(read_toml(path), nested(overrides))
    names = {name for name, value in table.items() if not isinstance(value, dict)}
    return names | {f"{section}.{key}" for section in table.keys() - names for key in table[section]}


def with_recorded(settings: Settings, recorded: Settings, stated: Container[str]) -> Settings:
    """The settings of a study that has begun: a fixed one keeps its recorded value, unless it is `stated`."""
    before = flattened(recorded)
    kept = {name: before[name] for name in fixed_differences(settings, recorded) if name not in stated}
    return from_table(Settings, nested(flattened(settings) | kept))


def commented_toml(settings: Any, *, active: Container[str] = (), only: Container[str] | None = None) -> str:
    """A TOML file of every setting, or of `only` some, each with its meaning and range.

    Those that are not `active` are commented out.
    """
    lines, section, values = [], "", flattened(settings)
    for name, kind, about in described(type(settings)):
        prefix, _, key = name.rpartition(".")
        if only is not None and name not in only:
            continue
        if prefix != section:
            lines += ["", f"[{prefix}]"]
            section = prefix
        allowed = ""
        if get_origin(kind) is Literal:
            allowed = f" ({', '.join(get_args(kind))})"
        elif math.isfinite(about.minimum):
            allowed = f" ({about.minimum:.10g} to {about.maximum:.10g})"
        lines += [
            f"# {about.meaning}{allowed}",
            f"{'' if name in active else '# '}{key} = {_toml(values[name])}".rstrip(),
        ]
    return "\n".join(lines).lstrip() + "\n"


def study_toml(settings: Settings, preset: str | None) -> str:
    """A file that loads as these settings. It sets what differs from the preset, and offers the main ones."""
    usual = load_settings(settings.task, preset, overrides={"privacy.unit": settings.privacy.unit})
    active = ["task", "privacy.unit", *differences(settings, usual)]
    heading = f"preset = {_toml(preset)}\n" if preset else ""
    other_tasks = DATA_KINDS.keys() - {settings.task}
    offered = [name for name in MAIN_SETTINGS if name.partition(".")[0] not in other_tasks]
    return heading + commented_toml(settings, active=active, only={*active, *offered})


def data_section(data: Data) -> str:
    """The `[data]` section as TOML, with only what differs from the defaults."""
    usual = vars(Data())
    return "\n".join(
        [
            "[data]",
            *(f"{name} = {_toml(value)}" for name, value in vars(data).items() if value != usual[name]),
        ]
    )


def with_lines(text: str, values: Mapping[str, object]) -> str:
    """A file's text with new values for these keys, wherever one is set as a table on a single line."""
    for key, value in values.items():
        text = re.sub(rf"(?m)^{key} *= *{{.*}}", f"{key} = {_toml(value)}", text)
    return text


def _toml(value: object) -> str:
    """A value on one line, so that one mark comments it out. tomli-w would spread a list over several."""
    if value is None:
        return ""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").removesuffix("\n")
