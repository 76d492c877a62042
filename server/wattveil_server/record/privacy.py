"""A study's figures, worked out from its record."""

import math
import statistics
from typing import Any, TypeAlias

from wattveil_accounting.accountants import PAPER_ESTIMATE
from wattveil_accounting.gaussian import epsilon_for, renyi_epsilon_for
from wattveil_edge.learning.task import Metrics
from wattveil_protocol.mechanism import study_cap
from wattveil_protocol.model import Guarantee
from wattveil_protocol.settings.study import Settings
from wattveil_server.fleet.members import EnrolledCustodian
from wattveil_server.record.rounds import RoundRow, spent_by_device
from wattveil_server.record.store import Record
from wattveil_server.study.papers.variants import variant_of

Json: TypeAlias = dict[str, Any]
NOT_INDEPENDENT = (
    "the custodian is not independent: the server made its keys, so the guarantee holds only if the server "
    "is honest"
)
_LOW_SHARE = 0.6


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


def describe_custodian(found: EnrolledCustodian | None) -> Json | None:
    """The study's custodian, if it has one: its name, its fingerprint, and whether it is independent."""
    return (
        {"name": found.name, "fingerprint": found.public.fingerprint, "independent": found.independent}
        if found
        else None
    )


def describe_metrics(metrics: Metrics | None) -> Json | None:
    """The metrics of a study's summary."""
    if metrics is None:
        return None
    intervals = {name: list(each) for name, each in metrics.intervals.items()}
    return {"kind": metrics.kind, **metrics.values, "noise_errors": metrics.errors, "intervals": intervals}


def participation(record: Record) -> Json | None:
    """How much of the enrolled fleet has been in a sum at all, and how much in an average training round."""
    rounds = [row for row in record.rounds() if row.charged and row.completed and row.enrolled]
    summed = {row.number: record.survivors(row.number) or row.cohort for row in rounds}
    if not rounds:
        return None
    took_part = len(set().union(*summed.values()))
    enrolled = max(rounds[-1].enrolled, took_part)
    usual = [row for row in rounds if row.traits.trains] or rounds
    in_a_round = statistics.fmean(len(summed[row.number]) / row.enrolled for row in usual)
    return {
        "enrolled": enrolled,
        "took_part": took_part,
        "share": took_part / enrolled,
        "share_in_a_round": in_a_round,
    }


def study_warnings(record: Record, settings: Settings) -> list[str]:
    """What `status` and the summary must say of the guarantee, and of who the model was learnt from."""
    warnings, shares, custodian = [graph_warning(record, settings)], participation(record), record.custodian()
    if custodian and not custodian.independent:
        warnings.append(NOT_INDEPENDENT)
    if shares and shares["share" if settings.rounds.cohort else "share_in_a_round"] < _LOW_SHARE:
        remedy = (
            "raise rounds.quorum"
            if settings.has_custodian
            else 'set rounds.quorum, or use privacy.noise = "custodian" if gateways sleep'
        )
        warnings.append(
            f"only {shares['took_part']:,} of {shares['enrolled']:,} enrolled gateways took part, and "
            f"{shares['share_in_a_round']:.0%} in an average round, so "
            f"the model may not suit the rest: {remedy}"
        )
    return list(filter(None, warnings))


def describe_privacy(guarantee: Guarantee, settings: Settings, rounds: list[RoundRow]) -> Json:
    """The privacy figures of a study's summary.

    `renyi_ledger` holds, for the most charged device, each channel's Rényi cost over its order α.
    """
    figures: Json = dict.fromkeys(("epsilon", "epsilon_spent", "epsilon_if_replaced", "epsilon_renyi"))
    privacy = settings.privacy
    delta, by_device = guarantee.delta, spent_by_device(rounds)
    most_charged = max(by_device, key=by_device.__getitem__, default="")
    spent = math.sqrt(by_device.get(most_charged, 0))
    if guarantee.epsilon is not None:
        cap = math.sqrt(study_cap(privacy))
        figures = {
            "epsilon": guarantee.epsilon,
            "epsilon_spent": epsilon_for(spent, delta),
            "epsilon_if_replaced": epsilon_for(2 * cap, delta),
            "epsilon_renyi": renyi_epsilon_for(cap, delta),
        }
    if estimate := variant_of(settings).estimate:
        figures["paper_estimate"] = estimate(settings, [(row.cohort, row.health) for row in rounds])
    elif math.isfinite(spent) and rounds:
        ledger: dict[str, float] = {}
        for release in (each for row in rounds for each in row.paid_by(most_charged)):
            ledger[release.channel] = ledger.get(release.channel, 0.0) + release.mu_squared / 2
        figures["renyi_ledger"] = ledger
        if privacy.accountant == "renyi" and guarantee.epsilon is None:
            figures["paper_estimate"] = {"epsilon": renyi_epsilon_for(spent, delta), "label": PAPER_ESTIMATE}
    return figures | {
        "delta": guarantee.delta,
        "unit": guarantee.unit,
        "noise": guarantee.noise,
        "statement": guarantee.statement,
    }
