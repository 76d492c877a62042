"""The rounds of the theft paper's Algorithm 4. Sums, sizes and norms reach the server in clear."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from wattveil_edge.learning.privacy_units import HEALTH_BOUND, HEALTH_VALUES
from wattveil_edge.learning.queries import NoisedSum
from wattveil_protocol.mechanism import Block
from wattveil_protocol.messages import Plan, Terms
from wattveil_protocol.model import DenseModel
from wattveil_protocol.settings.papers import PaperA
from wattveil_server.study.budget import Allocation
from wattveil_server.study.gate import GateDecision, Reports
from wattveil_server.study.rounds.base import ReleasedSum, RoundContext
from wattveil_server.study.rounds.queries import EvaluationRound, QueryRound, StatisticsRound
from wattveil_server.study.rounds.training import TrainingRound
from wattveil_server.study.state import Health, StudyState

# The widest ratio between two devices' noise that one quantization step can serve.
_MAX_WEIGHT_RATIO = 1e4


def median_bound(norms: Sequence[float], rules: PaperA) -> float:
    """The round's clip bound, from the median norm (Eq. 22 and 23)."""
    return min(max(rules.slack * statistics.median(norms), rules.least_bound), rules.most_bound)


class _InClear(QueryRound):
    """A round of queries with no secure sum: each device's exact sums come with its offer."""

    def plan(self, context: RoundContext, allocation: Allocation) -> Plan:
        model = context.state.model
        values = sum(query.values for query in self.queries(model))
        return Plan(
            self.kind, allocation.cohort, (), model, clear_values=values, weight_bits=self.weight_bits()
        )

    def absorb(
        self, state: StudyState, plan: Plan, released: ReleasedSum
    ) -> tuple[StudyState, Health | None]:
        sizes = {query.name: query.values for query in self.queries(plan.model)}
        summed = np.array(list(released.reports.values())).reshape(-1, plan.clear_values).sum(axis=0)
        parts = np.split(summed, np.cumsum(list(sizes.values()))[:-1])
        totals = {name: NoisedSum(part, 0.0) for name, part in zip(sizes, parts, strict=True)}
        return super().absorb(state, plan, replace(released, totals=totals))  # type: ignore[safe-super]


class PaperStatisticsRound(_InClear, StatisticsRound):
    """The statistics round, in clear."""


class PaperEvaluationRound(_InClear, EvaluationRound):
    """The evaluation round, in clear."""


class PaperTrainingRound(TrainingRound):
    """A training round whose clip bound and weights follow from the norms and sizes in the offers."""

    def allocate(self, context: RoundContext) -> Allocation | None:
        """A Poisson sample too small for a secure sum is drawn again."""
        rounds, names = self.settings.rounds, context.candidates
        if self.settings.paper_a.sampling == "fixed" or rounds.cohort is None:
            return super().allocate(context)
        while True:
            drawn = context.stream.chances((len(names),), min(rounds.cohort / len(names), 1.0))
            if drawn.sum() >= rounds.least_cohort:
                return context.budget.allocate(
                    [name for name, chosen in zip(names, drawn, strict=True) if chosen]
                )

    def plan(self, context: RoundContext, allocation: Allocation) -> Plan:
        state, bound, bits = context.state, self.settings.clip.bound, self.settings.link.weight_bits
        blocks = self._blocks(state.model, bound, self._multiplier * bound)
        return Plan(
            self.kind,
            allocation.cohort,
            blocks,
            state.model,
            control_variate=state.control_variate,
            clear_values=2,
            weight_bits=bits,
        )

    def admit(
        self, state: StudyState, plan: Plan, units: Mapping[str, int], reports: Reports
    ) -> GateDecision:
        """Lines 18, 19 and 23. Each report is a norm and a number of rows."""
        rules, reference = self.settings.paper_a, self.settings.clip.bound
        rows = {name: min(max(count, 0.0), 1e9) for name, (_, count) in reports.items()}
        norms = [reports[name][0] for name, count in rows.items() if count]
        if not norms:
            return GateDecision(
                set(reports), terms={name: Terms(reference, 1 / len(rows), plan.blocks) for name in rows}
            )
        bound = median_bound(norms, rules) if rules.clipping == "median" else reference
        weights = {name: count / sum(rows.values()) for name, count in rows.items()}
        largest = max(weights.values())
        if self.settings.privacy.noise != "local":  # Eq. 27: σ·C_0 on the average.
            blocks = self._blocks(plan.model, largest * bound, self._multiplier * reference)
            return GateDecision(
                set(reports),
                terms={name: Terms(bound, each, blocks) for name, each in weights.items()},
                blocks=blocks,
            )
        # Eq. 8 and 9: a device's noise is weighted with its update.
        least = max(min(filter(None, weights.values())), largest / _MAX_WEIGHT_RATIO)
        update, health = self._blocks(plan.model, largest * bound, least * self._multiplier * bound)

        def noised_for(weight: float) -> tuple[Block, Block]:
            return replace(
                update, runs=((update.values, min(max(weight / least, 1.0), _MAX_WEIGHT_RATIO)),)
            ), health

        terms = {name: Terms(bound, weight, noised_for(weight)) for name, weight in weights.items()}
        return GateDecision(set(reports), terms=terms, blocks=noised_for(largest))

    def absorb(
        self, state: StudyState, plan: Plan, released: ReleasedSum
    ) -> tuple[StudyState, Health | None]:
        terms, update = released.terms, released.totals["update"]
        bound, weights = next(iter(terms.values())).bound, [each.weight for each in terms.values()]
        clipped = statistics.fmean(released.reports[name][0] > bound for name in terms)
        health = replace(self._health(released, bound), clipped_share=clipped, largest_weight=max(weights))
        # The step divides by the number of devices. After a dropout, the weights add up to less than 1.
        factor = released.survivors / (sum(weights) or 1.0)
        return self._stepped(state, plan, NoisedSum(update.values * factor, 0.0), health), health

    @property
    def _multiplier(self) -> float:
        return 0.0 if self.settings.privacy.noise == "none" else self.settings.paper_a.noise_multiplier

    def _blocks(self, model: DenseModel, bound: float, deviation: float) -> tuple[Block, Block]:
        health = Block("health", HEALTH_VALUES, HEALTH_BOUND, self._multiplier * HEALTH_BOUND)
        return Block("update", model.weights.size, bound, deviation), health


ROUNDS = (PaperStatisticsRound, PaperTrainingRound, PaperEvaluationRound)
