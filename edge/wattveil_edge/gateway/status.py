"""A device's state, from its folder alone."""

import contextlib
import math
from pathlib import Path
from typing import Any

from wattveil_accounting.gaussian import epsilon_for
from wattveil_edge.engine.budget import DeviceBudget
from wattveil_edge.gateway.folder import MODEL, SITE, UNFINISHED, open_device_folder, open_ledger
from wattveil_protocol.clock import timestamp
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
    ledger, budgets = DeviceBudget(policy, charges), {}
    for task, cap in policy.caps.items():
        spent = ledger.spent(task, cap.unit)
        unbounded = math.isinf(spent) or any(
            each.task == task and (each.noise == "none" or each.in_clear) for each in charges
        )
        budgets[task] = {
            "unit": cap.unit,
            "epsilon": folder.policy.cap_epsilon(task),
            "epsilon_spent": None if unbounded else epsilon_for(math.sqrt(spent), folder.policy.delta),
            "share_left": max(1 - spent / cap.mu_squared, 0.0) if cap.mu_squared else 0.0,
            "delta": folder.policy.delta,
        }
    return {
        "kind": "device",
        "name": folder.enrolment.name,
        "running": running,
        "connected": running and shown.get("connected", False),
        "study": shown.get("study"),
        "live": shown.get("live") if running else None,
        "rounds_answered": len({(charge.study, charge.number) for charge in charges}),
        "privacy": budgets,
        "custodian": pinned.fingerprint if (pinned := policy.custodian) else None,
        "refusals": [
            {"time": timestamp(time), "study": each.study.hex(), "round": each.number, "reason": each.reason}
            for time, each in refusals[-_SHOWN_REFUSALS:]
        ],
        "model": _written(path / MODEL),
        "model_finished": (path / MODEL).exists() and not (path / UNFINISHED).exists(),
        "site_model": _written(path / SITE / MODEL),
        "stage": memory.stage if memory else None,
        "scores": _written(path / folder.settings.scoring.file),
        "certificate_expires": expiry(path / CERTIFICATE),
        "last_error": shown.get("last_error"),
    }


def _written(path: Path) -> dict[str, str] | None:
    return {"path": str(path), "time": timestamp(path.stat().st_mtime)} if path.exists() else None
