"""What a study would release, worked out by its own planner before any device is there."""

import math
from typing import Any

from wattveil_accounting.ledger import cost
from wattveil_edge.learning.privacy_units import UNITS
from wattveil_edge.learning.task import ServerTask
from wattveil_protocol.errors import InputError
from wattveil_protocol.mechanism import MECHANISMS, size_sum, study_cap
from wattveil_protocol.messages import MAX_DECLARED_ROWS, Declaration, Plan
from wattveil_protocol.model import Schema
from wattveil_protocol.randomness import system_randomness
from wattveil_protocol.round_kinds import RoundKind
from wattveil_protocol.settings.study import Settings
from wattveil_server.engine.budget import EVALUATION_TRIES, BudgetSchedule
from wattveil_server.engine.gate import rounds_to_detect
from wattveil_server.engine.groups import assign_groups, too_few_groups
from wattveil_server.engine.initial_model import state_guarantee
from wattveil_server.engine.planner import Planner
from wattveil_server.engine.rounds.base import RoundContext, no_step
from wattveil_server.engine.rounds.queries import EvaluationRound, StatisticsRound
from wattveil_server.engine.rounds.training import TrainingRound, gate_noise
from wattveil_server.engine.schedules import turns_left

_USUAL_ROWS = 1000


def first_plans(
    settings: Settings,
    task: ServerTask,
    devices: int | None = None,
    households: int | None = None,
    schema: Schema | None = None,
) -> dict[RoundKind, Plan]:
    """The first round of each kind. Without a count of `devices`, every device is in every round."""
    schema = schema or task.usual_schema(settings)
    planner, budget = _planner(settings, task, schema), BudgetSchedule(settings, {})
    state = planner.first_state(schema)
    names = [f"gw{at}" for at in range(devices or settings.rounds.cohort or settings.rounds.least_cohort)]
    online = dict.fromkeys(names, Declaration(_rows(devices, households), state.model.schema))
    context, plans = RoundContext(state, budget, names, online, system_randomness("estimate")), {}
    for each in planner.scheduled[state.calibrated :]:
        if allocation := each.allocate(context):
            plans[each.kind] = plan = each.plan(context, allocation)
            budget.charge(names, cost(plan.releases(settings)))
    return plans


def estimate_channels(
    settings: Settings, task: ServerTask, devices: int | None, households: int | None
) -> list[dict[str, Any]]:
    """Each channel's share of the budget, and its noise.

    `releases` counts those that one device pays for. The multiplier is the first round's.
    """
    cap, plans = study_cap(settings.privacy), first_plans(settings, task, devices, households)
    rounds = settings.training.rounds
    turns = math.ceil(
        rounds * len(plans[TrainingRound.kind].cohort) / len(plans[EvaluationRound.kind].cohort)
    )
    counts = {StatisticsRound.kind: 1, TrainingRound.kind: turns, EvaluationRound.kind: EVALUATION_TRIES}
    weights = counts | {TrainingRound.kind: turns / rounds * turns_left(settings, rounds)}
    return [
        {
            "channel": release.channel,
            "releases": counts[kind],
            "share": weights[kind] * release.mu_squared / cap,
            "noise_multiplier": release.deviation / release.sensitivity,
        }
        for kind, plan in plans.items()
        for release in plan.releases(settings)
    ]


def estimate_gate(
    settings: Settings, task: ServerTask, devices: int | None, households: int | None
) -> dict[str, Any]:
    """What the gate's share of the budget could detect, whether or not it is spent."""
    plan = first_plans(settings, task, devices, households)[TrainingRound.kind]
    noise = gate_noise(settings, cost(plan.releases(settings)), _rows(devices, households))
    return {
        "on": plan.gate is not None,
        "share": settings.gate.share,
        "direction_noise": noise,
        "rounds_to_detect_a_sign_flip": math.ceil(
            rounds_to_detect(noise, settings.privacy.unit, settings.gate)
        ),
    }


def _planner(settings: Settings, task: ServerTask, schema: Schema) -> Planner:
    """A study with no statistics round starts from a model that has its scaling."""
    start = task.first_model(schema, settings, state_guarantee(settings))
    return Planner(
        settings,
        task,
        no_step,
        None if settings.privacy.statistics_share else start,
    )


def _rows(devices: int | None, households: int | None) -> int:
    return min(max(households // devices, 1), MAX_DECLARED_ROWS) if devices and households else _USUAL_ROWS


def estimate_fleet(
    settings: Settings, task: ServerTask, devices: int, households: int | None
) -> dict[str, Any]:
    """The noise that this fleet will face, as deviations on one coordinate over the clip bound."""
    plan = first_plans(settings, task, devices, households)[TrainingRound.kind]
    block, cohort, mechanism = plan.blocks[0], len(plan.cohort), MECHANISMS[settings.privacy.noise]
    groups = assign_groups(plan.cohort, settings.groups.size)
    sizing = size_sum(len(groups[-1]), settings)
    in_sum = mechanism.device_deviation(block, sizing) * math.sqrt(cohort) / block.bound
    in_sum = in_sum or block.deviation * math.sqrt(len(groups)) / block.bound
    units: float = cohort
    if not UNITS[settings.privacy.unit].whole_device:
        if households is None:
            raise InputError("the noise depends on the size of the whole fleet: give --households too")
        units = households * (1 - settings.window.holdout) * cohort / devices
    in_mean = in_sum / (units * math.sqrt(settings.training.rounds))
    excess, warning = in_mean / settings.training.hopeless_noise, None
    if excess > 1:
        warning = (
            f"this fleet is too small to learn at ε = {settings.privacy.epsilon:g}: it faces "
            f"{excess:.1f} times the noise that training can bear. Add {settings.privacy.unit}s, or raise ε"
        )
    return {
        "devices": devices,
        "households": households,
        "cohort": cohort,
        "groups": len(groups),
        "dropouts_tolerated": sizing.dropouts,
        "colluders_tolerated": sizing.colluders,
        "noise_in_sum": in_sum,
        "noise_in_mean_update": in_mean,
        "too_small": warning is not None,
        "warning": warning or too_few_groups(cohort, settings.groups),
    }
