"""A device's side of one sum through a custodian."""

from wattveil_edge.engine import privatize
from wattveil_edge.engine.budget import Uploaded
from wattveil_edge.engine.rounds.base import Contribution
from wattveil_edge.engine.sums.base import Answer, Exchange
from wattveil_protocol.messages import MaskedUpload
from wattveil_protocol.secure_sum.custodian.masks import mask


class CustodianExchange(Exchange):
    """A round of one upload, which is stored with its charge. It waits for no other device."""

    def invites(self, name: str) -> bool:
        return True

    def objection(self) -> str | None:
        plan = self._plan
        if plan.custodian is None or not self._budget.policy.trusts(plan.custodian.key):
            return "the plan does not name the custodian that its policy has pinned"
        if plan.offered_values:
            return "the plan asks for values outside the sum"
        self._terms = plan.custodian_terms(self._study, self._number)
        return self._terms.fault() or self._budget.objection(
            self._study, self._settings, plan.releases(self._settings)
        )

    def start(self, contribution: Contribution) -> Answer:
        plan, terms, number = self._plan, self._terms, self._number
        steps = privatize.for_custodian(contribution.blocks, terms, self._randomness(f"noise {number}"))
        keys = self._randomness(f"keys {number}")
        upload = MaskedUpload(*mask(steps, terms.plan.ring_bits, terms.digest(), terms.plan.key, keys))
        charge = self._charge(plan.releases(self._settings)) if plan.charged else None
        self._budget.uploaded = stored = Uploaded(self._study, number, upload, charge)
        # It cannot know whether the upload will be in time for the sum, and goes on as if it were.
        return [stored, *contribution.once_summed(), self._note(contribution)], upload
