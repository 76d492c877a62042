"""ε from noise, and noise from ε."""

from dataclasses import replace

from wattveil.api.arguments import Overrides, PathLike, resolve
from wattveil.api.results import returns_json
from wattveil_edge.tasks.theft.screening import few_labels_advice
from wattveil_protocol.errors import InputError
from wattveil_server.views.budget import BudgetPlan, BudgetQuestion, plan_budget


@returns_json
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
) -> BudgetPlan:
    """Relate ε to the noise of `rounds` equal releases; what is not given comes from the settings.

    Given ε, the result's `channels` also show how a study would share it out. With `devices`, and the
    `households` of all of them together, its `fleet` shows the noise that they will face. `awake` is the
    share of the time for which a device is online. `advice` says when a custodian would suit the fleet. With
    `compare`, its `accountants` are other ways to count ε, for samples of `sampling_rate` of the devices.
    """
    if epsilon is not None and noise_multiplier is not None:
        raise InputError("give ε or a noise multiplier, not both: each follows from the other")
    if noise_multiplier is not None and not 1e-6 <= noise_multiplier <= 1e9:
        raise InputError(f"the noise multiplier must lie between 1e-6 and 1e9, not {noise_multiplier}")
    given = {"privacy.epsilon": epsilon, "privacy.delta": delta, "training.rounds": rounds}
    overrides = {name: value for name, value in given.items() if value is not None}
    chosen = resolve(task, preset, study, {**(settings or {}), **overrides}, "budget")
    plan = plan_budget(
        chosen, BudgetQuestion(noise_multiplier, devices, households, awake, compare, sampling_rate)
    )
    return replace(plan, labels_advice=few_labels_advice(chosen, households))
