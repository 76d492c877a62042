"""The warning for a setting that is given, and has no effect on what was asked."""

import logging
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.table import flattened
from wattveil_protocol.settings.tasks import DATA_KINDS
from wattveil_protocol.sums.choice import sum_scheme

_LOG = logging.getLogger("wattveil.settings")
_READING = ("task", "data.*")
_SIMULATED = ("simulation.*", "faults.*", "attack.*")
_TIMETABLE = ("rounds.interval_s", "rounds.hours")
_POOLED = ("training.pooled_*",)
_DAYS = ("window.first_day", "window.last_day")
# They shape what is learnt, and not what it costs.
_OF_LEARNING = (
    "training.*learning_rate",
    "training.*optimizer",
    "training.momentum",
    "training.full_rate_*",
    "training.proximal",
    "model.dropout",
    "clip.[!b]*",
    "theft.[!p]*",
)
# For each command, the settings that it uses. The second patterns are exceptions to the first.
_USED: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "predict": ((*_READING, *_DAYS), ()),
    "inspect": ((*_READING, *_DAYS, "hvac.inputs", "hvac.window_steps", "hvac.horizon_steps"), ()),
    "features": ((*_READING, "hvac.inputs", "hvac.window_steps", "paper_a.on"), ()),
    "export": (_READING, ()),
    "train": (
        (
            *_READING,
            "seed",
            "window.*",
            "model.*",
            *_POOLED,
            "training.batch_size",
            "site.*",
            "privacy.unit",
            "privacy.delta",
            "paper_a.on",
            "theft.*",
            "hvac.*",
            "load.*",
            "cold_start.least_windows",
        ),
        (),
    ),
    "run": (("*",), (*_TIMETABLE, *_POOLED)),
    "demo": (("*",), ("data.*", *_TIMETABLE, *_POOLED)),
    "tune": (("*",), (*_TIMETABLE, *_POOLED)),
    "study": (("*",), ()),
    "init": (("*",), _POOLED),
    "serve": (("*",), ("data.*", *_POOLED)),
    "budget": (
        ("*",),
        (
            "data.*",
            *_DAYS,
            "window.grows",
            "seed",
            "link.*",
            "rounds.deadline_s",
            *_SIMULATED,
            *_TIMETABLE,
            *_POOLED,
            *_OF_LEARNING,
        ),
    ),
    "audit": (("*",), ("data.*", "window.*", *_TIMETABLE, *_POOLED)),
    "profile": (("*",), ("faults.*", "attack.*", *_POOLED)),
}
_OF_BUILDINGS = ("data.columns*", "data.units*", "data.absent")
_OF_METERS = (
    "data.layout",
    "data.id_column",
    "data.label_column",
    "data.value_column",
    "data.values",
    "data.unit",
    "data.least_coverage",
)
_OF_DEVICE_UNIT = ("training.local_*", "training.batch_size", "training.most_batches")


def warn_of_unused(command: str, names: Iterable[str], *runs: Settings) -> None:
    """Logs a warning for each of these overridden settings that `command` uses in none of its `runs`."""
    used, but = _USED[command]
    idle = [list(_idle(command, each)) for each in runs]
    for name in names:
        reasons = [next((why for patterns, why in each if _matches(name, patterns)), "") for each in idle]
        if not _matches(name, used) or _matches(name, but):
            warn(name, f"`wattveil {command}` does not use it")
        elif all(reasons):
            warn(name, reasons[0])


def warn(name: str, why: str) -> None:
    """Logs that a setting has no effect."""
    _LOG.warning("the setting %s has no effect, as %s", name, why)


def _idle(command: str, settings: Settings) -> Iterator[tuple[Iterable[str], str]]:
    """The settings that other settings make idle, and why."""
    task, noise = settings.task, settings.privacy.noise
    of_task = f"the task is {task}"
    yield [f"{other}.*" for other in DATA_KINDS if other != task], of_task
    if task in DATA_KINDS:
        yield _OF_METERS * (DATA_KINDS[task] != "meters") + _OF_BUILDINGS * (task == "theft"), of_task
        yield ("data.weather", "data.holidays") * (task != "load"), of_task
        yield _DAYS * (command == "predict" and task != "theft"), of_task
        yield _DAYS * (command == "inspect" and task != "hvac"), of_task
        yield ("site.validation", "site.candidates", "site.steps") * (task == "theft"), of_task
    if command not in ("train", "study"):  # Training on pooled data has batches too.
        yield _OF_DEVICE_UNIT * (settings.privacy.unit != "device"), "privacy.unit is household"
    yield ("data.classes",) * (not settings.paper_a.on), "paper_a.on is false"
    if command not in ("budget", "study"):  # They compare the two.
        yield ("privacy.epsilon",) * settings.paper_a.on, "paper_a.noise_multiplier takes its place"
    yield ("cold_start.[!li]*",) * (not settings.cold_start.least_days), "cold_start.least_days is 0"
    yield ("simulation.alpha",) * (settings.simulation.partition == "iid"), "simulation.partition is iid"
    yield ("faults.wake_period_s",) * (settings.faults.awake_share == 1), "faults.awake_share is 1"
    yield ("privacy.epsilon", "privacy.accountant") * (noise == "none"), "privacy.noise is none"
    yield (
        ("secure_sum.*_rate",) * sum_scheme(settings.privacy).needs_custodian,
        "a custodian's sum needs no such limit",
    )
    yield ("attack.[!k]*",) * (settings.attack.kind == "none"), "attack.kind is none"
    yield ("groups.[!s]*", "groups.suspect_share") * (not settings.groups.size), "groups.size is not set"
    yield ("gate.[!r]*", "gate.ratio_limit") * (settings.gate.rule == "off"), "gate.rule is off"
    yield ("theft.focal_*",) * (flattened(settings).get("theft.loss") != "focal"), "theft.loss is not focal"


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
