"""The end of a study: `model.npz` and `summary.json`, from its record alone."""

import json
import math
from pathlib import Path
from typing import Any, TypeAlias

from wattveil_accounting.accountants import PAPER_ESTIMATE
from wattveil_accounting.gaussian import epsilon_for, renyi_epsilon_for
from wattveil_edge.task import Metrics
from wattveil_protocol.files import write_file
from wattveil_protocol.mechanism import size_sum, study_cap
from wattveil_protocol.model import Guarantee
from wattveil_protocol.model_file import save_model
from wattveil_protocol.secure_sum.sizing import MAX_ROBUST_DEVICES
from wattveil_protocol.settings import Settings
from wattveil_protocol.settings_table import to_table
from wattveil_server.paper_figures import paper_figures
from wattveil_server.record import SUMMARY_FILE, Record, RoundRow, spent_by_device
from wattveil_server.robust import too_few_groups
from wattveil_server.state import StudyState

VERSION = 1
MODEL_FILE = "model.npz"
Json: TypeAlias = dict[str, Any]


def write_results(folder: Path, record: Record, settings: Settings, state: StudyState, extra: Json) -> Json:
    traffic = record.rounds()
    rounds = [row for row in traffic if row.charged]
    device_rounds = sum(len(row.cohort) for row in rounds)
    largest = max((len(row.cohort) for row in rounds if row.kind == "training"), default=0)
    warnings = [
        too_few_groups(largest, settings.groups),
        _hidden_evaluation(state),
        graph_warning(record, settings),
    ]
    summary = {
        "format": VERSION,
        "task": settings.task,
        "devices": len(spent_by_device(rounds)),
        "rounds_completed": sum(row.completed for row in rounds),
        "rounds_aborted": sum(not row.completed for row in rounds),
        "rehearsals": sum(row.kind == "rehearsal" for row in traffic),
        "training_rounds": state.trained_rounds,
        "parameters": state.model.weights.size,
        "privacy": describe_privacy(state.model.guarantee, settings, rounds),
        "metrics": describe_metrics(state.metrics),
        "threshold": state.model.constants.get("threshold"),
        "bytes_up_per_device_round": round(sum(row.bytes_up for row in traffic) / device_rounds),
        "bytes_down_per_device_round": round(sum(row.bytes_down for row in traffic) / device_rounds),
        "seconds": round((rounds[-1].closed or rounds[-1].opened) - rounds[0].opened, 2),
        "signing_key": record.key().hex(),
        **extra,
        "warnings": list(filter(None, warnings)),
        "settings": to_table(settings),
    }
    record.end(state.model)
    save_model(state.model, folder / MODEL_FILE)
    write_file(
        folder / SUMMARY_FILE, json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    )
    return summary


def graph_warning(record: Record, settings: Settings) -> str | None:
    """What the guarantee assumes if a round's secure sum used the sparse graph.

    Release 0.1.0 recorded no graph, but gave a small cohort one that is robust.
    """
    if settings.privacy.noise != "distributed" or settings.groups.size:
        return None
    unknown = record.not_known_robust()
    sparse = sum(
        not size_sum(len(row.cohort), settings, robust=False).is_robust
        for row in record.rounds()
        if row.charged and row.number in unknown
    )
    return (
        f"{sparse} of the rounds used the sparse graph, as they had a device of release 0.1.0 or over "
        f"{MAX_ROBUST_DEVICES:,} devices: the guarantee assumes that the broker did not learn that graph "
        "and cut off devices to split it"
        if sparse
        else None
    )


def _hidden_evaluation(state: StudyState) -> str | None:
    if not state.too_little_held_out:
        return None
    return "the evaluation arrived, but too little was held out to measure: a larger fleet would help"


def describe_privacy(guarantee: Guarantee, settings: Settings, rounds: list[RoundRow]) -> Json:
    """`renyi_ledger` holds, for the most charged device, each channel's Rényi cost over its order α."""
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
    if settings.paper_a.on:
        figures["paper_estimate"] = paper_figures(settings, rounds)
    elif math.isfinite(spent) and rounds:
        ledger: dict[str, float] = {}
        for release in (each for row in rounds if most_charged in row.cohort for each in row.releases):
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


def describe_metrics(metrics: Metrics | None) -> Json | None:
    return {"kind": metrics.kind, **metrics.values, "noise_errors": metrics.errors} if metrics else None
