"""The view of a budget before any study: ε from noise, noise from ε, and what a fleet will face."""

import math
from dataclasses import dataclass

from wattveil_accounting.accountants import ACCOUNTANTS, PAPER_ESTIMATE, Usage
from wattveil_accounting.gaussian import epsilon_for, renyi_epsilon_for
from wattveil_accounting.ledger import Release
from wattveil_edge.tasks.table import task_named
from wattveil_protocol.errors import InputError
from wattveil_protocol.mechanism import study_cap
from wattveil_protocol.settings.study import Settings
from wattveil_server.study.budget_estimate import (
    ChannelEstimate,
    FleetEstimate,
    GateEstimate,
    check_fleet_size,
    custodian_advice,
    estimate_channels,
    estimate_fleet,
    estimate_gate,
)
from wattveil_server.study.initial_model import state_guarantee
from wattveil_server.study.papers.variants import variant_of


@dataclass(frozen=True)
class BudgetQuestion:
    """What is asked of a study's settings. Without a `noise_multiplier`, the noise follows from their ε."""

    noise_multiplier: float | None
    devices: int | None
    households: int | None
    awake: float
    compare: bool
    sampling_rate: float | None


@dataclass(frozen=True)
class AccountantFigure:
    """The ε that one accountant gives, with a label that says whether it is a guarantee."""

    name: str
    epsilon: float
    label: str


@dataclass(frozen=True, kw_only=True)
class BudgetPlan:
    """ε and the noise of `rounds` equal releases. If ε was given, `channels` show how a study shares it."""

    accountants: list[AccountantFigure]
    epsilon: float | None
    epsilon_paper_estimate: float | None
    delta: float
    unit: str
    mu: float
    rounds: int
    noise_multiplier: float
    epsilon_if_replaced: float | None
    epsilon_renyi: float
    channels: list[ChannelEstimate]
    gate: GateEstimate | None
    guarantee: str | None
    fleet: FleetEstimate | None
    noise: str
    labels_advice: str | None = None
    advice: str | None


def plan_budget(settings: Settings, question: BudgetQuestion) -> BudgetPlan:
    """The answer to a question about these settings."""
    fixed_multiplier = variant_of(settings).noise_multiplier
    compare = question.compare or fixed_multiplier is not None
    _check(settings, question, compare=compare)
    privacy, rounds, task = settings.privacy, settings.training.rounds, task_named(settings.task_key).trainer
    devices, households, in_clear = question.devices, question.households, settings.in_clear
    multiplier = question.noise_multiplier or fixed_multiplier
    is_from_epsilon = multiplier is None
    if multiplier is None:
        mu, epsilon = math.sqrt(study_cap(privacy)), privacy.epsilon
        multiplier = math.sqrt(rounds) / mu
    else:
        mu = math.sqrt(rounds) / multiplier
        epsilon = epsilon_for(mu, privacy.delta)
    usage = Usage([Release("update", 1.0, multiplier)] * rounds, privacy.delta, question.sampling_rate or 1.0)
    return BudgetPlan(
        accountants=_by_each_accountant(usage, in_clear=in_clear) if compare else [],
        epsilon=None if in_clear else epsilon,
        epsilon_paper_estimate=epsilon if in_clear else None,
        delta=privacy.delta,
        unit=privacy.unit,
        mu=mu,
        rounds=rounds,
        noise_multiplier=multiplier,
        epsilon_if_replaced=None if in_clear else epsilon_for(2 * mu, privacy.delta),
        epsilon_renyi=renyi_epsilon_for(mu, privacy.delta),
        channels=estimate_channels(settings, task, devices, households) if is_from_epsilon else [],
        gate=estimate_gate(settings, task, devices, households) if is_from_epsilon else None,
        guarantee=state_guarantee(settings).statement if is_from_epsilon or in_clear else None,
        fleet=estimate_fleet(settings, task, devices, households, question.awake) if devices else None,
        noise=privacy.noise,
        advice=custodian_advice(settings, devices, households, question.awake),
    )


def _by_each_accountant(usage: Usage, *, in_clear: bool) -> list[AccountantFigure]:
    return [
        AccountantFigure(name, each.epsilon(usage), PAPER_ESTIMATE if in_clear else each.label(usage))
        for name, each in ACCOUNTANTS.items()
    ]


def _check(settings: Settings, question: BudgetQuestion, *, compare: bool) -> None:
    devices, households, variant = question.devices, question.households, variant_of(settings)
    if question.sampling_rate is not None and not (compare and 0 < question.sampling_rate <= 1):
        raise InputError(
            "--sampling-rate must lie above 0 and up to 1, and needs --compare: it earns no guarantee"
        )
    if settings.privacy.noise == "none":
        raise InputError(
            "with privacy.noise=none there is no guarantee, and so no budget: choose another mode"
        )
    if devices is not None:
        if variant.noise_multiplier is not None:
            raise InputError(f"{variant.name}'s noise does not follow from its fleet: leave out --devices")
        check_fleet_size(settings.privacy, devices, settings.rounds.least_cohort)
    elif households is not None:
        raise InputError("the noise depends on how many devices share it: give --devices too")
    if not 0 < question.awake <= 1:
        raise InputError(f"--awake must lie above 0 and up to 1, not {question.awake}")
    if households is not None and not 1 <= households <= 10**10:
        raise InputError(f"--households must lie between 1 and {10**10:,}, not {households}")
    if devices and question.noise_multiplier is not None:
        raise InputError("a fleet's noise follows from ε: give --epsilon in the place of --noise-multiplier")
