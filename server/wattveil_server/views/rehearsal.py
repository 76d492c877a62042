"""What a rehearsal showed of each device."""

from wattveil_protocol.settings.study import Settings
from wattveil_server.record.privacy import Json
from wattveil_server.record.store import Record
from wattveil_server.study.coordinator import Coordinator
from wattveil_server.study.state import Attendance

_PLAN_STEP, _UPLOAD_STEP, _STEPS = 0, 2, 4


def report(coordinator: Coordinator, record: Record, settings: Settings) -> Json:
    """Whether the rehearsal succeeded, and how each device fared."""
    rounds = record.rounds()
    attendance = dict(record.attendance()).get(1, Attendance())
    cohort, devices, steps = (
        rounds[0].invited or attendance.answer_s if rounds else [],
        {},
        1 if settings.has_custodian else _STEPS,
    )
    declares_rows = settings.privacy.unit == "household"
    for name, member in coordinator.fleet.members.items():
        answer_s = attendance.answer_s.get(name, [])
        if name in attendance.refused:
            outcome, answer_s = f"refused, as {attendance.refused[name]}", answer_s[:-1]
        elif member.objection:
            outcome = f"refused, as {member.objection}"
        elif name in coordinator.oversized:
            outcome = f"left out, as {coordinator.oversized[name]}"
        elif name in attendance.silent:
            outcome = f"no answer within {settings.rounds.deadline_s:g} s (rounds.deadline_s)"
        elif member.declaration is None:
            outcome = (
                "reached, but it did not join: see its log"
                if member.rejoining
                else "not reached: see its log, and the broker's ACLs"
            )
        elif rounds and name not in cohort:
            outcome = "left out: it came late, or holds another kind of data"
        else:
            outcome = "ok" if len(answer_s) == steps else "waited in vain for the others"
        times = dict(enumerate(answer_s))
        devices[name] = {
            "reachable": bool(member.declaration or member.rejoining or member.objection),
            "version": member.version or None,
            "declared_rows": member.declaration.rows if member.declaration and declares_rows else None,
            "download_and_training_s": times.get(_PLAN_STEP),
            "upload_s": times.get(_UPLOAD_STEP),
            "outcome": outcome,
        }
    succeeded = bool(rounds and rounds[0].completed)
    failure = coordinator.stopped or (rounds and rounds[0].failure) or "it was interrupted"
    return {
        "succeeded": succeeded,
        "failure": None if succeeded else failure,
        "deadline_s": settings.rounds.deadline_s,
        "devices": devices,
    }
