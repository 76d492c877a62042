"""A device's state, from its folder alone."""

import contextlib
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wattveil_accounting.owner_budget import ALL_DAYS, OwnerBudget
from wattveil_edge.engine.budget import DeviceBudget
from wattveil_edge.gateway.folder import MODEL, SITE, UNFINISHED, open_device_folder, open_ledger
from wattveil_edge.readings.live.pace import LONGEST_WAIT_S
from wattveil_edge.readings.store.coverage import coverage
from wattveil_edge.readings.store.database import ReadingStore
from wattveil_edge.readings.store.inbox import read_inbox
from wattveil_edge.readings.tables.sheet import STORE
from wattveil_protocol.clock import timestamp
from wattveil_protocol.errors import InputError
from wattveil_protocol.fleet_messages import FAULTS
from wattveil_protocol.storage.enrolment import CERTIFICATE
from wattveil_protocol.storage.lock import is_locked
from wattveil_protocol.storage.status_file import read_status
from wattveil_protocol.transport.tls import expiry

_SHOWN_REFUSALS = 10


def device_status(path: Path) -> dict[str, Any]:
    """What `wattveil status` shows of a device."""
    folder, running, shown = open_device_folder(path), is_locked(path), read_status(path)
    with contextlib.closing(open_ledger(folder)) as store:
        charges, refusals, memory = store.charges(), store.refusals(), store.memory()
    policy = folder.policy.binding()
    ledger = DeviceBudget(policy, charges)
    budgets = {task: describe_budget(budget) for task, budget in ledger.by_task().items()}
    inbox, waiting = read_inbox(path / STORE)
    usual_wait_s = 0 if inbox.is_blocked else LONGEST_WAIT_S
    silence_s = max(int(time.time() - inbox.stored_at_s - usual_wait_s), 0)
    counts, meters, undated = _intake(path / STORE, silence_s)
    return {
        "kind": "device",
        "name": folder.enrolment.name,
        "running": running,
        "connected": running and shown.get("connected", False),
        "study": shown.get("study"),
        "live": counts | shown["live"] if running and shown.get("live") else None,
        "inbox": {
            "waiting": waiting,
            "blocked": inbox.is_blocked,
            "lost": inbox.lost,
            "last_loss": timestamp(inbox.lost_at_s) if inbox.lost else None,
        },
        "undated_readings": undated,
        "coverage": meters,
        "rounds_answered": len({(charge.study, charge.number) for charge in charges}),
        "privacy": budgets,
        "custodian": pinned.fingerprint if (pinned := policy.custodian) else None,
        "refusals": [
            {"time": timestamp(at_s), "study": each.study.hex(), "round": each.number, "reason": each.reason}
            for at_s, each in refusals[-_SHOWN_REFUSALS:]
        ],
        "model": _written(path / MODEL),
        "model_finished": (path / MODEL).exists() and not (path / UNFINISHED).exists(),
        "site_model": _written(path / SITE / MODEL),
        "stage": memory.stage if memory else None,
        "scores": _written(path / folder.settings.scoring.file),
        "certificate_expires": expiry(path / CERTIFICATE),
        "fault": (running and shown.get("fault")) or None,
        "fault_meaning": FAULTS.get(shown.get("fault", "")) if running else None,
        "last_error": shown.get("last_error"),
    }


def _intake(path: Path, silence_s: int) -> tuple[dict[str, int], list[dict[str, Any]], int]:
    """The counts of live messages, each series' coverage, and the number of readings with no date.

    The gateway itself reports a damaged store.
    """
    counts, meters, undated = dict.fromkeys(("taken", "skipped", "bad"), 0), [], 0
    with contextlib.suppress(InputError), contextlib.closing(ReadingStore(path)) as store:
        counts |= store.counts()
        undated = store.count_undated()
        meters = [
            {
                "id": each.id,
                "channel": each.channel,
                "share": round(each.share, 4),
                "last": timestamp(each.last_s),
            }
            for each in coverage(store, silence_s)
        ]
    return counts, meters, undated


def describe_budget(budget: OwnerBudget) -> dict[str, Any]:
    """An owner's budget in ε. With a cap for each day, `share_left` is for days that no study has read."""
    unread = (ALL_DAYS[1], ALL_DAYS[1])
    cap, left = min(budget.cap, budget.day_cap), budget.left(unread)
    day_spent, voided = budget.spent_on_a_day(), budget.is_void or budget.epsilon(4 * budget.spent) is None
    caps = [epsilon and round(epsilon, 6) for epsilon in map(budget.epsilon, (budget.cap, budget.day_cap))]
    figures = {
        "unit": budget.unit,
        "epsilon": caps[0],
        "epsilon_spent": None if voided else budget.epsilon(budget.spent),
        "epsilon_left": budget.epsilon(left),
        "share_left": min(left / cap, 1.0) if 0 < cap < math.inf else 0.0,
        "epsilon_per_day": caps[1],
        "epsilon_spent_on_a_day": None if voided else budget.epsilon(day_spent),
        "epsilon_if_a_day_is_replaced": None if voided else budget.epsilon(4 * day_spent),
        "delta": budget.delta,
    }
    return figures | {"spent_in_words": None if figures["epsilon_spent"] is None else _in_words(figures)}


def _in_words(budget: Mapping[str, Any]) -> str:
    """The lifetime total always comes first."""
    cap = "" if budget["epsilon"] is None else f" of its owner's cap of {budget['epsilon']:.2f}"
    text = f"ε = {budget['epsilon_spent']:.2f}{cap} over all studies, for each {budget['unit']}"
    if budget["epsilon_per_day"] is not None:
        text += (
            f", and at most {budget['epsilon_spent_on_a_day']:.2f} of {budget['epsilon_per_day']:.2f} on any "
            f"one day of readings (ε = {budget['epsilon_if_a_day_is_replaced']:.2f} for changing that day)"
        )
    return text


def _written(path: Path) -> dict[str, str] | None:
    return {"path": str(path), "time": timestamp(path.stat().st_mtime)} if path.exists() else None
