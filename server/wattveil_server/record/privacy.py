"""A study's figures, worked out from its record."""

import math
import statistics
from dataclasses import dataclass, field

from wattveil_accounting.accountants import PAPER_ESTIMATE
from wattveil_accounting.gaussian import epsilon_for, renyi_epsilon_for
from wattveil_protocol.as_json import Inline, Json, Omittable
from wattveil_protocol.mechanism import study_cap
from wattveil_protocol.model import Guarantee
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.sums.choice import sum_scheme
from wattveil_server.fleet.members import EnrolledCustodian
from wattveil_server.record.rounds import RoundRow, spent_by_device
from wattveil_server.record.store import Record
from wattveil_server.study.papers.variants import variant_of

NOT_INDEPENDENT = (
    "the custodian is not independent: the server made its keys, so the guarantee holds only if the server "
    "is honest"
)
_LOW_SHARE = 0.6


@dataclass(frozen=True)
class CustodianFacts:
    """A study's custodian. It is `independent` if it made its own keys."""

    name: str
    fingerprint: str
    independent: bool


@dataclass(frozen=True)
class Participation:
    """How much of the enrolled fleet has been in a sum at all, and how much in an average training round."""

    enrolled: int
    took_part: int
    share: float
    share_in_a_round: float


@dataclass(frozen=True)
class Estimate:
    """An ε that is no guarantee, as its `label` says. `details` are the figures that its source adds."""

    epsilon: float
    label: str
    details: Inline[Json] = field(default_factory=dict)


@dataclass(frozen=True)
class EstimateSlot:
    """The place for an estimate, in a study of a kind that has one. It is empty until there is a figure."""

    paper_estimate: Estimate | None


@dataclass(frozen=True, kw_only=True)
class PrivacyFigures:
    """A study's privacy figures. Each ε is None where there is no guarantee, and `statement` says why.

    `renyi_ledger` holds, for the most charged device, each channel's Rényi cost over its order α.
    """

    epsilon: float | None
    epsilon_spent: float | None
    epsilon_if_replaced: float | None
    epsilon_renyi: float | None
    renyi_ledger: Omittable[dict[str, float]]
    estimate_slot: Inline[EstimateSlot | None]
    delta: float
    unit: str
    noise: str
    statement: str

    @property
    def estimate(self) -> Estimate | None:
        return self.estimate_slot.paper_estimate if self.estimate_slot else None


def graph_warning(record: Record, settings: Settings) -> str | None:
    """What the guarantee assumes if an earlier release summed a round on its sparse graph."""
    if settings.privacy.noise != "distributed" or settings.groups.size:
        return None
    sparse = record.sparse_rounds() & {row.number for row in record.rounds() if row.charged}
    if not sparse:
        return None
    return (
        f"{len(sparse)} of the rounds may have used the sparse graph of an earlier release: the guarantee "
        "assumes that the broker did not learn that graph and cut off gateways to split it"
    )


def describe_custodian(found: EnrolledCustodian | None) -> CustodianFacts | None:
    """The study's custodian, if it has one."""
    return CustodianFacts(found.name, found.public.fingerprint, found.independent) if found else None


def participation(record: Record) -> Participation | None:
    """Who took part, once a round has been completed."""
    rounds = [row for row in record.rounds() if row.charged and row.completed and row.enrolled]
    summed = {row.number: record.survivors(row.number) or row.cohort for row in rounds}
    if not rounds:
        return None
    took_part = len(set().union(*summed.values()))
    enrolled = max(rounds[-1].enrolled, took_part)
    usual = [row for row in rounds if row.traits.trains] or rounds
    in_a_round = statistics.fmean(len(summed[row.number]) / row.enrolled for row in usual)
    return Participation(enrolled, took_part, took_part / enrolled, in_a_round)


def study_warnings(record: Record, settings: Settings) -> list[str]:
    """What `status` and the summary must say of the guarantee, and of who the model was learnt from."""
    warnings, shares, custodian = [graph_warning(record, settings)], participation(record), record.custodian()
    if custodian and not custodian.independent:
        warnings.append(NOT_INDEPENDENT)
    if shares and (shares.share if settings.rounds.cohort else shares.share_in_a_round) < _LOW_SHARE:
        remedy = (
            'set rounds.quorum, or use privacy.noise = "custodian" if gateways sleep'
            if sum_scheme(settings.privacy).has_cohort
            else "raise rounds.quorum"
        )
        warnings.append(
            f"only {shares.took_part:,} of {shares.enrolled:,} enrolled gateways took part, and "
            f"{shares.share_in_a_round:.0%} in an average round, so "
            f"the model may not suit the rest: {remedy}"
        )
    return list(filter(None, warnings))


def describe_privacy(guarantee: Guarantee, settings: Settings, rounds: list[RoundRow]) -> PrivacyFigures:
    """The privacy figures of a study with these charged rounds."""
    delta, by_device = guarantee.delta, spent_by_device(rounds)
    most_charged = max(by_device, key=by_device.__getitem__, default="")
    spent, cap = math.sqrt(by_device.get(most_charged, 0)), math.sqrt(study_cap(settings.privacy))
    is_guaranteed = guarantee.epsilon is not None
    ledger, slot = None, None
    if estimate := variant_of(settings).estimate:
        slot = EstimateSlot(_as_estimate(estimate(settings, [(row.cohort, row.health) for row in rounds])))
    elif math.isfinite(spent) and rounds:
        ledger = _renyi_ledger(rounds, most_charged)
        if settings.privacy.accountant == "renyi" and not is_guaranteed:
            slot = EstimateSlot(Estimate(renyi_epsilon_for(spent, delta), PAPER_ESTIMATE))
    return PrivacyFigures(
        epsilon=guarantee.epsilon,
        epsilon_spent=epsilon_for(spent, delta) if is_guaranteed else None,
        epsilon_if_replaced=epsilon_for(2 * cap, delta) if is_guaranteed else None,
        epsilon_renyi=renyi_epsilon_for(cap, delta) if is_guaranteed else None,
        renyi_ledger=ledger,
        estimate_slot=slot,
        delta=delta,
        unit=guarantee.unit,
        noise=guarantee.noise,
        statement=guarantee.statement,
    )


def _as_estimate(figures: Json | None) -> Estimate | None:
    if figures is None:
        return None
    return Estimate(figures.pop("epsilon"), figures.pop("label"), figures)


def _renyi_ledger(rounds: list[RoundRow], device: str) -> dict[str, float]:
    ledger: dict[str, float] = {}
    for release in (each for row in rounds for each in row.paid_by(device)):
        ledger[release.channel] = ledger.get(release.channel, 0.0) + release.mu_squared / 2
    return ledger
