"""The custodian's sum: each gateway masks its one upload under the key of a third party."""

from collections.abc import Sequence
from dataclasses import replace

from wattveil_protocol.custodian_terms import plan_for
from wattveil_protocol.messages import Acknowledgement, MaskedUpload, Plan
from wattveil_protocol.secure_sum.custodian.masks import KEY_BYTES, MAX_FLEET
from wattveil_protocol.secure_sum.ring import packed_bytes
from wattveil_protocol.settings.privacy import SecureSum
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.sums.base import MessagePair, SumScheme, SumSizing


class CustodianScheme(SumScheme):
    """The sum of `privacy.noise = "custodian"`."""

    name = "custodian"
    max_devices = MAX_FLEET
    has_cohort = False
    needs_custodian = True
    is_acknowledged = True
    answers_per_round = 1
    default_quorum = 0.8
    handout_wait_s = 2 * 86_400.0

    def estimated_plan(self, plan: Plan, units_each: int, secure_sum: SecureSum) -> Plan:
        devices, ring_bits = plan.enrolled, secure_sum.ring_bits
        terms = plan_for(plan.blocks, bytes(KEY_BYTES), devices, devices * units_each, ring_bits)
        return replace(plan, cohort=(), custodian=terms)

    def sizing(self, plan: Plan, rosters: Sequence[int], settings: Settings) -> SumSizing:
        deviation = plan.custodian_terms(b"", 0).released_deviations(sum(rosters))[0]
        return SumSizing(deviation, dropouts=None, colluders=None, neighbours=0)

    def blank_round(self, plan: Plan, roster: int, units_each: int, settings: Settings) -> list[MessagePair]:
        packed = bytes(packed_bytes(plan.values, plan.custodian_terms(b"", 0).plan.ring_bits))
        return [(plan, MaskedUpload(bytes(KEY_BYTES), packed)), (Acknowledgement(), None)]
