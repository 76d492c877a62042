"""What a device carries from one round of a study to the next. None of it is ever sent as it is."""

from dataclasses import dataclass, field

from wattveil_protocol.arrays import Floats, no_floats
from wattveil_protocol.machine import Entry


@dataclass(frozen=True, eq=False)
class Newcomer:
    """`validation` is the first and last time of its fixed split; without one it is local-only.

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

    `head` is the residual one, `drift` SCAFFOLD's control variate, and `remainder` what sparsity left out.
    """

    enrolled_days: int = 0
    descriptors: tuple[float, ...] = ()
    newcomer: Newcomer | None = None
    head: Floats = field(default_factory=no_floats)
    drift: Floats = field(default_factory=no_floats)
    remainder: Floats = field(default_factory=no_floats)

    @property
    def stage(self) -> str:
        if self.newcomer is None or not self.newcomer.cold:
            return "full"
        return "cold start" if self.newcomer.validation else "local only"


@dataclass(frozen=True, eq=False)
class LocalStateChanged(Entry):
    study: bytes
    memory: LocalState
