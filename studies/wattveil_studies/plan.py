"""A study's plan: its arms, its success criteria and its sensitivity checks, all fixed beforehand."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.table import About, Table, from_table
from wattveil_protocol.settings.toml_file import load_settings, read_toml

MAX_ARMS = 1000
_PLANS = Path(__file__).with_name("plans")
_SECTIONS = (
    "question",
    "seeds",
    "show",
    "all",
    "quick",
    "axes",
    "criteria",
    "sensitivity",
    "quoted",
    "frontier",
)


@dataclass(frozen=True)
class Setup:
    """What an arm sets beside a study's own settings."""

    preset: Annotated[str, About("The settings to start from.")] = "hvac"
    method: Annotated[
        Literal["federated", "pooled", "alone", "persistence", "dp-sgd"], About("How to train.")
    ] = "federated"
    tuning: Annotated[bool, About("Leave the test rows out, and test on a fifth of the rest.")] = False
    # For the task theft.
    devices: Annotated[int, About("How many the households are dealt out to.", 2, 10_000)] = 50
    households: Annotated[int | None, About("Use this many. Unset: all.", 50, 10**9)] = None
    split: Annotated[int | None, About("The seed of the test split. Unset: each run's.", 0, 2**32)] = None
    accountant: Annotated[str, About("Whose ε is the paper's estimate. Unset: the paper's own.")] = ""
    # For the task hvac.
    warm_start: Annotated[bool, About("Start from a model pooled over all but the newcomers.")] = False
    sites: Annotated[bool, About("Let every building choose its own model too. Newcomers always do.")] = False
    buildings: Annotated[int | None, About("Use this many of the files. Unset: all.", 1, 10_000)] = None
    days: Annotated[int | None, About("Use each one's last days. Unset: all.", 1, 10_000)] = None
    owner_size: Annotated[int, About("Buildings that one client holds.", 1, 1000)] = 1
    skew: Annotated[float, About("0 deals buildings to owners at random; 1 keeps like with like.", 0, 1)] = (
        0.0
    )
    newcomers: Annotated[float, About("The share of buildings that join late.", 0, 0.9)] = 0.0
    newcomer_days: Annotated[int, About("Their history when they join.", 1, 10_000)] = 3
    days_a_round: Annotated[int, About("What it grows by in each round.", 0, 1000)] = 0
    join_at: Annotated[float, About("The share of training that is done by then.", 0, 0.99)] = 0.7
    tolerance: Annotated[float, About("The band for recovery and adaptation, as a share of MAE.", 0, 1)] = (
        0.02
    )


@dataclass(frozen=True)
class Criterion:
    """A study's test of success.

    The `measure` of each of `arms`, over that of the arm `against` if there is one, keeps these limits.
    """

    text: Annotated[str, About("In words.")] = ""
    arms: Annotated[tuple[str, ...], About("By name.")] = ()
    measure: Annotated[str, About("A column of the results.")] = ""
    against: Annotated[str, About("By name.")] = ""
    at_least: Annotated[float | None, About("The lower limit.")] = None
    at_most: Annotated[float | None, About("The upper limit.")] = None

    def __post_init__(self) -> None:
        if not self.arms or (self.at_least is None and self.at_most is None):
            raise InputError("each of the criteria needs arms, and at_least or at_most")

    def holds_for(self, value: float) -> bool:
        return (self.at_least is None or value >= self.at_least) and (
            self.at_most is None or value <= self.at_most
        )


@dataclass(frozen=True)
class Arm:
    """One configuration in a study. One that `varies` a setting of another is a sensitivity check."""

    name: str
    setup: Setup
    settings: Settings
    varies: str = ""


@dataclass(frozen=True)
class StudyPlan:
    """An experiment's question, arms and criteria.

    `quoted` holds a paper's figures by row, which need not be an arm.

    With a `frontier`, that measure is drawn against ε, with a line for the first part of each arm's name.
    """

    question: str
    seeds: tuple[int, ...]
    show: tuple[str, ...]
    arms: tuple[Arm, ...]
    criteria: tuple[Criterion, ...]
    quoted: Mapping[str, Mapping[str, float]]
    frontier: str


def built_in(name: str) -> Path:
    """The path of a built-in plan."""
    names = sorted(path.stem for path in _PLANS.glob("*.toml"))
    if name not in names:
        raise InputError(f"there is no study {name!r}: choose from {', '.join(names)}")
    return _PLANS / f"{name}.toml"


def load_plan(path: Path, overrides: Mapping[str, object], *, quick: bool) -> StudyPlan:
    """Reads a plan's file.

    An arm takes one option from each axis. `overrides`, then `quick`, outrank the plan's values.
    """
    table = read_toml(path)
    try:
        for key in table.keys() - set(_SECTIONS):
            raise InputError(f"{key} is not part of a plan: use {', '.join(_SECTIONS)}")
        return _plan(table, {**_flat(table.get("quick", {}) if quick else {}), **overrides}, quick)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{path} is not a whole plan ({error!r}): start from a study's plan.toml") from None


def _plan(table: Table, overrides: Mapping[str, object], quick: bool) -> StudyPlan:
    values: dict[str, dict[str, object]] = {}
    for options in itertools.islice(
        itertools.product(*(axis.items() for axis in table["axes"].values())), MAX_ARMS + 1
    ):
        chosen = [pair for _, option in options for pair in _flat(option).items()]
        values[" / ".join(name for name, _ in options)] = {
            **_flat(table.get("all", {})),
            **dict(chosen),
            **overrides,
        }
    if len(values) > MAX_ARMS:
        raise InputError(f"it has more than {MAX_ARMS:,} arms")
    criteria = tuple(from_table(Criterion, each, "criteria.") for each in table["criteria"])
    if not criteria:
        raise InputError("it must declare [[criteria]]")
    sensitivity = table.get("sensitivity", {})
    for name in (*(arm for each in criteria for arm in (*each.arms, each.against) if arm), *sensitivity):
        if name not in values:
            raise InputError(f"there is no arm {name!r}: choose from {', '.join(values)}")
    arms = [_arm(name, each) for name, each in values.items()]
    for name, varied in sensitivity.items():
        for setting, choices in _flat(varied).items():
            for choice in choices[: 1 if quick else None]:
                arm = _arm(f"{name}, {setting} = {choice}", values[name] | {setting: choice})
                arms.append(replace(arm, varies=name))
    seeds = tuple(
        load_settings(overrides={"seed": seed}).seed for seed in table["seeds"][: 1 if quick else None]
    )
    if not seeds:
        raise InputError("seeds must hold at least one")
    quoted = {
        name: {f"quoted_{measure}": float(value) for measure, value in figures.items()}
        for name, figures in table.get("quoted", {}).items()
    }
    show, frontier = tuple(map(str, table["show"])), str(table.get("frontier", ""))
    return StudyPlan(str(table["question"]), seeds, show, tuple(arms), criteria, quoted, frontier)


def _arm(name: str, values: Mapping[str, object]) -> Arm:
    own = {key: value for key, value in values.items() if "." not in key}
    setup = from_table(Setup, own)
    return Arm(
        name,
        setup,
        load_settings(None, setup.preset, None, {key: values[key] for key in values.keys() - own}),
    )


def _flat(table: Table) -> dict[str, Any]:
    def pairs(prefix: str, inner: Table) -> Iterator[tuple[str, Any]]:
        for key, value in inner.items():
            yield from pairs(f"{prefix}{key}.", value) if isinstance(value, dict) else [(prefix + key, value)]

    return dict(pairs("", table))
