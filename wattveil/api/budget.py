"""ε from noise, and noise from ε."""

import math

from wattveil.api.arguments import Json, Overrides, PathLike, resolve
from wattveil_accounting.accountants import ACCOUNTANTS, PAPER_ESTIMATE, Usage
from wattveil_accounting.gaussian import epsilon_for, renyi_epsilon_for
from wattveil_accounting.ledger import Release
from wattveil_edge.tasks.registry import task_named
from wattveil_edge.tasks.theft.screening import few_labels_advice
from wattveil_protocol.errors import InputError
from wattveil_protocol.mechanism import objection_to_fleet, study_cap
from wattveil_protocol.settings.study import Settings
from wattveil_server.study.budget_estimate import (
    custodian_advice,
    estimate_channels,
    estimate_fleet,
    estimate_gate,
)
from wattveil_server.study.initial_model import state_guarantee


def budget(
    *,
    epsilon: float | None = None,
    noise_multiplier: float | None = None,
    rounds: int | None = None,
    delta: float | None = None,
    devices: int | None = None,
    households: int | None = None,
    awake: float = 1.0,
    compare: bool = False,
    sampling_rate: float | None = None,
    task: str | None = None,
    preset: str | None = None,
    study: PathLike | None = None,
    settings: Overrides | None = None,
) -> Json:
    """Relate ε to the noise of `rounds` equal releases; what is not given comes from the settings.

    Given ε, the result's `channels` also show how a study would share it out. With `devices`, and the
    `households` of all of them together, its `fleet` shows the noise that they will face. `awake` is the
    share of the time for which a device is online. `advice` says when a custodian would suit the fleet. With
    `compare`, its `accountants` are the theft paper's, for samples of `sampling_rate` of the devices.
    """
    if epsilon is not None and noise_multiplier is not None:
        raise InputError("give ε or a noise multiplier, not both: each follows from the other")
    if noise_multiplier is not None and not 1e-6 <= noise_multiplier <= 1e9:
        raise InputError(f"the noise multiplier must lie between 1e-6 and 1e9, not {noise_multiplier}")
    given = {"privacy.epsilon": epsilon, "privacy.delta": delta, "training.rounds": rounds}
    chosen = resolve(
        task,
        preset,
        study,
        {**(settings or {}), **{k: v for k, v in given.items() if v is not None}},
        "budget",
    )
    if chosen.paper_a.on:
        noise_multiplier, compare = noise_multiplier or chosen.paper_a.noise_multiplier, True
    if sampling_rate is not None and not (compare and 0 < sampling_rate <= 1):
        raise InputError(
            "--sampling-rate must lie above 0 and up to 1, and needs --compare: it earns no guarantee"
        )
    privacy, root = chosen.privacy, math.sqrt(chosen.training.rounds)
    if privacy.noise == "none":
        raise InputError(
            "with privacy.noise=none there is no guarantee, and so no budget: choose another mode"
        )
    minimum, plugin = chosen.rounds.least_cohort, task_named(chosen.task_key)
    if devices is not None and chosen.paper_a.on:
        raise InputError("paper-a's noise does not follow from its fleet: leave out --devices")
    if devices is None and households is not None:
        raise InputError("the noise depends on how many devices share it: give --devices too")
    if devices is not None:
        check_fleet_size(chosen, devices, minimum)
    if not 0 < awake <= 1:
        raise InputError(f"--awake must lie above 0 and up to 1, not {awake}")
    if households is not None and not 1 <= households <= 10**10:
        raise InputError(f"--households must lie between 1 and {10**10:,}, not {households}")
    if devices and noise_multiplier is not None:
        raise InputError("a fleet's noise follows from ε: give --epsilon in the place of --noise-multiplier")
    mu = math.sqrt(study_cap(privacy)) if noise_multiplier is None else root / noise_multiplier
    releases = [Release("update", 1.0, noise_multiplier or root / mu)] * chosen.training.rounds
    usage = Usage(releases, privacy.delta, sampling_rate or 1.0)
    epsilon = privacy.epsilon if noise_multiplier is None else epsilon_for(mu, privacy.delta)
    return {
        "accountants": [
            {
                "name": name,
                "epsilon": each.epsilon(usage),
                "label": PAPER_ESTIMATE if chosen.in_clear else each.label(usage),
            }
            for name, each in ACCOUNTANTS.items()
            if compare
        ],
        "epsilon": None if chosen.in_clear else epsilon,
        "epsilon_paper_estimate": epsilon if chosen.in_clear else None,
        "delta": privacy.delta,
        "unit": privacy.unit,
        "mu": mu,
        "rounds": chosen.training.rounds,
        "noise_multiplier": noise_multiplier or root / mu,
        "epsilon_if_replaced": None if chosen.in_clear else epsilon_for(2 * mu, privacy.delta),
        "epsilon_renyi": renyi_epsilon_for(mu, privacy.delta),
        "channels": estimate_channels(chosen, plugin, devices, households)
        if noise_multiplier is None
        else [],
        "gate": estimate_gate(chosen, plugin, devices, households) if noise_multiplier is None else None,
        "guarantee": state_guarantee(chosen).statement
        if noise_multiplier is None or chosen.in_clear
        else None,
        "fleet": estimate_fleet(chosen, plugin, devices, households, awake) if devices else None,
        "noise": privacy.noise,
        "labels_advice": few_labels_advice(chosen, households),
        "advice": custodian_advice(chosen, devices, households, awake),
    }


def check_fleet_size(settings: Settings, devices: int, minimum: int) -> None:
    """Raises InputError unless one round can take this many devices."""
    if devices < minimum:
        raise InputError(f"--devices must be at least {minimum}, the smallest cohort")
    if reason := objection_to_fleet(devices, settings):
        raise InputError(reason)
