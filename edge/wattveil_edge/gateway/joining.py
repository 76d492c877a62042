"""A real gateway's pace in joining a study."""

import time

from wattveil_edge.engine.contributor import TaskContributor
from wattveil_protocol.messages import Declaration
from wattveil_protocol.settings.study import Settings


class PacedContributor(TaskContributor):
    """A contributor whose joins take half a second, or twice as long as often as any join has needed.

    Reading takes longer with more rows in a study's window. The server chooses that window and pays nothing
    for a join, so it could otherwise map the gaps in the data.
    """

    join_s = 0.5

    def join(self, study: bytes, settings: Settings) -> Declaration:
        started = time.monotonic()
        try:
            return super().join(study, settings)
        finally:
            taken_s = time.monotonic() - started
            while self.join_s < taken_s:
                self.join_s *= 2
            time.sleep(self.join_s - taken_s)
