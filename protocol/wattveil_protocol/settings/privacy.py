"""The settings behind the guarantee: `[privacy]`, `[clip]` and `[secure_sum]`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeAlias

from wattveil_protocol.settings.learning import check_schedules
from wattveil_protocol.settings.table import About

Unit: TypeAlias = Literal["household", "device"]
Noise: TypeAlias = Literal["distributed", "local", "custodian", "central", "none"]


@dataclass(frozen=True)
class Privacy:
    """The `[privacy]` section: the guarantee, and how its budget is shared out."""

    unit: Annotated[Unit, About("Whom ε protects: one row, or all of a device's data.")] = "household"
    noise: Annotated[Noise, About("Who adds the noise. With none there is no guarantee.")] = "distributed"
    epsilon: Annotated[float, About("The cap on ε for the whole study.", 0.01, 1000)] = 2.31
    delta: Annotated[float, About("The δ of the guarantee.", 1e-12, 0.1)] = 1e-5
    accountant: Annotated[
        Literal["exact", "renyi"],
        About("How the noise is worked out from ε. The Rényi accountant needs more noise."),
    ] = "exact"
    group_noise: Annotated[
        dict[str, tuple[float, ...]],
        About("A parameter group's relative noise, from the first round to the last.", 0.01, 100),
    ] = field(default_factory=dict)
    statistics_share: Annotated[
        float,
        About("The share of the budget for the statistics round. With 0, there is no such round.", 0, 0.4),
    ] = 0.03
    evaluation_share: Annotated[
        float, About("The share of the budget for each of the evaluation's two tries.", 1e-3, 0.2)
    ] = 0.1
    health_share: Annotated[
        float,
        About("The share of a round's budget for its loss and its count of clipped updates.", 1e-3, 0.4),
    ] = 0.03

    def __post_init__(self) -> None:
        check_schedules("privacy.group_noise", self.group_noise)


@dataclass(frozen=True)
class Clip:
    """The `[clip]` section: the bound on an update's norm, and how it adapts."""

    bound: Annotated[float, About("The first bound on the norm of one unit's update.", 1e-6, 1e6)] = 30.0
    least: Annotated[
        float, About("The clip bound never falls below this share of the first one.", 0.01, 1)
    ] = 0.67
    most: Annotated[
        float, About("The clip bound never rises above this multiple of the first one.", 1, 100)
    ] = 2.0
    rate: Annotated[
        float,
        About("How fast the clip bound moves to leave 96% of updates unclipped. With 0, it is fixed.", 0, 10),
    ] = 2.0


@dataclass(frozen=True)
class SecureSum:
    """The `[secure_sum]` section: what the secure sum tolerates, and its ring."""

    dropout_rate: Annotated[float, About("The share of devices expected to vanish in a round.", 0, 0.5)] = (
        0.05
    )
    collusion_rate: Annotated[
        float, About("The share of devices that may collude with the server.", 0.05, 0.3)
    ] = 0.05
    ring_bits: Annotated[int | None, About("Bits for each value. Unset: enough for any sum.", 4, 56)] = None
