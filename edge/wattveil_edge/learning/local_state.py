"""What a device carries from one round of a study to the next. None of it is ever sent as it is."""

from dataclasses import dataclass, field

from wattveil_protocol import codec
from wattveil_protocol.arrays import Floats, no_floats
from wattveil_protocol.machine import Entry


@dataclass(frozen=True, eq=False)
class Newcomer:
    """A device's progress through cold start.

    `validation` is the first and last time of its fixed split; without one it is local-only.

    `errors_w` are the latest of its `rounds`' validation MAEs. `head` is the temporary one.
    """

    validation: tuple[int, int] | None = None
    head: Floats = field(default_factory=no_floats)
    rounds: int = 0
    errors_w: tuple[float, ...] = ()
    cold: bool = True


@dataclass(frozen=True, eq=False)
class LocalState:
    """An empty array stands for zeros. The days and the descriptors are those of its enrolment.

    `head` is the residual one, and `control_variate` is SCAFFOLD's.
    """

    enrolled_days: int = 0
    descriptors: tuple[float, ...] = ()
    newcomer: Newcomer | None = None
    head: Floats = field(default_factory=no_floats)
    control_variate: Floats = field(default_factory=no_floats)

    def unlearnt(self) -> "LocalState":
        """Without the arrays that training left."""
        return LocalState(self.enrolled_days, self.descriptors, self.newcomer)

    @property
    def stage(self) -> str:
        if self.newcomer is None or not self.newcomer.cold:
            return "full"
        return "cold start" if self.newcomer.validation else "local only"


codec.store_as(LocalState, control_variate="drift")


@dataclass(frozen=True, eq=False)
class LocalStateChanged(Entry):
    """An entry that stores a device's local state for a study."""

    study: bytes
    memory: LocalState
