"""The server's side of one round through a custodian: collect uploads, list them once, and add its noise."""

import math
from collections.abc import Sequence
from dataclasses import replace

from wattveil_protocol.custodian_terms import CustodianTerms
from wattveil_protocol.errors import PeerError
from wattveil_protocol.identity import agree
from wattveil_protocol.machine import Effect, Entry, LogMessage, earliest
from wattveil_protocol.messages import MaskedUpload, Message, Refusal, UnmaskAnswer, UnmaskRequest
from wattveil_protocol.randomness import Randomness
from wattveil_protocol.secure_sum.ring import RingVector
from wattveil_protocol.transport.frames import Label
from wattveil_server.fleet.members import CustodianMember, Fleet, Study
from wattveil_server.study.release import AbortError, ImpossibleSumError, release_sum, unwrapped
from wattveil_server.study.rounds.base import ReleasedSum
from wattveil_server.study.state import AnswersStored, OpenRound, SurvivorsFixed
from wattveil_server.study.sums.broadcast import Broadcast

DEFAULT_QUORUM = 0.8
# The custodian has all of the list, and this long to answer before it is sent again.
_ASK_AGAIN_S = 60.0


class CustodianRound(Broadcast):
    """One round through a custodian. It goes on after a restart, from what was stored.

    Unless it is `patient`, it waits one deadline for the devices and one for the custodian.
    """

    def __init__(
        self,
        progress: OpenRound,
        study: Study,
        fleet: Fleet,
        custodian: CustodianMember,
        randomness: Randomness,
        *,
        patient: bool = True,
    ) -> None:
        plan, stored = progress.plan, progress.stored
        if plan.custodian is None:
            raise ValueError("the plan names no custodian")
        super().__init__(stored.number, plan, MaskedUpload, study, fleet, progress.opened)
        self._plan, self._terms = plan, CustodianTerms(study.id, stored.number, plan.blocks, plan.custodian)
        self._custodian, self._randomness, self._patient = custodian, randomness, patient
        self._max_rows, self._units, self._keys = progress.max_rows, stored.units, dict(stored.keys)
        self._seen_keys = set(self._keys.values())
        self._stored.update(self._keys)
        self._total = RingVector(plan.values, plan.custodian.ring_bits)
        if stored.packed:
            self._total.add_packed(stored.packed)
        self.has_cost = True
        self._ask_at = self._give_up_at = math.inf
        self._is_past_deadline = False
        if progress.is_listed:
            self._fix_list(0.0)
        self.fleet_changed()

    def wants(self, name: str, label: Label) -> bool:
        if name != self._custodian.name:
            return super().wants(name, label)
        is_answer = (label.study, label.number) == (self._study.id, self.number) and label.kind in (
            UnmaskAnswer,
            Refusal,
        )
        return is_answer and not self._is_open and self.outcome is None

    def take(self, name: str, message: Message, now: float) -> Sequence[Effect]:
        if name != self._custodian.name:
            return super().take(name, message, now)
        self._custodian.channel.settle()
        if isinstance(message, UnmaskAnswer):
            self._release(message)
        elif isinstance(message, Refusal):
            self.note_refusal(name, message.reason)
            self.outcome = AbortError(f"the custodian refused, as {self.attendance.refused.pop(name)}")
        return []

    def next_wake(self) -> float | None:
        if self._is_open:
            return earliest([super().next_wake(), None if self._is_past_deadline else self._deadline])
        return min(self._custodian.channel.next_wake() or self._ask_at, self._give_up_at)

    def wake(self, now: float) -> Sequence[Effect]:
        return super().wake(now) if self._is_open else self._custodian.channel.wake(now)

    def advance(self, now: float) -> list[Effect]:
        effects = self._publish(now)
        if self._is_open:
            self._is_past_deadline = now >= self._deadline
            is_complete = self._is_complete()
            effects += self._store(now, at_once=is_complete)
            effects += self._list(now) if is_complete else []
        if self.outcome is None and not self._is_open:
            effects += self._ask(now)
        return effects

    @property
    def _deadline(self) -> float:
        return self._opened + self._settings.rounds.deadline_s

    def _is_complete(self) -> bool:
        """All have answered, or a quorum of those that have not refused has, and the deadline has passed."""
        rounds, able = self._settings.rounds, self._able
        quorum = max(math.ceil((rounds.quorum or DEFAULT_QUORUM) * able - 1e-9), rounds.least_cohort)
        setting = "rounds.quorum" if quorum > rounds.least_cohort else "rounds.least_cohort"
        self.activity = (
            f"in round {self.number} ({self._plan.kind}): {self._answers:,} "
            f"of {able:,} gateways have uploaded, and it needs {quorum:,} ({setting})"
        )
        return self._answers >= able or (
            self._is_past_deadline and (self._answers >= quorum or not self._patient)
        )

    def _exclusion(self, name: str) -> str | None:
        member = self._fleet.members[name]
        if member.declaration is None:
            return member.objection or "it has declared nothing"
        if member.declaration.schema != self._plan.model.schema:
            return "it holds another kind of data"
        if member.declaration.rows > self._max_rows:
            return (
                f"it declares {member.declaration.rows:,} rows, and the limit is "
                f"{self._max_rows:,} (see rounds.most_rows)"
            )
        return None

    def _accept(self, name: str, message: Message) -> None:
        if not isinstance(message, MaskedUpload) or message.key in self._seen_keys:
            raise PeerError("its upload repeats another's key")
        agree(self._study.identity.exchange, message.key)  # The custodian would refuse a key of low order.
        self._total.add_packed(message.packed)
        self._keys[name] = message.key
        self._seen_keys.add(message.key)
        self._units += self._fleet.units(name)

    def _entry(self, names: Sequence[str]) -> Entry:
        keys = {name: self._keys[name] for name in names}
        return AnswersStored(self.number, keys, self._total.pack(), self._units)

    def _list(self, now: float) -> list[Effect]:
        """The list is stored, and those on it charged, before the custodian sees it."""
        if len(self._keys) < (needed := self._settings.rounds.least_cohort):
            self._close()
            self.outcome = AbortError(f"only {len(self._keys)} gateways uploaded, and a round needs {needed}")
            return []
        self._fix_list(now)
        text = f"round {self.number}: {len(self.survivors):,} uploads are listed for the custodian"
        return [
            SurvivorsFixed(self.number, self.survivors, charged=self._plan.charged),
            LogMessage(text),
        ]

    def _fix_list(self, now: float) -> None:
        self._close()
        self.survivors, self._ask_at = tuple(sorted(self._keys)), now
        self.plan = replace(self._plan, cohort=self.survivors)
        self.activity = (
            f"in round {self.number} ({self._plan.kind}): waiting for the custodian, {self._custodian.name}"
        )
        self._custodian.channel.settle()
        if not self._patient:
            self._give_up_at = now + self._settings.rounds.deadline_s

    def _ask(self, now: float) -> Sequence[Effect]:
        channel = self._custodian.channel
        if now >= self._give_up_at:
            self.outcome = AbortError(f"the custodian, {self._custodian.name}, did not answer")
        if self.outcome or channel.next_wake() is not None or now < self._ask_at:
            return []
        self._ask_at = now + _ASK_AGAIN_S
        # In the order of the keys, which says nothing of whose they are.
        request = UnmaskRequest(self._terms, b"".join(sorted(self._keys.values())))
        return channel.send(request, self._study.id, self.number, now, math.inf)

    def _release(self, answer: UnmaskAnswer) -> None:
        """The server's own noise goes in before anything is decoded or tested. A lying custodian could
        otherwise learn from whether the sum wraps.
        """
        terms, uploads = self._terms, len(self.survivors)
        try:
            self._total.add_packed(answer.packed)
            self._total.add_values(terms.noise(self._randomness(f"noise {self.number}")))
            summed = unwrapped(self._total.signed_values(), terms.plan.ring_bits)
            totals = release_sum(
                summed, terms.blocks, terms.plan.steps, terms.released_deviations(uploads), self._units
            )
            self.outcome = ReleasedSum(totals, uploads, declared=self._units)
        except PeerError:
            self.outcome = AbortError("the custodian's answer has the wrong length")
        except ImpossibleSumError as error:
            self.outcome = ImpossibleSumError(f"{error}, unless the custodian's answer was false")
