"""A study's state, from its folder alone."""

import contextlib
import statistics
import time
from dataclasses import replace
from datetime import date
from pathlib import Path

from wattveil_accounting.ledger import cost
from wattveil_protocol.clock import with_window_closed
from wattveil_protocol.fleet_messages import FAULTS
from wattveil_protocol.mechanism import study_cap
from wattveil_protocol.settings.hours import next_allowed, parse_hours
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.toml_file import load_settings
from wattveil_protocol.storage.lock import is_locked
from wattveil_protocol.storage.status_file import read_status
from wattveil_server.fleet.folder import STUDY_FILE, open_study_folder
from wattveil_server.fleet.locks import is_listening
from wattveil_server.fleet.members import holder
from wattveil_server.fleet.register import Register
from wattveil_server.record.privacy import (
    NOT_INDEPENDENT,
    Json,
    describe_custodian,
    describe_privacy,
    participation,
    study_warnings,
)
from wattveil_server.record.rounds import RoundRow, charged_devices, spent_by_device
from wattveil_server.record.store import SUMMARY_FILE, open_record
from wattveil_server.study.budget import EVALUATION_TRIES, planned_rounds
from wattveil_server.study.events import listed
from wattveil_server.study.initial_model import state_guarantee
from wattveil_server.study.rounds.queries import EvaluationRound
from wattveil_server.views.gateways import affordability, describe_gateways
from wattveil_server.views.summary import held_back_warning

_ROUNDS_TIMED = 5


def study_status(path: Path) -> Json:
    """What `wattveil status` shows of a study, also of a simulated one, which has no fleet."""
    with contextlib.closing(open_record(path)) as record:
        rounds = [row for row in record.rounds() if row.charged]
        stored, history, recent = record.study(), record.history(), record.attendance()
        warnings = study_warnings(record, stored[1]) if stored and rounds else []
        shares, custodian = participation(record), record.custodian()
    enrolled, expires = charged_devices(rounds), None
    served = {each.partition(" ")[0] for each in history.served}
    settings = stored[1] if stored and rounds else None
    gateways, affordable, fleet_model, is_heard = list[Json](), None, None, False
    held_back = history.ended.held_back if history.ended else ""
    if settings is None or (path / STUDY_FILE).exists():
        folder = open_study_folder(path)
        settings, is_heard = settings or load_settings(path=path / STUDY_FILE), is_listening(folder)
        with contextlib.closing(Register(folder.fleet, writable=False)) as register:
            publics, expires = register.enrolled(), date.fromtimestamp(register.first_expiry()).isoformat()
            custodian = custodian if rounds else register.custodian()
            upcoming = _on_new_days(settings) if rounds else with_window_closed(settings)
            gateways = describe_gateways(register, upcoming, is_listening=is_heard)
            affordable = None if rounds else affordability(register.sightings(), len(publics), upcoming)
            names = register.model_names()
            if held_back and stored and (handout := register.handout()) and handout.study == stored[0]:
                held_back = ""  # It has been promoted since.
        enrolled, fleet_model = list(publics), names[max(names)] if names else None
        served = {name for name, public in publics.items() if holder(name, public) in history.served}
        since = history.ended.serial if history.ended else 0
        served |= {each["name"] for each in gateways if since and (each["model_serial"] or 0) >= since}
    warnings += [held_back_warning(held_back, history.state)] * bool(held_back) + _gateway_warnings(gateways)
    custodian = custodian if settings.has_custodian else None
    warnings += [NOT_INDEPENDENT] if custodian and not (rounds or custodian.independent) else []
    running, shown = is_locked(path), read_status(path)
    present = shown if running else {}
    finished = (path / SUMMARY_FILE).exists()
    # A server with a custodian still counts on a gateway that sleeps, but such a gateway is not online.
    if is_heard and (finished or (running and settings.has_custodian)):
        present = present | {"online": [each["name"] for each in gateways if each["online"]]}
    completed = sum(row.completed for row in rounds)
    under_way = bool((running or history.open_round) and rounds and rounds[-1].closed is None)
    refusals: dict[str, Json] = {}
    for number, attendance in reversed(recent):
        for name in attendance.answer_s.keys() - attendance.refused.keys():
            refusals.pop(name, None)
        refusals |= {
            name: {"device": name, "round": number, "reason": why} for name, why in attendance.refused.items()
        }
    left_out = shown.get("left_out", {})
    refusals |= {name: {"device": name, "round": 0, "reason": why} for name, why in left_out.items()}
    if finished or not running:
        state = "finished" if finished else "stopped" if rounds else "not started"
    else:
        state = "paused" if present.get("paused") else "running"
    planned = planned_rounds(settings) + sum(row.completed and not row.traits.scheduled for row in rounds)
    left = 0 if finished else planned - completed
    if tries := history.opened[EvaluationRound.kind]:
        left = min(left, EVALUATION_TRIES - tries + (under_way and not history.open_round))
    return {
        "kind": "study",
        "task": settings.task,
        "state": state,
        "running": running,
        "activity": present.get("activity"),
        "paused_because": present.get("paused"),
        "rounds_completed": completed,
        "rounds_aborted": len(rounds) - completed - under_way,
        "rounds_planned": planned,
        "seconds_left": _seconds_left(rounds, left, settings),
        "devices": len(enrolled),
        "online": present.get("online", []),
        "offline": sorted(set(enrolled).difference(present["online"], left_out))
        if "online" in present
        else [],
        "late": present.get("late", []),
        "other_data": present.get("other_data", []),
        "lack_the_model": sorted(set(enrolled) - served) if finished and not held_back else [],
        "held_back": held_back or None,
        "fleet_model": fleet_model,
        "listening": is_heard,
        "gateways": gateways,
        "affordable": affordable,
        "refusals": list(refusals.values()),
        "privacy": _budget(settings, rounds),
        "participation": shares,
        "custodian": describe_custodian(custodian),
        "warnings": warnings,
        "first_certificate_expires": expires,
        "last_error": shown.get("last_error"),
    }


def _on_new_days(settings: Settings) -> Settings:
    """The same study, on days that none has read. That matters to an owner who caps each day."""
    return replace(settings, window=replace(settings.window, first_day=date.max, last_day=date.max))


def _gateway_warnings(gateways: list[Json]) -> list[str]:
    gone = [each["name"] for each in gateways if each["online"] is False and each["last_seen"]]
    faults = [(code, [each["name"] for each in gateways if each["fault"] == code]) for code in FAULTS]
    return [
        *[f"{len(gone):,} of {len(gateways):,} gateways are offline: {listed(gone)}"] * bool(gone),
        *(f"the fault {code} means that {FAULTS[code]}: {listed(names)}" for code, names in faults if names),
    ]


def _budget(settings: Settings, rounds: list[RoundRow]) -> Json:
    privacy = describe_privacy(state_guarantee(settings), settings, rounds)
    cap = study_cap(settings.privacy)
    spent = max(spent_by_device(rounds).values(), default=0.0)
    if settings.has_custodian:  # Every plan counts, as some device may have answered them all.
        spent = sum(cost(row.releases) for row in rounds)
    left = max(1 - spent / cap, 0.0)
    return privacy | {"share_left": None if privacy["epsilon"] is None else left}


def _seconds_left(rounds: list[RoundRow], left: int, settings: Settings) -> float | None:
    """Modelled: the rounds to come are laid on the timetable, each as long as the latest ones."""
    taken_s = [row.closed - row.opened for row in rounds if row.completed and row.closed]
    if not taken_s:
        return None
    round_s, minutes = statistics.median(taken_s[-_ROUNDS_TIMED:]), parse_hours(settings.rounds.hours)
    now = end = time.time()
    start = rounds[-1].opened
    for _ in range(left):
        start = next_allowed(minutes, max(end, start + settings.rounds.interval_s))
        end = start + round_s
    return round(end - now, 1)
