"""What every kind of round is on a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wattveil_edge.learning.examples import Examples
from wattveil_edge.learning.learner import Learner
from wattveil_edge.learning.local_state import LocalStateChanged
from wattveil_edge.learning.privacy_units import (
    PrivacyUnit,
    TrainingJob,
    TrainingResult,
    privacy_unit,
)
from wattveil_edge.learning.queries import BoundedValues
from wattveil_edge.learning.task import TaskTrainer
from wattveil_protocol.arrays import Doubles
from wattveil_protocol.errors import PeerError
from wattveil_protocol.machine import Entry
from wattveil_protocol.mechanism import Block
from wattveil_protocol.messages import Declaration, Plan, Terms
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.study import Settings

WRONG_BLOCKS = "the plan's blocks do not fit its task: check both ends' versions"


@dataclass(frozen=True, eq=False)
class Contribution:
    """What a device has worked out for one round: clipped, and not yet noised.

    `blocks` go into the secure sum. `diagnostics` travel with the offer, and get their full noise first.
    Only a study with no guarantee sets `in_clear` and `cold`. `remarks` are for the device's own log.
    `entries` are stored at once, and others `once_summed`.
    """

    blocks: Sequence[Doubles]
    diagnostics: BoundedValues | None = None
    in_clear: tuple[float, ...] = ()
    cold: bool = False
    remarks: tuple[str, ...] = ()
    entries: tuple[Entry, ...] = ()
    once_summed: Callable[[], Sequence[Entry]] = tuple

    def for_sum(self, plan: Plan, terms: Terms | None) -> tuple[Sequence[Doubles], Sequence[Block]]:
        """The clipped vectors, and the blocks whose noise they must get. A server cannot change those."""
        if terms:
            raise PeerError("the roster's terms do not fit the plan")
        return self.blocks, plan.blocks


@dataclass
class Participant:
    """A device's part in one study. `learner` holds its rows, and `train` trains on them and clips."""

    name: str
    study: bytes
    settings: Settings
    task: TaskTrainer
    declaration: Declaration
    learner: Learner
    train: Callable[[TrainingJob, Examples, Stream], TrainingResult]

    @property
    def unit(self) -> PrivacyUnit:
        return privacy_unit(self.settings)

    def state_to_store(self) -> tuple[Entry, ...]:
        """Only under the device unit does a device carry anything from round to round."""
        has_state = self.study and self.unit.whole_device
        return (LocalStateChanged(self.study, self.learner.memory),) if has_state else ()


class DeviceRound(ABC):
    """One kind of round, as a device answers it."""

    has_gate = False

    def __init__(self, participant: Participant) -> None:
        self.participant = participant

    def check_plan(self, plan: Plan) -> str | None:
        """Why this plan cannot be answered. The answer must not depend on the rows."""
        if [block.values for block in plan.blocks] != self.block_sizes(plan) or (
            plan.gate and not self.has_gate
        ):
            return WRONG_BLOCKS
        if plan.clear_values != self.clear_values(plan):
            return "the plan asks for other values in clear than its study has"
        return None

    @abstractmethod
    def block_sizes(self, plan: Plan) -> list[int]:
        """How many values each of the plan's blocks must have."""

    def clear_values(self, plan: Plan) -> int:
        return 0

    @abstractmethod
    def contribute(self, plan: Plan, stream: Stream) -> Contribution:
        """This device's vector for each block, clipped to the block's bound."""
