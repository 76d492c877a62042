"""The two rounds that serve newcomers: one collects descriptors, and one sums its neighbours' heads."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from wattveil_edge.learning.queries import NoisedSum
from wattveil_protocol.arrays import Floats
from wattveil_protocol.mechanism import study_cap
from wattveil_protocol.messages import Plan
from wattveil_protocol.settings.learning import DESCRIBED_VALUES, DESCRIPTORS
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.sums.choice import sum_scheme
from wattveil_server.study.budget import Allocation
from wattveil_server.study.rounds.base import ReleasedSum, RoundContext, ServerRound, full_weight_bits
from wattveil_server.study.rounds.queries import is_training
from wattveil_server.study.state import Health, StudyState

# The share of the budget for the descriptors, and for a neighbour's head.
BUDGET_SHARE = 0.02
# The bound on the norm of a neighbour's head.
HEAD_BOUND = 0.5
# With more noise than this share of their range, descriptors would pick neighbours at random.
_MAX_USEFUL_MULTIPLIER = 0.25
# Heads are asked for once this share of the training is done: until then they have little to tell.
_SETTLED_SHARE = 0.5


class ColdStartRound(ServerRound):
    """A round that may run between training rounds, for the sake of newcomers."""

    def is_due(self, context: RoundContext) -> bool:
        return is_training(context, self.settings.training) and sum_scheme(self.settings.privacy).has_cohort

    def _is_time_for_neighbours(self, context: RoundContext) -> bool:
        settings = self.settings
        is_settled = context.state.trained_rounds >= _SETTLED_SHARE * settings.training.rounds
        return is_settled and settings.cold_start.least_days > 0 and _asks_neighbours(settings)

    def _allocate(self, context: RoundContext, names: Sequence[str], min_cohort: int) -> Allocation | None:
        """Never more than half of what is left, however many newcomers there are."""
        budget = context.budget
        return budget.allocate(budget.able_to_pay(names), share=BUDGET_SHARE, turns=2, min_cohort=min_cohort)


class DescriptorsRound(ColdStartRound):
    """A round with no secure sum, in which each device sends its noised descriptors."""

    kind = "descriptors"

    def is_needed(self, context: RoundContext) -> bool:
        return self._is_time_for_neighbours(context)

    def multiplier(self, mu_squared: float) -> float:
        return math.sqrt(DESCRIBED_VALUES / mu_squared)

    def allocate(self, context: RoundContext) -> Allocation | None:
        names = tuple(name for name in sorted(context.candidates) if name not in context.state.descriptors)
        if not (names and self.is_needed(context)) or (self.kind, names) in context.tried:
            return None
        context.tried.add((self.kind, names))
        return self._allocate(context, names, 1)

    def plan(self, context: RoundContext, allocation: Allocation) -> Plan:
        multiplier = self.multiplier(allocation.mu_squared)
        return Plan(
            self.kind,
            allocation.cohort,
            (),
            context.state.model,
            descriptor_multiplier=multiplier,
            weight_bits=0,
        )

    def absorb(
        self, state: StudyState, plan: Plan, released: ReleasedSum
    ) -> tuple[StudyState, Health | None]:
        """A device that did not answer has been charged, and is not asked again."""
        described = {name: released.reports.get(name, ()) for name in plan.cohort}
        return replace(state, descriptors=state.descriptors | described), None


class NeighboursRound(ColdStartRound):
    """A secure sum of the personal heads of one newcomer's nearest neighbours."""

    kind = "neighbours"

    def lenders(self, state: StudyState, names: Iterable[str]) -> list[str]:
        """The devices that may be a newcomer's neighbours."""
        return established(state, names)

    def allocate(self, context: RoundContext) -> Allocation | None:
        rules, min_cohort = self.settings.cold_start, self.settings.rounds.least_cohort
        if not self._is_time_for_neighbours(context):
            return None
        state, candidates = context.state, sorted(context.candidates)
        lenders, count = self.lenders(state, candidates), max(rules.neighbours, min_cohort)
        unguided = [name for name in candidates if is_newcomer(name, state) and name not in state.guides]
        for newcomer in unguided:
            names = nearest(newcomer, state, lenders, rules.descriptor_weights)[:count]
            if len(names) >= min_cohort and (self.kind, newcomer) not in context.tried:
                context.tried.add((self.kind, newcomer))
                if allocation := self._allocate(context, names, min_cohort):
                    return replace(allocation, newcomer=newcomer)
        return None

    def plan(self, context: RoundContext, allocation: Allocation) -> Plan:
        model = context.state.model
        block = self.mechanism.block("heads", model.head_size, HEAD_BOUND, allocation.mu_squared)
        bits = full_weight_bits(self.settings.link)
        return Plan(
            self.kind, allocation.cohort, (block,), model, newcomer=allocation.newcomer, weight_bits=bits
        )

    def absorb(
        self, state: StudyState, plan: Plan, released: ReleasedSum
    ) -> tuple[StudyState, Health | None]:
        guide = mean_head(released.totals["heads"], released.survivors)
        return replace(state, guides=state.guides | {plan.newcomer: guide}), None


def distance(one: Sequence[float], other: Sequence[float], weights: Sequence[float]) -> float | None:
    """The distance between two devices' descriptors, over the components that both have."""
    shared = [
        (weight, a - b) for weight, a, b in zip(weights, one, other, strict=False) if not math.isnan(a - b)
    ]
    total = sum(weight for weight, _ in shared)
    return math.sqrt(sum(weight * gap * gap for weight, gap in shared) / total) if total else None


def is_newcomer(name: str, state: StudyState) -> bool:
    """Whether a device has said so, after its descriptors and with the same noise."""
    return sum(state.descriptors.get(name, ())[DESCRIPTORS:]) > 0.5


def nearest(newcomer: str, state: StudyState, lenders: Iterable[str], weights: Sequence[float]) -> list[str]:
    """The lenders whose descriptors can be compared with a newcomer's, the nearest first."""
    own, found = state.descriptors.get(newcomer, ()), []
    for name in lenders:
        apart = distance(own, state.descriptors.get(name, ()), weights)
        if name != newcomer and apart is not None:
            found.append((apart, name))
    return [name for _, name in sorted(found)]


def established(state: StudyState, names: Iterable[str]) -> list[str]:
    """The devices that are no newcomers."""
    return [name for name in names if not is_newcomer(name, state)]


def mean_head(total: NoisedSum, survivors: int) -> Floats:
    """The neighbours' mean head.

    Shrunk toward the global head by the share of it that is noise (James and Stein 1961).
    """
    noise = total.values.size * total.deviation**2
    shrink = max(1 - noise / max(float(total.values @ total.values), 1e-30), 0.0)
    return (shrink * total.values / survivors).astype(np.float32)


def _asks_neighbours(settings: Settings) -> bool:
    rules = settings.cold_start
    if rules.anchor != "auto" or settings.privacy.noise == "none":
        return rules.anchor != "global"
    return DESCRIBED_VALUES / (BUDGET_SHARE * study_cap(settings.privacy)) <= _MAX_USEFUL_MULTIPLIER**2
