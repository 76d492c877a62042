"""Algorithm 4 of the theft paper, on the same rounds. Sums, sizes and norms reach the server in clear."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from wattveil_edge.learning.privacy_units import HEALTH_BOUND, HEALTH_VALUES
from wattveil_edge.learning.task import NoisedSum, Task
from wattveil_protocol.mechanism import Block
from wattveil_protocol.messages import Declaration, Plan, RoundKind, Terms
from wattveil_protocol.model import Model
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.study import PaperA, Settings
from wattveil_server.engine.budget import Allocation
from wattveil_server.engine.gate import GateDecision, Reports
from wattveil_server.engine.planner import Optimizer, Planner, ReleasedSum
from wattveil_server.engine.state import Health, StudyState

# The widest ratio between two devices' noise that one quantization step can serve.
_MAX_WEIGHT_RATIO = 1e4


def planner_for(settings: Settings, task: Task, optimizer: Optimizer, start: Model | None = None) -> Planner:
    return (PaperPlanner if settings.paper_a.on else Planner)(settings, task, optimizer, start)


def median_bound(norms: Sequence[float], rules: PaperA) -> float:
    """Eq. 22 and 23."""
    return min(max(rules.slack * statistics.median(norms), rules.least_bound), rules.most_bound)


class PaperPlanner(Planner):
    def sample(self, names: Sequence[str], stream: Stream) -> Sequence[str]:
        """A Poisson sample too small for a secure sum is drawn again."""
        rounds = self._settings.rounds
        if self._settings.paper_a.sampling == "fixed" or rounds.cohort is None:
            return names
        while True:
            drawn = stream.chances((len(names),), min(rounds.cohort / len(names), 1.0))
            if drawn.sum() >= rounds.least_cohort:
                return [name for name, chosen in zip(names, drawn, strict=True) if chosen]

    def _plan(
        self,
        kind: RoundKind,
        state: StudyState,
        grant: Allocation,
        online: Mapping[str, Declaration],
        newcomer: str,
    ) -> Plan:
        model = state.model
        if kind in ("training", "rehearsal"):
            blocks = self._blocks(
                model, self._settings.clip.bound, self._multiplier * self._settings.clip.bound
            )
            return Plan(
                kind, grant.cohort, blocks, model, drift=state.drift, clear_values=2 * (kind == "training")
            )
        return Plan(kind, grant.cohort, (), model, clear_values=sum(self._tally_sizes(kind, model).values()))

    def judge(
        self, state: StudyState, plan: Plan, units: Mapping[str, int], reports: Reports
    ) -> GateDecision:
        """Lines 18, 19 and 23. Each report is a norm and a number of rows."""
        rules, reference = self._settings.paper_a, self._settings.clip.bound
        rows = {name: min(max(count, 0.0), 1e9) for name, (_, count) in reports.items()}
        norms = [reports[name][0] for name, count in rows.items() if count]
        if not norms:
            return GateDecision(
                set(reports), terms={name: Terms(reference, 1 / len(rows), plan.blocks) for name in rows}
            )
        bound = median_bound(norms, rules) if rules.clipping == "median" else reference
        weights = {name: count / sum(rows.values()) for name, count in rows.items()}
        largest = max(weights.values())
        if self._settings.privacy.noise != "local":  # Eq. 27: σ·C_0 on the average.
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
        if plan.kind != "training":
            sizes = self._tally_sizes(plan.kind, plan.model)
            summed = np.array(list(released.reports.values())).reshape(-1, plan.clear_values).sum(axis=0)
            parts = np.split(summed, np.cumsum(list(sizes.values()))[:-1])
            totals = {name: NoisedSum(part, 0.0) for name, part in zip(sizes, parts, strict=True)}
            return super().absorb(state, plan, replace(released, totals=totals))
        terms, update = released.terms, released.totals["update"]
        bound, weights = next(iter(terms.values())).bound, [each.weight for each in terms.values()]
        clipped = statistics.fmean(released.reports[name][0] > bound for name in terms)
        health = replace(self._health(released, bound), clipped_share=clipped, largest_weight=max(weights))
        # The step divides by the number of devices. After a dropout, the weights add up to less than 1.
        factor = released.survivors / (sum(weights) or 1.0)
        return self._stepped(state, plan, NoisedSum(update.values * factor, 0.0), health), health

    @property
    def _multiplier(self) -> float:
        return 0.0 if self._settings.privacy.noise == "none" else self._settings.paper_a.noise_multiplier

    def _blocks(self, model: Model, bound: float, deviation: float) -> tuple[Block, Block]:
        health = Block("health", HEALTH_VALUES, HEALTH_BOUND, self._multiplier * HEALTH_BOUND)
        return Block("update", model.weights.size, bound, deviation), health

    def _tally_sizes(self, kind: RoundKind, model: Model) -> dict[str, int]:
        make = self._task.statistics if kind == "statistics" else self._task.evaluation
        return {query.name: query.values for query in make(model, self._settings)}
