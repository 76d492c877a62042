"""What each round asks for, and what its released sum does to the model."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from wattveil_edge.learning.network import Network
from wattveil_edge.learning.privacy_units import HEALTH_BOUND, HEALTH_VALUES, LOSS_LIMIT, UNITS
from wattveil_edge.learning.task import NoisedSum, Task
from wattveil_protocol.arrays import Flags, Floats
from wattveil_protocol.mechanism import MECHANISMS
from wattveil_protocol.messages import Declaration, GatePlan, Plan, RoundKind, Terms
from wattveil_protocol.model import Model, Schema
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.study import DESCRIPTORS, DIAGNOSTICS, Settings, Training
from wattveil_server.engine import gate, newcomers, schedules, sparsity
from wattveil_server.engine.budget import Allocation
from wattveil_server.engine.initial_model import first_model, state_guarantee
from wattveil_server.engine.state import Health, StoredTotal, StudyState

# From weights, gradient, the optimizer's memory and the learning rate, to new weights and memory.
Optimizer: TypeAlias = Callable[
    [Floats, Floats, dict[str, Floats], float, Training], tuple[Floats, dict[str, Floats]]
]


@dataclass(frozen=True, eq=False)
class ReleasedSum:
    """A round's checked and noised sum, by block, and what came with the devices' offers."""

    totals: Mapping[str, NoisedSum]
    survivors: int
    reports: gate.Reports = field(default_factory=dict)
    suspicion: Mapping[str, float] = field(default_factory=dict)
    cold: Mapping[str, bool] = field(default_factory=dict)
    terms: Mapping[str, Terms] = field(default_factory=dict)


def no_step(weights: Floats, *_: object) -> tuple[Floats, dict[str, Floats]]:
    """The Optimizer of rounds that are only watched or costed."""
    return weights, {}


class Planner:
    """`start` is a model to go on from, which keeps its scaling."""

    def __init__(
        self, settings: Settings, task: Task, optimizer: Optimizer, start: Model | None = None
    ) -> None:
        self._settings, self._task, self._optimizer, self._start = settings, task, optimizer, start
        self._mechanism = MECHANISMS[settings.privacy.noise]
        self._whole_device = UNITS[settings.privacy.unit].whole_device

    def first_state(self, schema: Schema) -> StudyState:
        settings = self._settings
        schedules.check_groups(settings)
        model = first_model(self._task, schema, settings, state_guarantee(settings), self._start)
        zeros = np.zeros_like(model.weights)
        drift = zeros if settings.training.scaffold else zeros[:0]
        calibrated = not settings.privacy.statistics_share
        return StudyState(model, settings.clip.bound, zeros, zeros, calibrated=calibrated, drift=drift)

    def sample(self, names: Sequence[str], stream: Stream) -> Sequence[str]:
        """Of these devices, in random order, those from which the allowance picks a cohort."""
        return names

    def plan(
        self,
        kind: RoundKind,
        state: StudyState,
        grant: Allocation,
        online: Mapping[str, Declaration],
        newcomer: str = "",
    ) -> Plan:
        """Statistics need no weights. Metrics are of the finished model, so they get at least 16 bits."""
        bits = self._settings.link.weight_bits
        bits = (
            0
            if kind in ("statistics", "descriptors")
            else bits
            if kind in ("training", "rehearsal")
            else max(bits, 16)
        )
        return replace(self._plan(kind, state, grant, online, newcomer), weight_bits=bits)

    def _plan(
        self,
        kind: RoundKind,
        state: StudyState,
        grant: Allocation,
        online: Mapping[str, Declaration],
        newcomer: str,
    ) -> Plan:
        rules, model = self._settings.cold_start, state.model
        if kind in ("training", "rehearsal"):
            plan = self._training_plan(state, grant, online)
            return plan if kind == "training" else replace(plan, kind=kind, gate=None)
        if kind == "descriptors":
            multiplier = 0.0 if rules.in_clear else math.sqrt(DESCRIPTORS / grant.mu_squared)
            return Plan(kind, grant.cohort, (), model, descriptor_multiplier=multiplier)
        if kind == "neighbours":
            block = self._mechanism.block("heads", model.head_size, rules.head_bound, grant.mu_squared)
            return Plan(kind, grant.cohort, (block,), model, newcomer=newcomer)
        make = self._task.statistics if kind == "statistics" else self._task.evaluation
        blocks = tuple(
            self._mechanism.block(query.name, query.values, query.bound, query.share * grant.mu_squared)
            for query in make(model, self._settings)
        )
        return Plan(kind, grant.cohort, blocks, model)

    def judge(
        self, state: StudyState, plan: Plan, units: Mapping[str, int], reports: gate.Reports
    ) -> gate.GateDecision:
        """Who of those that sent diagnostics is admitted. `units` is how many each stands for."""
        rules, training_round = self._settings.gate, state.trained_rounds + 1
        if rules.rule == "majority" or plan.gate is None:
            return gate.GateDecision(gate.admitted(reports, rules, training_round))
        noise = {name: self._direction_noise(plan.gate.multiplier, units[name]) for name in reports}
        least = self._settings.rounds.least_cohort
        return gate.weigh_evidence(reports, noise, state.suspicion, rules, training_round, least)

    def gate_noise(self, mu_squared: float, rows: int) -> float:
        """The deviation that the gate's share of a round of this cost leaves on one device's direction."""
        return self._direction_noise(math.sqrt(DIAGNOSTICS / (self._settings.gate.share * mu_squared)), rows)

    def absorb(
        self, state: StudyState, plan: Plan, released: ReleasedSum
    ) -> tuple[StudyState, Health | None]:
        cold = {
            *(name for name in state.cold if name not in released.cold),
            *filter(released.cold.get, released.cold),
        }
        state = replace(state, cold=tuple(sorted(cold)), suspicion=state.suspicion | dict(released.suspicion))
        if plan.kind == "statistics":
            model = self._task.calibrated(state.model, released.totals, self._settings)
            return replace(state, model=model, calibrated=True), None
        if plan.kind == "evaluation":
            return self._evaluated(state, released.totals), None
        if plan.kind == "descriptors":  # One that did not answer has been charged, and is not asked again.
            described = {name: released.reports.get(name, ()) for name in plan.cohort}
            return replace(state, descriptors=state.descriptors | described), None
        if plan.kind == "neighbours":
            guide = newcomers.mean_head(released.totals["heads"], released.survivors)
            return replace(state, guides=state.guides | {plan.newcomer: guide}), None
        health = self._health(released, plan.blocks[0].bound)
        return self._stepped(state, plan, released.totals["update"], health), health

    def _direction_noise(self, multiplier: float, rows: int) -> float:
        return multiplier * (1.0 if self._whole_device else 0.5 / rows)

    def _training_plan(self, state: StudyState, grant: Allocation, online: Mapping[str, Declaration]) -> Plan:
        settings, model, mu_squared = self._settings, state.model, grant.mu_squared
        groups, ratios = Network(model.widths).groups, schedules.retention(settings, state.trained_rounds)
        kept = sparsity.choose_kept(state, ratios, settings.sparsity.top_share, groups, settings.seed)
        counts = {
            name: model.weights[at].size if kept is None else int(kept[at].sum())
            for name, at in groups.items()
        }
        values, bound = sum(counts.values()), state.clip_bound
        if settings.sparsity.order == "before-clipping":
            # A part holds about that part of the squared norm.
            bound *= math.sqrt(values / model.weights.size)
        rows = statistics.median_low(online[name].rows for name in grant.cohort)
        if gate_plan := self._gate_plan(state, kept, mu_squared, rows):
            mu_squared *= 1 - settings.gate.share
        health_share = settings.privacy.health_share
        update = self._mechanism.block("update", values, bound, (1 - health_share) * mu_squared)
        if settings.privacy.group_noise:
            factors = schedules.noise_factors(settings, state.trained_rounds)
            update = replace(update, runs=tuple((counts[name], factors[name]) for name in groups))
        blocks = (
            update,
            self._mechanism.block("health", HEALTH_VALUES, HEALTH_BOUND, health_share * mu_squared),
        )
        sparsity_mask = b"" if kept is None else np.packbits(kept).tobytes()
        days = {name: declared.history_days for name, declared in online.items()}
        guides = newcomers.guides_for(state, grant.cohort, days, settings.cold_start, model.head_size)
        return Plan("training", grant.cohort, blocks, model, sparsity_mask, gate_plan, state.drift, guides)

    def _gate_plan(
        self, state: StudyState, kept: Flags | None, mu_squared: float, rows: int
    ) -> GatePlan | None:
        rules, direction = self._settings.gate, state.last_update
        useful = gate.is_worth_its_share(
            self.gate_noise(mu_squared, rows), self._settings.privacy.unit, rules
        )
        if rules.rule == "off" or (rules.rule == "auto" and not useful):
            return None
        if self._settings.sparsity.order == "after-noise":
            # The paper's: the last aggregate, wherever it lay.
            direction, kept = (
                np.where(state.last_kept == state.trained_rounds, direction, np.float32(0)),
                None,
            )
        anchors = gate.choose_anchors(direction, kept, rules.anchors)
        return GatePlan(
            math.sqrt(DIAGNOSTICS / (rules.share * mu_squared)), tuple(anchors), direction[anchors]
        )

    def _evaluated(self, state: StudyState, totals: Mapping[str, NoisedSum]) -> StudyState:
        latest = {
            name: StoredTotal(tuple(each.values.tolist()), each.deviation) for name, each in totals.items()
        }
        state = replace(state, evaluations=(*state.evaluations, latest))
        model, metrics = self._task.concluded(state.model, state.mean_evaluation(), self._settings)
        return replace(state, model=model, metrics=metrics, evaluated=not self._settings.is_capped)

    def _health(self, released: ReleasedSum, clip_bound: float) -> Health:
        total = released.totals["health"]
        count, clipped, loss = total.values.tolist()
        # Devices can be counted in the open. A noised count of households must stay clear of zero.
        units = released.survivors if self._whole_device else max(count, 3 * total.deviation, 1.0)
        clipped_share, mean_loss = np.clip([0.5 + clipped / units, 0.5 + loss / units], 0, 1).tolist()
        return Health(units, clipped_share, mean_loss * LOSS_LIMIT, clip_bound)

    def _stepped(self, state: StudyState, plan: Plan, total: NoisedSum, health: Health) -> StudyState:
        settings, training, clip = self._settings, self._settings.training, self._settings.clip
        model, kept = state.model, plan.kept()
        weight = health.units * (1.0 if self._whole_device else self._task.mean_weight(model))
        where: Flags | slice = slice(None) if kept is None else kept
        update, last_update, last_kept = (
            np.zeros_like(model.weights),
            state.last_update.copy(),
            state.last_kept.copy(),
        )
        update[where] = last_update[where] = total.values / weight
        last_kept[where] = state.trained_rounds + 1
        contributors = sorted({*state.contributors, *plan.cohort}) if state.drift.size else []
        # Each device's variate moves by its update less the fleet's variate, so their mean needs no release.
        drift = state.drift.copy()
        if drift.size:
            drift[where] += health.units / len(contributors) * (update[where] - drift[where])
        # A group that is trained in a share of the rounds takes steps that much longer.
        groups = Network(model.widths).groups
        if settings.sparsity.order == "before-clipping" and not settings.sparsity.carry:
            for name, ratio in schedules.retention(settings, state.trained_rounds).items():
                update[groups[name]] /= ratio
        noise = total.deviation / (health.clip_bound * weight * math.sqrt(training.rounds))
        rate = training.learning_rate / max(training.rounds / training.full_rate_rounds, 1)
        rate /= max(noise / training.full_rate_noise, 1)
        weights, memory = self._optimizer(model.weights, -update, state.optimizer, rate, training)
        # The geometric rule of Andrew et al. 2021.
        bound = state.clip_bound * math.exp(clip.rate * (clip.quantile - (1 - health.clipped_share)))
        return replace(
            state,
            model=replace(model, weights=weights, trained_rounds=state.trained_rounds + 1),
            clip_bound=min(max(bound, clip.least * clip.bound), clip.most * clip.bound),
            last_update=last_update,
            last_kept=last_kept,
            optimizer=memory,
            drift=drift,
            contributors=tuple(contributors),
        )
