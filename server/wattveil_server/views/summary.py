"""The end of a study: `model.npz` and `summary.json`, from its record alone."""

import json
from pathlib import Path

from wattveil_edge.tasks.report import report_for
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.table import to_table
from wattveil_protocol.storage.files import write_file
from wattveil_protocol.storage.model_file import save_model
from wattveil_server.record.privacy import (
    Json,
    describe_custodian,
    describe_metrics,
    describe_privacy,
    participation,
    study_warnings,
)
from wattveil_server.record.rounds import charged_devices
from wattveil_server.record.store import MODEL_FILE, SUMMARY_FILE, Record
from wattveil_server.study.groups import too_few_groups
from wattveil_server.study.rounds.rehearsal import RehearsalRound
from wattveil_server.study.state import StudyState

VERSION = 3


def write_results(folder: Path, record: Record, settings: Settings, state: StudyState, extra: Json) -> Json:
    """Writes the model and the summary, ends the record, and returns the summary."""
    traffic = record.rounds()
    rounds = [row for row in traffic if row.charged]
    device_rounds = max(sum(len(row.cohort) for row in rounds), 1)
    largest = max((len(row.cohort) for row in rounds if row.traits.trains), default=0)
    history = record.history()
    held_back = history.ended.held_back if history.ended else ""
    warnings = [
        held_back and held_back_warning(held_back, state),
        too_few_groups(largest, settings.groups),
        _hidden_evaluation(state),
        state.metrics and report_for(settings.task).caveat(settings),
        *study_warnings(record, settings),
    ]
    summary = {
        "format": VERSION,
        "task": settings.task,
        "devices": len(charged_devices(rounds)),
        "participation": participation(record),
        "custodian": describe_custodian(record.custodian()),
        "rounds_completed": sum(row.completed for row in rounds),
        "rounds_aborted": sum(not row.completed for row in rounds),
        "rounds_aborted_free": sum(not (row.completed or row.has_cost) for row in rounds),
        "rehearsals": history.opened[RehearsalRound.kind],
        "training_rounds": state.trained_rounds,
        "parameters": state.model.weights.size,
        "privacy": describe_privacy(state.model.guarantee, settings, rounds),
        "metrics": describe_metrics(state.metrics),
        "present_model_metrics": describe_metrics(state.present_metrics),
        "stopped_early": bool(state.futility),
        "held_back": held_back or None,
        "threshold": state.model.constants.get("threshold"),
        "bytes_up_per_device_round": round(sum(row.bytes_up for row in traffic) / device_rounds),
        "bytes_down_per_device_round": round(sum(row.bytes_down for row in traffic) / device_rounds),
        "seconds": round((rounds[-1].closed or rounds[-1].opened) - rounds[0].opened, 2),
        "signing_key": record.key().hex(),
        **extra,
        "warnings": list(filter(None, warnings)),
        "settings": to_table(settings),
    }
    record.end(state)
    save_model(state.model, folder / MODEL_FILE)
    write_file(
        folder / SUMMARY_FILE, json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    )
    return summary


def held_back_warning(reason: str, state: StudyState | None) -> str:
    """What a user is told of a model that is not handed out."""
    text = f"the model is held back, as {reason}. Gateways keep their present model, or the starter"
    return text + ". `wattveil promote` would hand it out all the same" * bool(state and state.trained_rounds)


def _hidden_evaluation(state: StudyState) -> str | None:
    if not state.too_little_held_out:
        return None
    return (
        "the evaluation arrived, but too little was held out to measure "
        "through the noise: a larger fleet would help"
    )
