"""A device's side of one pairwise secure sum, from an accepted plan to the revealed shares."""

from collections.abc import Callable
from typing import Any

from wattveil_accounting.ledger import Release
from wattveil_edge.engine import privatize
from wattveil_edge.engine.budget import Charged, DeviceBudget
from wattveil_edge.engine.rounds.base import Contribution
from wattveil_protocol import messages
from wattveil_protocol.errors import PeerError
from wattveil_protocol.machine import Entry, LogMessage
from wattveil_protocol.mechanism import MECHANISMS, size_sum
from wattveil_protocol.messages import Message
from wattveil_protocol.randomness import Randomness
from wattveil_protocol.secure_sum.pairwise.device_half import DeviceHalf
from wattveil_protocol.secure_sum.ring import MAX_BITS
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.transport.frames import round_context

# What to store, and then what to send.
Answer = tuple[list[Entry], Message | None]


class PairwiseExchange:
    """One round's exchange of messages, in which a device noises, charges and masks its contribution.

    `steps` holds the messages that may come next. Each step runs once; an empty table ends the round.
    """

    def __init__(
        self,
        study: bytes,
        number: int,
        settings: Settings,
        plan: messages.Plan,
        contribution: Contribution,
        budget: DeviceBudget,
        randomness: Randomness,
    ) -> None:
        self._study, self._number, self._settings, self._plan = study, number, settings, plan
        self._contribution = contribution
        self._budget = budget
        self._noise = randomness(f"noise {number}")
        self._half = DeviceHalf(round_context(study, number), randomness(f"keys {number}"))
        self.steps: dict[type[Message], Callable[[Any], Answer]] = {}

    def offer(self) -> Answer:
        plan, contribution = self._plan, self._contribution
        self.steps = {messages.Deferral: lambda _: ([], None)}
        if plan.blocks:
            self.steps[messages.Roster] = self._deal
        values, charges = contribution.in_clear, []
        if contribution.diagnostics and (releases := plan.offer_releases()):
            values = privatize.for_offer(contribution.diagnostics, releases[0].deviation, self._noise)
            charges.append(self._charge(releases))
        elif contribution.in_clear:  # It has no price, but the ledger must show that the guarantee is void.
            charges.append(self._charge(()))
        return [*charges], messages.Offer(self._half.public, values, contribution.cold)

    def take(self, message: Message) -> Answer:
        step, self.steps = self.steps[type(message)], {}
        return step(message)

    def _deal(self, roster: messages.Roster) -> Answer:
        releases = self._plan.sum_releases(self._settings.privacy.noise)
        if objection := self._budget.objection(self._study, self._settings, roster.devices, releases):
            return [], messages.Refusal(objection)
        if not (roster.devices <= len(self._plan.cohort) and 1 <= roster.ring_bits <= MAX_BITS):
            raise PeerError("the roster does not fit the plan")
        try:
            self._sizing = size_sum(roster.devices, self._settings, robust=roster.robust)
        except ValueError as error:
            raise PeerError(str(error)) from error
        self._ring_bits = roster.ring_bits
        self._clipped, self._blocks = self._contribution.for_sum(self._plan, roster.terms)
        sealed = self._half.deal(roster.seat, self._sizing, roster.neighbours)
        self.steps = {messages.Shares: self._upload}
        return [], messages.Dealt(sealed)

    def _upload(self, shares: messages.Shares) -> Answer:
        plan, noise = self._plan, self._settings.privacy.noise
        values = privatize.for_secure_sum(
            self._clipped, self._blocks, MECHANISMS[noise], self._sizing, self._noise
        )
        # The vector is let go, as a device is short of memory.
        self._clipped, self._contribution = (), Contribution((), once_summed=self._contribution.once_summed)
        upload = messages.Upload(self._half.hide(shares.sealed, values, self._ring_bits))
        self.steps = {messages.Survivors: self._reveal}
        return [self._charge(plan.sum_releases(noise))] if plan.charged else [], upload

    def _reveal(self, survivors: messages.Survivors) -> Answer:
        revealed = messages.Revealed(self._half.reveal(survivors.dropped))
        note = LogMessage(f"round {self._number}: took part ({self._plan.kind})")
        return [*self._contribution.once_summed(), note], revealed

    def _charge(self, releases: tuple[Release, ...]) -> Charged:
        task, privacy = self._settings.task, self._settings.privacy
        in_clear = self._settings.in_clear
        charge = Charged(self._study, self._number, task, privacy.unit, privacy.noise, releases, in_clear)
        self._budget.add(charge)
        return charge
