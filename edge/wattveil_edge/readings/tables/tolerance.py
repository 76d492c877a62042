"""What a fault in one row does: it stops a command, and on a gateway it costs that row's household."""

from collections.abc import Container

from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.data import Data

_MAX_FAULTS = 5


class Tolerance:
    """The state of one reading of files that goes on past faults in rows. It keeps the first few `faults`.

    Under `pinned` settings, no row has a say in how another is read. Without them the reading is a survey,
    in which the rows vote on whatever the owner's settings leave open. The `forgotten` ids are not read.
    Nor are the labels that a file gives to any other than this `gateway`.
    """

    def __init__(self, pinned: Data | None = None, forgotten: Container[str] = (), gateway: str = "") -> None:
        self.pinned, self.forgotten, self.gateway = pinned, forgotten, gateway
        self.faults: list[str] = []

    @property
    def warnings(self) -> tuple[str, ...]:
        named = (f"left out a household or a row: {fault}" for fault in self.faults[:_MAX_FAULTS])
        more = "left out more than these: mend them to see the next"
        return (*named, *[more] * (len(self.faults) > _MAX_FAULTS))


def report(fault: InputError, tolerance: Tolerance | None, household: str = "") -> None:
    """Raises the fault if there is no tolerance. If this returns, the caller leaves out what is at fault.

    A fault that may name a `household` must come with it, as a log must not name one that was forgotten.
    """
    if tolerance is None:
        raise fault
    is_wanted = len(tolerance.faults) <= _MAX_FAULTS and household not in tolerance.forgotten
    if is_wanted and str(fault) not in tolerance.faults:
        tolerance.faults.append(str(fault))
