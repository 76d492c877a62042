"""Boards and links: TOML files in which every figure has its source."""

import json
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from wattveil_hw_profiles.work_model import STEPS
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.toml_file import read_toml

VERSION = 1


@dataclass(frozen=True)
class Figure:
    """A number, and where it comes from."""

    value: float
    source: str


@dataclass(frozen=True)
class Board:
    """A board's speed, memory and power.

    A board that was profiled has each step's `seconds`, and the `work` that it did in them.

    Any other is known by its FLOPS.
    """

    name: str
    idle_w: Figure
    load_w: Figure
    flops_per_s: Figure
    cores: Figure
    ram_bytes: Figure
    seconds: dict[str, Figure] = field(default_factory=dict)
    work: dict[str, Figure] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.load_w.value < self.idle_w.value:
            raise ValueError("load_w must not be below idle_w")
        if not self.seconds.keys() == self.work.keys() <= set(STEPS):
            raise ValueError(f"[seconds] and [work] must name the same steps, of {', '.join(STEPS)}")

    @property
    def work_w(self) -> float:
        return self.load_w.value - self.idle_w.value

    def toml(self) -> str:
        def line(name: str, figure: Figure) -> str:
            source = json.dumps(figure.source, ensure_ascii=False)
            return f"{name} = {{ value = {figure.value:.9g}, source = {source} }}"

        figures = [line(name, each) for name, each in vars(self).items() if isinstance(each, Figure)]
        lines = [f"format = {VERSION}", f"name = {json.dumps(self.name, ensure_ascii=False)}", *figures]
        for table in ("seconds", "work"):
            lines += ["", f"[{table}]", *(line(name, each) for name, each in getattr(self, table).items())]
        return "\n".join([*lines, ""])


@dataclass(frozen=True)
class Link:
    """A network link's speed and costs.

    `duty_cycle` is the share of the time for which either end may send.
    """

    name: str
    up_bits_per_s: Figure
    down_bits_per_s: Figure
    duty_cycle: Figure = Figure(1.0, "No limit")

    def __post_init__(self) -> None:
        if self.duty_cycle.value > 1:
            raise ValueError("duty_cycle must not be above 1")

    def airtime_s(self, up_bytes: float, down_bytes: float) -> float:
        return 8 * (up_bytes / self.up_bits_per_s.value + down_bytes / self.down_bits_per_s.value)


T = TypeVar("T", Board, Link)


def load(kind: type[T], name: str) -> T:
    """Loads a board or a link: a built-in one by its name, or a file."""
    what = kind.__name__.lower()
    built_in = {path.stem: path for path in sorted(Path(__file__).with_name(f"{what}s").glob("*.toml"))}
    path = built_in.get(name.lower(), Path(name))
    if not path.is_file():
        raise InputError(f"there is no {what} {name!r}: give a TOML file, or one of {', '.join(built_in)}")
    table, keys = read_toml(path), [each.name for each in fields(kind)]
    try:
        if (version := table.pop("format", VERSION)) != VERSION:
            raise ValueError(f"it has format {version}, and this release reads format {VERSION}")
        for key in table.keys() - set(keys):
            raise ValueError(f"{key} is not one of {', '.join(keys)}")
        for key in (each.name for each in fields(kind) if each.default is each.default_factory is MISSING):
            if key not in table:
                raise ValueError(f"{key} is missing")
        title, values = str(table.pop("name")), dict[str, Any]()
        for key, each in table.items():
            is_table = key in ("seconds", "work")
            values[key] = (
                {step: _figure(step, one) for step, one in dict(each).items()}
                if is_table
                else _figure(key, each)
            )
        return kind(title, **values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: {error}. Start from {next(iter(built_in.values()))}") from None


def _figure(key: str, table: object) -> Figure:
    match table:
        case {"value": int() | float() as value, "source": str(source)} if source.strip() and not isinstance(
            value, bool
        ):
            if 1e-18 <= value <= 1e18 or (key == "idle_w" and value == 0):
                return Figure(float(value), source)
    raise ValueError(f'{key} must be {{ value = a positive number, source = "where it is from" }}')


@dataclass(frozen=True)
class Hardware:
    """A gateway's board and link, and its radio's power if that is known."""

    board: Board
    link: Link
    radio_w: float | None
