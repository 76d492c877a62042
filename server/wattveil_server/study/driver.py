"""What the coordinator asks of a round in progress."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

from wattveil_protocol.machine import Effect
from wattveil_protocol.messages import Message, Plan
from wattveil_protocol.round_kinds import DELIVERY
from wattveil_protocol.transport.frames import Label
from wattveil_server.fleet.members import printable
from wattveil_server.study.release import AbortError, ImpossibleSumError
from wattveil_server.study.rounds.base import ReleasedSum
from wattveil_server.study.state import Attendance

Outcome: TypeAlias = ReleasedSum | AbortError | ImpossibleSumError


class Driver(ABC):
    """One round in progress, or the handing out of the model, which has no `plan`.

    Call `advance` after everything else, until there is an `outcome`. `survivors` are those in the sum.
    """

    # Whether gateways may be enrolled and revoked while it runs. If so, it is told with `fleet_changed`.
    follows_enrolment = False

    def __init__(self, number: int, plan: Plan | None) -> None:
        self.number, self.plan, self.attendance = number, plan, Attendance()
        self.outcome: Outcome | None = None
        self.survivors: tuple[str, ...] = ()
        self.has_cost = False

    @property
    def activity(self) -> str:
        """What it is doing, for `status`."""
        return f"in round {self.number} ({self.plan.kind if self.plan else DELIVERY})"

    @property
    def joinable_after(self) -> int:
        """The last round that a gateway which joins now must not enter."""
        return self.number

    def wants(self, name: str, label: Label) -> bool:
        return False

    def take(self, name: str, message: Message, now: float) -> Sequence[Effect]:
        """Takes a message that `wants` let through. A gateway that answers nonsense counts as refusing."""
        return []

    @abstractmethod
    def greet(self, name: str, done_with: int, now: float) -> Sequence[Effect]:
        """Takes the news that a gateway is there, and will send nothing more up to the round `done_with`."""

    @abstractmethod
    def next_wake(self) -> float | None: ...

    @abstractmethod
    def wake(self, now: float) -> Sequence[Effect]: ...

    @abstractmethod
    def advance(self, now: float) -> list[Effect]: ...

    def fleet_changed(self) -> None:  # noqa: B027
        """Takes the news that gateways were enrolled or revoked."""

    def asked_before(self, time: float) -> list[str]:
        """Those that were asked before then, and that the round is held up by."""
        return []

    def note_refusal(self, name: str, reason: object) -> None:
        self.attendance.refused[name] = printable(str(reason))
