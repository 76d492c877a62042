"""What every way to sum is on the server."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from wattveil_protocol.machine import Effect
from wattveil_protocol.messages import Declaration, Hello, Message, Plan, Result
from wattveil_protocol.randomness import Randomness
from wattveil_protocol.transport.frames import Label
from wattveil_server.fleet.members import Fleet, Study, printable
from wattveil_server.study.budget import BudgetSchedule
from wattveil_server.study.gate import GateDecision, Reports
from wattveil_server.study.release import AbortError, ImpossibleSumError
from wattveil_server.study.rounds.base import ReleasedSum
from wattveil_server.study.state import Attendance, RoundOpened, StudyState

Outcome: TypeAlias = ReleasedSum | AbortError | ImpossibleSumError
# The gate: from each device's units and diagnostics, to who enters the sum.
Admit: TypeAlias = Callable[[Mapping[str, int], Reports], GateDecision]


@dataclass(frozen=True)
class Wait:
    """A reason not to go on yet, and when to look again at the latest."""

    activity: str
    until: float = math.inf


class Driver(ABC):
    """One round in progress, or the delivery of the model, which has no `plan`.

    Call `advance` after everything else, until there is an `outcome`. `survivors` are those in the sum.
    """

    # Whether devices may be enrolled and revoked while it runs. If so, it is told with `fleet_changed`.
    follows_enrolment = False

    def __init__(self, number: int, kind: str, plan: Plan | None) -> None:
        self.number, self.plan, self.attendance = number, plan, Attendance()
        self.activity = f"in round {number} ({kind})"
        self.outcome: Outcome | None = None
        self.survivors: tuple[str, ...] = ()
        self.has_cost = False

    @abstractmethod
    def wants(self, name: str, label: Label) -> bool: ...

    @abstractmethod
    def take(self, name: str, message: Message, now: float) -> Sequence[Effect]:
        """Takes a message that `wants` let through. A device that answers nonsense counts as refusing."""

    @abstractmethod
    def greet(self, name: str, hello: Hello, now: float) -> Sequence[Effect]:
        """Takes the news that a device is there."""

    @abstractmethod
    def look_again(self, name: str, now: float) -> None:
        """Call when this device's channel may have set a new timer."""

    @abstractmethod
    def next_wake(self) -> float | None: ...

    @abstractmethod
    def wake(self, now: float) -> Sequence[Effect]: ...

    @abstractmethod
    def advance(self, now: float) -> list[Effect]: ...

    def fleet_changed(self) -> None:  # noqa: B027
        """Takes the news that devices were enrolled or revoked."""

    def asked_before(self, time: float) -> list[str]:
        """Those that were asked before then, and that the round is held up by."""
        return []

    @property
    def joinable_after(self) -> int:
        """The last round that a device which joins now must not enter."""
        return self.number

    def note_refusal(self, name: str, reason: object) -> None:
        self.attendance.refused[name] = printable(str(reason))


class Summation(ABC):
    """One way to sum: when the fleet is ready for a round, and the driver that runs it."""

    budget: BudgetSchedule

    def __init__(self, study: Study, fleet: Fleet, randomness: Randomness) -> None:
        self._study, self._settings, self._fleet, self._randomness = study, study.settings, fleet, randomness

    @abstractmethod
    def available(self) -> dict[str, Declaration]:
        """The devices that the next round can count on."""

    @abstractmethod
    def wait_for_fleet(self, usable: int, now: float, *, patient: bool) -> Wait | None:
        """Why `usable` devices are no reason to start yet.

        Unless it is `patient`, it waits one deadline at most.
        """

    def wait_for_roll_call(self, now: float) -> Wait | None:
        """A last check, when a round is otherwise due."""
        return None

    def candidates(self, usable: Mapping[str, Declaration]) -> Mapping[str, Declaration]:
        """Those among whom the budget is shared out."""
        return usable

    @abstractmethod
    def open(
        self, number: int, plan: Plan, admit: Admit, now: float, *, patient: bool
    ) -> tuple[RoundOpened, Driver]: ...

    def resume(self, state: StudyState) -> Driver | None:
        """The round that was open when the server stopped, if it can go on."""
        return None

    def closed(self, driver: Driver, now: float) -> None:  # noqa: B027
        """Takes note of how a round went."""

    def greet(self, name: str, last_round: int) -> Sequence[Effect]:
        """What to tell a device that says Hello between rounds."""
        return []

    def wait_to_deliver(self, now: float) -> Wait | None:
        return None

    @abstractmethod
    def deliver(self, number: int, result: Result, now: float) -> tuple[RoundOpened, Driver] | None:
        """The delivery of the model to every device, even one that had it before: its copy may be damaged."""
