"""The first half of a round with a custodian: a plan that stays open, and the sum of its uploads."""

import math

from wattveil_protocol.custodian_terms import CustodianTerms
from wattveil_protocol.errors import PeerError
from wattveil_protocol.identity import agree
from wattveil_protocol.machine import Effect, Publish
from wattveil_protocol.messages import Acknowledgement, MaskedUpload, Message, Refusal
from wattveil_protocol.secure_sum.ring import RingVector
from wattveil_protocol.transport.frames import Label
from wattveil_server.fleet.members import Fleet, printable
from wattveil_server.study.sizes import DeclaredSizes, too_large
from wattveil_server.study.state import AnswersStored, Attendance, OpenRound

# Uploads are stored this many at a time, or after this long.
_BATCH, _BATCH_S = 2_000, 0.2


class Uploads:
    """The uploads for one plan, which is published once and sent again to each gateway that turns up.

    An upload is acknowledged only once it is stored, because a sleeping gateway cannot be asked again.
    `total` is their masked sum, `keys` has each one's public key, and `units` counts the terms in them.
    No step but `close` takes time in proportion to the fleet.
    """

    def __init__(
        self, progress: OpenRound, terms: CustodianTerms, fleet: Fleet, attendance: Attendance
    ) -> None:
        stored = progress.stored
        self.total = RingVector(terms.values, terms.plan.ring_bits)
        if stored.packed:
            self.total.add_packed(stored.packed)
        self.keys, self.units = dict(stored.keys), stored.units
        self.opened, self.store_at = progress.opened, math.inf
        self.is_open = True
        self._progress, self._number = progress, stored.number
        self._fleet, self._sizes, self._attendance = fleet, DeclaredSizes(fleet), attendance
        self._plan = fleet.channels.sign(progress.plan, stored.number)
        self._seen_keys = set(self.keys.values())
        self._batch: dict[str, bytes] = {}
        self._departed = 0
        self.fleet_changed()

    @property
    def able(self) -> int:
        """How many gateways have uploaded, or still may."""
        return len(self._fleet.members) + self._departed - len(self._attendance.refused)

    def publish(self, now: float) -> list[Publish]:
        self.opened = min(self.opened, now)  # The clock may have been set back since a restart.
        return self._fleet.channels.publish(self._plan) if self.is_open else []

    def wants(self, name: str, label: Label) -> bool:
        is_upload = label.answers(self._plan.label, MaskedUpload)
        return is_upload and self._awaits(name) and self._fleet.members[name].has_joined

    def take(self, name: str, message: Message, now: float) -> list[Publish]:
        self._fleet.channels.settle([name])
        asked_at = max(self.opened, self._fleet.members[name].joined_at)
        self._attendance.answer_s[name] = [round(now - asked_at, 3)]
        try:
            if isinstance(message, Refusal):
                raise PeerError(message.reason or "it gave no reason")
            if isinstance(message, MaskedUpload):
                self._accept(name, message)
        except PeerError as error:
            self._attendance.refused[name] = printable(str(error))
            return self._acknowledge(name)
        self.store_at = min(self.store_at, now + _BATCH_S)
        return []

    def greet(self, name: str, done_with: int, now: float) -> list[Publish]:
        if name in self._batch:
            return []
        if self._awaits(name) and (reason := self._exclusion(name)):
            self._attendance.refused[name] = reason
            self._fleet.channels.settle([name])
        if not self._awaits(name):
            return self._acknowledge(name)
        return self._fleet.channels.ask_again(name, self._plan, done_with, now)

    def fleet_changed(self) -> None:
        """An upload that has come stays in the sum, even if its gateway is revoked."""
        self._departed = len({*self.keys, *self._attendance.refused} - self._fleet.members.keys())

    def store(self, now: float, *, at_once: bool) -> list[Effect]:
        """The entry for the latest uploads, if it is due, and then their acknowledgements."""
        if not self._batch or not (at_once or now >= self.store_at or len(self._batch) >= _BATCH):
            return []
        batch, self._batch, self.store_at = self._batch, {}, math.inf
        entry = AnswersStored(self._number, batch, self.total.pack(), self.units)
        return [entry, *(each for name in batch for each in self._acknowledge(name))]

    def close(self) -> None:
        silent = [name for name in self._fleet.members if self._awaits(name)]
        self._attendance.silent.extend(silent)
        self._fleet.channels.settle(silent)
        self.is_open = False

    def _accept(self, name: str, upload: MaskedUpload) -> None:
        """Adds an upload to the sum, or raises PeerError."""
        if reason := self._exclusion(name):
            raise PeerError(reason)
        if upload.key in self._seen_keys:
            raise PeerError("its upload repeats another's key")
        agree(self._fleet.study.identity.exchange, upload.key)  # The custodian refuses a key of low order.
        self.total.add_packed(upload.packed)
        self.keys[name] = self._batch[name] = upload.key
        self._seen_keys.add(upload.key)
        self.units += self._sizes.units(name)

    def _exclusion(self, name: str) -> str | None:
        """Why this gateway's upload is of no use."""
        member = self._fleet.members[name]
        if member.declaration is None:
            return member.objection or "it has declared nothing"
        if member.declaration.schema != self._progress.plan.model.schema:
            return "it holds another kind of data"
        return too_large(member.declaration, self._progress.max_rows)

    def _awaits(self, name: str) -> bool:
        has_answered = name in self.keys or name in self._attendance.refused
        return self.is_open and name in self._fleet.members and not has_answered

    def _acknowledge(self, name: str) -> list[Publish]:
        if name not in self._fleet.members:
            return []
        return self._fleet.channels.post(name, Acknowledgement(), self._number)
