"""The settings that all tasks share: each one's type, default, range and meaning."""

import math
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Annotated, Literal, TypeAlias

from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.hours import parse_hours
from wattveil_protocol.settings.simulation import Attack, Faults, Simulation
from wattveil_protocol.settings.table import About
from wattveil_protocol.settings.tasks import HvacSettings, LoadSettings, TheftSettings

Unit: TypeAlias = Literal["household", "device"]
Noise: TypeAlias = Literal["distributed", "local", "custodian", "central", "none"]
DESCRIPTORS, DIAGNOSTICS = 5, 3
# A round of descriptors also asks whether the device is a newcomer.
DESCRIBED_VALUES = DESCRIPTORS + 1
PARAMETER_GROUPS = ("representation", "head")
PAPER_A = "paper-a"


def _check_schedules(setting: str, schedules: dict[str, tuple[float, ...]]) -> None:
    for name, points in schedules.items():
        if name not in PARAMETER_GROUPS:
            raise InputError(
                f"{setting}.{name} names no parameter group: use {' or '.join(PARAMETER_GROUPS)}"
            )
        if not points:
            raise InputError(f"{setting}.{name} needs a number")


@dataclass(frozen=True)
class Window:
    """The `[window]` section: which readings are trained on, and which are held out."""

    first_day: Annotated[date | None, About("The first day of readings to train on, such as 2024-01-31.")] = (
        None
    )
    last_day: Annotated[
        date | None, About("The last day of readings to train on. Unset: the day before the study starts.")
    ] = None
    grows: Annotated[bool, About("With no last day, also train on what arrives later (device unit).")] = False
    holdout: Annotated[
        float, About("The share of households, or a building's latest share, kept for testing.", 0.01, 0.9)
    ] = 0.1


@dataclass(frozen=True)
class Architecture:
    """The `[model]` section: the network's hidden layers."""

    hidden: Annotated[tuple[int, ...], About("The widths of the hidden layers.", 1, 4096)] = (256, 128)
    dropout: Annotated[float, About("The share of hidden values dropped in training.", 0, 0.9)] = 0.0


@dataclass(frozen=True)
class Training:
    """The `[training]` section: the rounds, and the server's and the devices' optimizers."""

    rounds: Annotated[
        int,
        About(
            "The number of training rounds. The rounds for statistics and evaluation are extra.", 1, 100_000
        ),
    ] = 15
    optimizer: Annotated[
        Literal["sgd", "adam"], About("The server's optimizer, which is Nesterov SGD or Adam.")
    ] = "sgd"
    learning_rate: Annotated[float, About("The server's learning rate.", 1e-9, 1e3)] = 0.013
    full_rate_rounds: Annotated[
        int,
        About("With more rounds than this, the server's learning rate shrinks in proportion.", 1, 100_000),
    ] = 15
    full_rate_noise: Annotated[
        float,
        About(
            "The learning rate also shrinks if the noise on the study's mean update is over this many "
            "clip bounds.",
            1e-9,
            1e9,
        ),
    ] = 0.00053
    hopeless_noise: Annotated[
        float,
        About(
            "`budget` warns that a fleet is too small if that noise is over this many clip bounds.", 1e-9, 1e9
        ),
    ] = 0.002
    momentum: Annotated[float, About("SGD's momentum, or Adam's β1.", 0, 0.999)] = 0.8
    local_epochs: Annotated[int, About("Passes over a device's data a round (device unit).", 1, 100)] = 1
    local_learning_rate: Annotated[float, About("The learning rate on a device (device unit).", 1e-9, 10)] = (
        0.0002
    )
    local_optimizer: Annotated[Literal["adam", "sgd"], About("The optimizer on a device (device unit).")] = (
        "adam"
    )
    batch_size: Annotated[int, About("Rows in a local batch (device unit).", 1, 65_536)] = 128
    most_batches: Annotated[
        int | None,
        About(
            "The most batches in a local epoch. Unset: 8, or with no guarantee all the rows.", 1, 1_000_000
        ),
    ] = None
    proximal: Annotated[
        float, About("λ_p: FedProx's pull toward the round's model (device unit).", 0, 1e6)
    ] = 0.0
    scaffold: Annotated[bool, About("Correct each device's drift by SCAFFOLD (device unit).")] = False
    pooled_epochs: Annotated[int, About("Passes over the data in `wattveil train`.", 1, 10_000)] = 20
    pooled_learning_rate: Annotated[
        float, About("The learning rate with which `wattveil train` starts Adam.", 1e-9, 10)
    ] = 0.0003


Candidate: TypeAlias = Literal["head", "fine-tuned", "alone", "persistence"]


@dataclass(frozen=True)
class Site:
    """The `[site]` section: each site's private head and own model."""

    residual_head: Annotated[bool, About("Each device trains a private head too (device unit).")] = False
    head_penalty: Annotated[
        float, About("λ_u: how strongly the private head is pulled toward zero.", 0, 1e6)
    ] = 0.001
    validation: Annotated[
        float,
        About(
            "The share at the end of a building's training span that is kept for choosing its own model.",
            0.01,
            0.9,
        ),
    ] = 0.125
    candidates: Annotated[tuple[Candidate, ...], About("What a site may choose as its own model.")] = (
        "head",
        "fine-tuned",
        "alone",
        "persistence",
    )
    steps: Annotated[int, About("The most batches that a site trains a candidate on.", 1, 1_000_000)] = 3000

    def __post_init__(self) -> None:
        if not self.candidates:
            raise InputError("site.candidates must name at least one")


@dataclass(frozen=True)
class ColdStart:
    """The `[cold_start]` section: the staged entry of a device with little history."""

    least_days: Annotated[
        int,
        About("H: a device with fewer days of history than this is a newcomer. With 0, none is.", 0, 3650),
    ] = 0
    validation: Annotated[
        float, About("The share of a newcomer's latest windows that is kept for validation.", 0.01, 0.9)
    ] = 0.33
    least_windows: Annotated[
        int,
        About(
            "n_val,min: a newcomer with fewer validation windows than this trains only for itself.",
            1,
            100_000,
        ),
    ] = 48
    frozen_rounds: Annotated[
        int | None,
        About(
            "M: after this many rounds, a newcomer trains the representation too. Unset: never.", 0, 100_000
        ),
    ] = None
    anchor: Annotated[
        Literal["auto", "neighbours", "global"],
        About(
            "The head toward which a newcomer's head is pulled. Auto takes the neighbours' unless noise "
            "would hide it."
        ),
    ] = "auto"
    anchor_penalty: Annotated[
        float, About("λ_n: how strongly a newcomer's head is pulled toward the anchor.", 0, 1e6)
    ] = 0.1
    neighbours: Annotated[
        int, About("m: how many of the most similar buildings are asked for their heads.", 1, 10_000)
    ] = 5
    descriptor_weights: Annotated[
        tuple[float, ...],
        About(
            "w: the weights of the five descriptors, which are the outdoor mean and spread, two occupied "
            "shares, and autocorrelation.",
            0,
            1e6,
        ),
    ] = (0.01, 0.04, 16.0, 16.0, 16.0)
    head_bound: Annotated[float, About("The bound on the norm of a neighbour's head.", 1e-6, 1e6)] = 0.5
    share: Annotated[
        float,
        About("The share of the budget for the descriptors. A neighbour's head costs the same.", 1e-3, 0.2),
    ] = 0.02
    block_rounds: Annotated[int, About("B_cs: the rounds in each block of the stability test.", 1, 1000)] = 3
    tolerance_w: Annotated[float, About("ρ: the most that two blocks' MAE may differ, in watts.", 0, 1e9)] = (
        0.0
    )
    tolerance_share: Annotated[
        float, About("The share of the later block's MAE that is added to tolerance_w.", 0, 1)
    ] = 0.02
    in_clear: Annotated[
        bool,
        About(
            "Send descriptors and status with no noise, as the PortfolioFL-B paper does. It voids the "
            "guarantee."
        ),
    ] = False

    def __post_init__(self) -> None:
        if len(self.descriptor_weights) != DESCRIPTORS or not any(self.descriptor_weights):
            raise InputError(f"cold_start.descriptor_weights needs {DESCRIPTORS} numbers, not all of them 0")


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
        _check_schedules("privacy.group_noise", self.group_noise)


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
class PaperA:
    """The `[paper_a]` section: the theft paper's Algorithm 4.

    C_0 is `clip.bound`. With `rounds.cohort` of K devices, the sampling rate is their ratio.
    """

    on: Annotated[
        bool, About("Run the theft paper's Algorithm 4, as its preset does. It has no guarantee.")
    ] = False
    noise_multiplier: Annotated[
        float, About("σ: the noise multiplier, which takes the place of privacy.epsilon.", 1e-6, 1e3)
    ] = 1.0
    clipping: Annotated[
        Literal["median", "fixed"],
        About("Whether the clip bound C_t follows the round's median norm, or stays at clip.bound."),
    ] = "median"
    slack: Annotated[float, About("λ_clip: the clip bound divided by the median norm.", 1e-3, 1e3)] = 1.0
    least_bound: Annotated[float, About("C_min: the smallest clip bound.", 1e-6, 1e6)] = 0.01
    most_bound: Annotated[float, About("C_max: the largest clip bound.", 1e-6, 1e6)] = 1.0
    sampling: Annotated[
        Literal["fixed", "poisson"],
        About("Whether rounds.cohort is each cohort's size, or only their mean size."),
    ] = "fixed"


@dataclass(frozen=True)
class Sparsity:
    """The `[sparsity]` section: which coordinates a round trains and uploads."""

    keep: Annotated[float, About("The share of coordinates that a round trains and uploads.", 1e-4, 1)] = 1.0
    group_keep: Annotated[
        dict[str, tuple[float, ...]],
        About(
            "The share to keep of the representation or of the head, from the first round to the last.",
            1e-4,
            1,
        ),
    ] = field(default_factory=dict)
    order: Annotated[
        Literal["before-clipping", "after-noise"],
        About("When the sparsity mask is applied. After the noise, it needs the device unit."),
    ] = "before-clipping"
    carry: Annotated[bool, About("Add what was left out to a later update (device unit).")] = False
    top_share: Annotated[
        float, About("The share of the kept coordinates that is chosen by size. The rest take turns.", 0, 1)
    ] = 0.5

    def __post_init__(self) -> None:
        _check_schedules("sparsity.group_keep", self.group_keep)


@dataclass(frozen=True)
class Gate:
    """The `[gate]` section: the tests by which a suspect update is deferred."""

    rule: Annotated[
        Literal["auto", "off", "strict", "majority"],
        About(
            "How the gate decides. Auto is strict if the gate's budget is enough to detect a sign flip. "
            "Majority admits a device that passes two of three tests."
        ),
    ] = "auto"
    share: Annotated[float, About("A round's share of the budget for diagnostics.", 1e-3, 0.5)] = 0.05
    warmup_rounds: Annotated[
        int, About("The number of rounds at the start in which nobody is deferred.", 1, 100_000)
    ] = 3
    anchors: Annotated[
        int, About("The number of coordinates on which an update's direction is tested.", 1, 65_536)
    ] = 256
    norm_limit: Annotated[
        float,
        About("τ1: how far a norm may be from the median, in median absolute deviations (MADs).", 0, 1e6),
    ] = 3.0
    least_agreement: Annotated[float, About("τ2: the least agreement with the last sum.", 0, 1)] = 0.5
    ratio_limit: Annotated[
        float, About("τ3: how far a group ratio may be from the median, in MADs.", 0, 1e6)
    ] = 3.0
    least_spread: Annotated[float, About("s_min: the floor under each MAD.", 1e-12, 1e6)] = 0.001
    least_log_norm: Annotated[
        float, About("a1: the lowest value to which the log of the norm is cut.", -30, 30)
    ] = -6.0
    most_log_norm: Annotated[
        float, About("b1: the highest value to which the log of the norm is cut.", -30, 30)
    ] = 2.0
    least_ratio: Annotated[float, About("a3: the lowest value to which the group ratio is cut.", 0, 1e6)] = (
        0.0
    )
    most_ratio: Annotated[float, About("b3: the highest value to which the group ratio is cut.", 0, 1e6)] = (
        40.0
    )


@dataclass(frozen=True)
class Groups:
    """The `[groups]` section: robust aggregation over several small secure sums."""

    size: Annotated[
        int | None,
        About(
            "Sum in random groups of this many devices, so that a liar can be outvoted. Unset: one sum.",
            3,
            20,
        ),
    ] = None
    combine: Annotated[Literal["median", "multi-krum"], About("How the groups' sums are combined.")] = (
        "median"
    )
    suspect_share: Annotated[float, About("The share of groups that multi-Krum leaves out.", 0, 0.49)] = 0.3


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


@dataclass(frozen=True)
class Rounds:
    """The `[rounds]` section: who takes part in a round, and when."""

    cohort: Annotated[int | None, About("Devices in a round. Unset: all that are online.", 2, 10_000)] = None
    least_cohort: Annotated[
        int, About("No round runs with fewer devices. Only paper-a allows 2.", 2, 10_000)
    ] = 5
    quorum: Annotated[
        float | None,
        About(
            "The share of the fleet that a round waits for. Unset: none, or 0.8 with a custodian.", 0.001, 1
        ),
    ] = None
    most_rows: Annotated[
        int | None,
        About(
            "A device that declares more rows than this is left out. Unset: 20 times the median, and at "
            "least 30,000.",
            1,
            10_000_000,
        ),
    ] = None
    strata: Annotated[
        tuple[str, ...], About('Name patterns, such as ["*tucson*"]. A cohort draws on each in proportion.')
    ] = ()
    deadline_s: Annotated[float, About("How long each step waits for a device.", 0.1, 604_800)] = 30.0
    interval_s: Annotated[float, About("The least time between the starts of two rounds.", 0, 1e7)] = 0.0
    hours: Annotated[
        tuple[str, ...], About('When a round may start, by the server\'s clock, such as ["22:00-06:00"].')
    ] = ()

    def __post_init__(self) -> None:
        parse_hours(self.hours)


@dataclass(frozen=True)
class Link:
    """The `[link]` section: the sizes of messages, and how many are in flight."""

    chunk_bytes: Annotated[int, About("The largest MQTT payload.", 512, 1_000_000)] = 60_000
    weight_bits: Annotated[
        int, About("The bits for each weight in a training round's download: 8, 16 or 32.", 8, 32)
    ] = 8
    uploads_at_once: Annotated[int, About("Devices asked to answer at the same time.", 1, 10_000)] = 64

    def __post_init__(self) -> None:
        if self.weight_bits not in (8, 16, 32):
            raise InputError(f"link.weight_bits must be 8, 16 or 32, not {self.weight_bits}")


@dataclass(frozen=True)
class Settings:
    """All the settings of a study. A combination that breaks a rule raises an InputError."""

    task: Annotated[str, About("What to learn.")] = "theft"
    seed: Annotated[int, About("Fixes splits, first weights and synthetic data.", 0, 2**32 - 1)] = 0
    data: Data = field(default_factory=Data)
    window: Window = Window()
    model: Architecture = Architecture()
    training: Training = Training()
    theft: TheftSettings = field(default_factory=TheftSettings)
    hvac: HvacSettings = field(default_factory=HvacSettings)
    load: LoadSettings = field(default_factory=LoadSettings)
    site: Site = Site()
    cold_start: ColdStart = ColdStart()
    privacy: Privacy = field(default_factory=Privacy)
    clip: Clip = Clip()
    paper_a: PaperA = PaperA()
    sparsity: Sparsity = field(default_factory=Sparsity)
    gate: Gate = Gate()
    groups: Groups = Groups()
    secure_sum: SecureSum = SecureSum()
    rounds: Rounds = Rounds()
    link: Link = Link()
    simulation: Simulation = field(default_factory=Simulation)
    faults: Faults = field(default_factory=Faults)
    attack: Attack = field(default_factory=Attack)

    def __post_init__(self) -> None:
        window, gate, rounds, paper, attack = self.window, self.gate, self.rounds, self.paper_a, self.attack
        # Each of these lets one row change what becomes of another, so no row's term would be bounded.
        across_rows = {
            "training.local_epochs above 1": self.training.local_epochs > 1,
            "training.proximal": self.training.proximal,
            "training.scaffold": self.training.scaffold,
            "sparsity.carry": self.sparsity.carry,
            "sparsity.order=after-noise": self.sparsity.order == "after-noise",
            "site.residual_head": self.site.residual_head,
            "cold_start.least_days": self.cold_start.least_days,
            "window.grows": window.grows,
            "paper_a.on": paper.on,
            f"attack.kind={attack.kind}": attack.kind in ("norm-inflation", "drift-mimicking"),
        }
        rules = {
            # One reading is in many of a forecast's rows, so no row's term would be bounded.
            f"the task {self.task} needs privacy.unit=device": (
                self.task not in ("hvac", "load") or self.privacy.unit == "device"
            ),
            "the task load has no staged entry: leave out cold_start.least_days": (
                self.task != "load" or not self.cold_start.least_days
            ),
            **{
                f"{what} needs privacy.unit=device": not used or self.privacy.unit == "device"
                for what, used in across_rows.items()
            },
            "cold_start.least_days needs site.residual_head=true": (
                not self.cold_start.least_days or self.site.residual_head
            ),
            "window.first_day must not be after window.last_day": (
                (window.first_day or date.min) <= (window.last_day or date.max)
            ),
            "gate.least_log_norm must be below gate.most_log_norm": gate.least_log_norm < gate.most_log_norm,
            "gate.least_ratio must be below gate.most_ratio": gate.least_ratio < gate.most_ratio,
            # Devices that add no noise round so finely that a narrower ring would always wrap.
            "secure_sum.ring_bits cannot be set with privacy.noise=central": (
                self.secure_sum.ring_bits is None or self.privacy.noise != "central"
            ),
            "attack.first_round must not be after attack.last_round or training.rounds": (
                attack.kind == "none"
                or attack.first_round <= min(attack.last_round or math.inf, self.training.rounds)
            ),
            "rounds.cohort must be at least rounds.least_cohort": (
                rounds.cohort is None or rounds.cohort >= rounds.least_cohort
            ),
        }
        for rule, holds in (rules | self._custodian_rules() | self._paper_rules()).items():
            if not holds:
                raise InputError(rule)

    def with_data(self, data: Data) -> "Settings":
        """These settings with an owner's `[data]` section, less what this study would refuse in it."""
        return replace(self, data=data if self.paper_a.on else replace(data, classes=()))

    @property
    def is_capped(self) -> bool:
        """Whether its noise follows from a budget."""
        return self.privacy.noise != "none" and not self.paper_a.on

    @property
    def has_guarantee(self) -> bool:
        """Whether its ε covers all that a device sends."""
        return self.is_capped and not self.in_clear

    @property
    def in_clear(self) -> bool:
        """Whether values leave a device with no noise, as in the papers' presets."""
        return self.cold_start.in_clear or self.paper_a.on

    @property
    def task_key(self) -> str:
        """The name under which this study's task is found: `task`, or `task/preset` for a variant."""
        return f"{self.task}/{PAPER_A}" if self.paper_a.on else self.task

    def _custodian_rules(self) -> dict[str, bool]:
        need_a_cohort = {
            f"gate.rule={self.gate.rule}": self.gate.rule not in ("auto", "off"),
            "groups.size": self.groups.size,
            "cold_start.anchor=neighbours": self.cold_start.anchor == "neighbours",
            "rounds.cohort": self.rounds.cohort,
            "a paper's preset": self.in_clear,
        }
        return {
            f"{what} needs a cohort, and privacy.noise=custodian has none: leave one of them out": not (
                used and self.privacy.noise == "custodian"
            )
            for what, used in need_a_cohort.items()
        }

    def _paper_rules(self) -> dict[str, bool]:
        paper, sparsity = self.paper_a, self.sparsity
        if not paper.on:
            return {
                "the settings under paper_a need --preset paper-a": paper == PaperA(),
                "data.classes needs --preset paper-a": not self.data.classes,
                "rounds.least_cohort must be 3 or more: in a sum of two, each would see the other": (
                    self.rounds.least_cohort > 2
                ),
            }
        plain = sparsity.keep == 1 and not (
            sparsity.group_keep or self.groups.size or self.privacy.group_noise
        )
        classes = [name.lower() for name in self.data.classes]
        return {
            "paper-a is for the task theft": self.task == "theft",
            "paper-a needs privacy.noise central, local or none": self.privacy.noise != "distributed",
            "paper-a's noise follows from paper_a.noise_multiplier: leave out privacy.epsilon": (
                self.privacy.epsilon == Privacy.epsilon
            ),
            "paper-a has no gate: set gate.rule=off": self.gate.rule == "off",
            "paper-a has no sparsity, groups or noise by group: leave those settings out": plain,
            "paper_a.least_bound must not be above paper_a.most_bound": paper.least_bound <= paper.most_bound,
            "paper_a.sampling=poisson needs rounds.cohort, the mean size": paper.sampling == "fixed"
            or self.rounds.cohort is not None,
            "paper_a.clipping=fixed keeps clip.bound: leave out paper_a.slack": paper.clipping == "median"
            or paper.slack == PaperA.slack,
            "data.classes must list two or more different labels": len(set(classes)) == len(classes) != 1,
        }
