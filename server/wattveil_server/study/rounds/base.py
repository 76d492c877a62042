"""What every kind of round is on the server."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, TypeAlias

from wattveil_edge.learning.queries import NoisedSum
from wattveil_edge.learning.task import TaskTrainer
from wattveil_protocol.arrays import Floats
from wattveil_protocol.mechanism import MECHANISMS
from wattveil_protocol.messages import Declaration, Plan, Terms
from wattveil_protocol.model import DenseModel
from wattveil_protocol.randomness import Stream
from wattveil_protocol.round_kinds import RoundKind
from wattveil_protocol.settings.learning import Training
from wattveil_protocol.settings.rounds import Link
from wattveil_protocol.settings.study import Settings
from wattveil_server.study.budget import Allocation, BudgetSchedule
from wattveil_server.study.gate import GateDecision, Reports
from wattveil_server.study.state import Health, StudyState

# From weights, gradient, the optimizer's memory and the learning rate, to new weights and memory.
Optimizer: TypeAlias = Callable[
    [Floats, Floats, dict[str, Floats], float, Training], tuple[Floats, dict[str, Floats]]
]


def no_step(weights: Floats, *_: object) -> tuple[Floats, dict[str, Floats]]:
    """The Optimizer of rounds that are only watched or costed."""
    return weights, {}


@dataclass(frozen=True, eq=False)
class RoundContext:
    """All that the choice of the next round may depend on.

    `candidates` may take part, and are in random order. `opened` counts the rounds of each kind so far.
    A kind may note in `tried` what it will not ask for twice while this server runs. `present` is the
    fleet's model, if it takes the same data as the new one.
    """

    state: StudyState
    budget: BudgetSchedule
    candidates: Sequence[str]
    online: Mapping[str, Declaration]
    stream: Stream
    opened: Counter[str] = field(default_factory=Counter)
    tried: set[object] = field(default_factory=set)
    present: DenseModel | None = None


@dataclass(frozen=True, eq=False)
class ReleasedSum:
    """A round's checked and noised sum, by block, and what came with the devices' offers."""

    totals: Mapping[str, NoisedSum]
    survivors: int
    reports: Reports = field(default_factory=dict)
    suspicion: Mapping[str, float] = field(default_factory=dict)
    cold: Mapping[str, bool] = field(default_factory=dict)
    terms: Mapping[str, Terms] = field(default_factory=dict)
    # The most units that the survivors have declared.
    declared: int = 0


class ServerRound(ABC):
    """One kind of round, as the server plans it and uses its result."""

    kind: ClassVar[RoundKind]

    def __init__(self, settings: Settings, task: TaskTrainer, optimizer: Optimizer) -> None:
        self.settings, self.task, self.optimizer = settings, task, optimizer
        self.whole_device = settings.privacy.unit == "device"
        self.mechanism = MECHANISMS[settings.privacy.noise]

    @abstractmethod
    def is_due(self, context: RoundContext) -> bool:
        """Whether the study needs such a round now."""

    @abstractmethod
    def allocate(self, context: RoundContext) -> Allocation | None:
        """Its cohort and cost, or None if too few devices can pay."""

    @abstractmethod
    def plan(self, context: RoundContext, allocation: Allocation) -> Plan:
        """The plan that spends this allocation."""

    def admit(
        self, state: StudyState, plan: Plan, units: Mapping[str, int], reports: Reports
    ) -> GateDecision:
        """Who enters the sum, of those that sent diagnostics. `units` is how many each stands for."""
        return GateDecision(set(reports))

    @abstractmethod
    def absorb(
        self, state: StudyState, plan: Plan, released: ReleasedSum
    ) -> tuple[StudyState, Health | None]:
        """The study's state after this release."""


def full_weight_bits(link: Link) -> int:
    """The bits for each weight in a plan that measures the model, and so needs it nearly exact."""
    return max(link.weight_bits, 16)
