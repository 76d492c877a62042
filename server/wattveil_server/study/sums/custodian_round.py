"""The server's side of one round with a custodian: collect uploads, list them once, and add its noise."""

import math
from collections.abc import Sequence
from dataclasses import replace

from wattveil_protocol.errors import PeerError
from wattveil_protocol.machine import Effect, LogMessage
from wattveil_protocol.messages import Message, Refusal, UnmaskAnswer, UnmaskRequest
from wattveil_protocol.randomness import Randomness
from wattveil_protocol.sums.custodian import CustodianScheme
from wattveil_protocol.transport.frames import Label
from wattveil_server.fleet.members import Fleet, printable
from wattveil_server.study.driver import Driver, Outcome
from wattveil_server.study.release import AbortError, ImpossibleSumError, release_sum, unwrapped
from wattveil_server.study.rounds.base import ReleasedSum
from wattveil_server.study.state import OpenRound, SurvivorsFixed
from wattveil_server.study.sums.custodian_uploads import Uploads

# The custodian has all of the list, and this long to answer before it is sent again.
_ASK_AGAIN_S = 60.0


class CustodianRound(Driver):
    """One round with a custodian. It goes on after a restart, from what was stored.

    Unless it is `patient`, it waits one deadline for the gateways and one for the custodian.
    """

    follows_enrolment = True

    def __init__(
        self, progress: OpenRound, fleet: Fleet, custodian: str, randomness: Randomness, *, patient: bool
    ) -> None:
        plan, number = progress.plan, progress.stored.number
        super().__init__(number, plan)
        self.has_cost = True
        self._plan, self._terms = plan, plan.custodian_terms(fleet.study.id, number)
        self.uploads = Uploads(progress, self._terms, fleet, self.attendance)
        self._fleet, self._rounds, self._custodian = fleet, fleet.study.settings.rounds, custodian
        self._randomness, self._patient = randomness, patient
        self._is_published = self._is_past_deadline = False
        self._ask_at = self._give_up_at = math.inf
        if progress.is_listed:
            self._fix_list(0.0)

    @property
    def activity(self) -> str:
        if not self.uploads.is_open:
            return f"{super().activity}: waiting for the custodian, {self._custodian}"
        setting = "rounds.quorum" if self._quorum > self._rounds.least_cohort else "rounds.least_cohort"
        return (
            f"{super().activity}: {len(self.uploads.keys):,} of {self.uploads.able:,} gateways "
            f"have uploaded, and it needs {self._quorum:,} ({setting})"
        )

    @property
    def joinable_after(self) -> int:
        return self.number - 1 if self.uploads.is_open else self.number

    def wants(self, name: str, label: Label) -> bool:
        if name != self._custodian:
            return self.uploads.wants(name, label)
        request = Label(self._terms.study, self.number, UnmaskRequest)
        return label.answers(request, UnmaskAnswer) and not self.uploads.is_open and self.outcome is None

    def take(self, name: str, message: Message, now: float) -> Sequence[Effect]:
        if name != self._custodian:
            return self.uploads.take(name, message, now)
        self._fleet.channels.settle([name])
        if isinstance(message, UnmaskAnswer):
            self.outcome = self.release(message)
        elif isinstance(message, Refusal):
            self.outcome = AbortError(f"the custodian refused, as {printable(message.reason)}")
        return []

    def greet(self, name: str, done_with: int, now: float) -> Sequence[Effect]:
        return self.uploads.greet(name, done_with, now)

    def fleet_changed(self) -> None:
        self.uploads.fleet_changed()

    def next_wake(self) -> float | None:
        if not self._is_published:
            return 0.0
        if self.uploads.is_open:
            deadline = math.inf if self._is_past_deadline else self._deadline
            return min(self.uploads.store_at, self._fleet.call_at, deadline)
        due_at = self._give_up_at
        if not self._fleet.channels.is_sending(self._custodian):
            due_at = min(due_at, self._ask_at)
        return due_at if math.isfinite(due_at) else None

    def wake(self, now: float) -> Sequence[Effect]:
        return self._fleet.call(now, self.number) if self._is_published and self.uploads.is_open else []

    def advance(self, now: float) -> list[Effect]:
        effects: list[Effect] = []
        if not self._is_published:
            self._is_published = True
            effects += self.uploads.publish(now)
        if self.uploads.is_open:
            self._is_past_deadline = now >= self._deadline
            is_complete = self._is_complete()
            effects += self.uploads.store(now, at_once=is_complete)
            if is_complete:
                effects += self._list(now)
        if self.outcome is None and not self.uploads.is_open:
            effects += self._ask_custodian(now)
        return effects

    def release(self, answer: UnmaskAnswer) -> Outcome:
        """The sum that this answer unmasks.

        The server's own noise goes in before anything is decoded or tested. A lying custodian could
        otherwise learn from whether the sum wraps.
        """
        terms, total, units, uploads = (
            self._terms,
            self.uploads.total,
            self.uploads.units,
            len(self.survivors),
        )
        try:
            total.add_packed(answer.packed)
            total.add_values(terms.noise(self._randomness(f"noise {self.number}")))
            summed = unwrapped(total.signed_values(), terms.plan.ring_bits)
            totals = release_sum(
                summed, terms.blocks, terms.plan.steps, terms.released_deviations(uploads), units
            )
        except PeerError:
            return AbortError("the custodian's answer has the wrong length")
        except ImpossibleSumError as error:
            return ImpossibleSumError(f"{error}, unless the custodian's answer was false")
        return ReleasedSum(totals, uploads, declared=units)

    @property
    def _deadline(self) -> float:
        return self.uploads.opened + self._rounds.deadline_s

    @property
    def _quorum(self) -> int:
        share = self._rounds.quorum or CustodianScheme.default_quorum
        return max(math.ceil(share * self.uploads.able - 1e-9), self._rounds.least_cohort)

    def _is_complete(self) -> bool:
        """All have answered, or a quorum of those that have not refused has, and the deadline has passed."""
        count = len(self.uploads.keys)
        if count >= self.uploads.able:
            return True
        return self._is_past_deadline and (count >= self._quorum or not self._patient)

    def _list(self, now: float) -> list[Effect]:
        """The list is stored, and those on it charged, before the custodian sees it."""
        count, needed = len(self.uploads.keys), self._rounds.least_cohort
        if count < needed:
            self.uploads.close()
            self.outcome = AbortError(f"only {count} gateways uploaded, and a round needs {needed}")
            return []
        self._fix_list(now)
        return [
            SurvivorsFixed(self.number, self.survivors, charged=self._plan.charged),
            LogMessage(f"round {self.number}: {count:,} uploads are listed for the custodian"),
        ]

    def _fix_list(self, now: float) -> None:
        self.uploads.close()
        self.survivors, self._ask_at = tuple(sorted(self.uploads.keys)), now
        self.plan = replace(self._plan, cohort=self.survivors)
        self._fleet.channels.settle([self._custodian])
        if not self._patient:
            self._give_up_at = now + self._rounds.deadline_s

    def _ask_custodian(self, now: float) -> Sequence[Effect]:
        channels, custodian = self._fleet.channels, self._custodian
        if now >= self._give_up_at:
            self.outcome = AbortError(f"the custodian, {custodian}, did not answer")
        if self.outcome or channels.is_sending(custodian) or now < self._ask_at:
            return []
        self._ask_at = now + _ASK_AGAIN_S
        # In the order of the keys, which says nothing of whose they are.
        request = UnmaskRequest(self._terms, b"".join(sorted(self.uploads.keys.values())))
        return channels.send(custodian, channels.frame_for(custodian, request, self.number), now, math.inf)
