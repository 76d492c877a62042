"""The fleet's model, and the serial numbers that put its studies in order."""

from collections.abc import Iterable
from dataclasses import dataclass

from wattveil_protocol.machine import Entry
from wattveil_protocol.messages import Result
from wattveil_protocol.model import DenseModel
from wattveil_protocol.settings.study import Settings

# A device that claims a serial number further ahead than this must not use the numbers up.
_MAX_SKIPPED_STUDIES = 10_000


@dataclass(frozen=True)
class StudyEnded(Entry):
    """A finished study's place among those of its fleet.

    Devices order studies by `serial`, and by `time` those that release 0.1.0 finished, which have none.
    `held_back` is the reason why its model is not handed out, if there is one.
    """

    serial: int = 0
    time: float = 0.0
    held_back: str = ""

    def next_serial(self, held: Iterable[int]) -> int:
        """The serial number after this one, and after those that devices hold, as far as that is credible."""
        return min(max([self.serial, *held]), self.serial + _MAX_SKIPPED_STUDIES) + 1


@dataclass(frozen=True, eq=False)
class Handout:
    """A model that was handed out, with the `name` of its study's folder. A promotion has a new `serial`."""

    serial: int
    time: float
    study: bytes
    name: str
    settings: Settings
    model: DenseModel
    was_measured: bool

    def result(self) -> Result:
        return Result(self.model, (), self.time, self.serial, study=self.study)
