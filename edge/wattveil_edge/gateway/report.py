"""A device's report for its owner. It stays on the device."""

import contextlib
import csv
from pathlib import Path

from wattveil_accounting.ledger import cost
from wattveil_edge.gateway.data_protection import officer_panels
from wattveil_edge.gateway.folder import SITE, open_device_folder, open_ledger
from wattveil_edge.gateway.status import device_status
from wattveil_edge.html.charts import stacked
from wattveil_edge.html.page import Panel, page, table
from wattveil_edge.learning.site_folder import read_account
from wattveil_edge.tasks.report import report_for


def device_report(path: Path) -> str:
    """The HTML report on the device in this folder."""
    folder, status = open_device_folder(path), device_status(path)
    with contextlib.closing(open_ledger(folder)) as store:
        charges, ended = store.charges(), store.latest_end()
    name, account = status["name"], read_account(path / SITE)
    # A site chooses its own model when a study ends.
    own, panels = (
        report_for(ended.settings.task).own_model(name, account) if ended and account else (None, [])
    )
    if own:
        quality = own
    elif status["model"]:
        quality = (
            "This gateway has a model that is "
            f"{'finished' if status['model_finished'] else 'still being trained'}."
        )
    else:
        quality = "This gateway has no model yet."
    panels += _flags(path / folder.settings.scoring.file)
    spending = []
    for task, cap in folder.policy.binding().caps.items() if charges else ():
        if (privacy := status["privacy"][task])["epsilon_spent"] is None:
            spending.append(f"for {task} there is no guarantee, as it joined a study that gives none")
            continue
        spending.append(f"under its cap for {task} it has spent {privacy['spent_in_words']}")
        percent = 100 / (min(cap.mu_squared, cap.day_mu_squared) or 1)
        shares = [
            percent * cap.rate(each.unit, is_own_task=each.task == task) * cost(each.releases)
            for each in charges
        ]
        panels.append(
            Panel(f"Budget, {task}", ("exact",), stacked({"": shares}, "release", "% of the owner's cap"))
        )
    if status["refusals"]:
        rows = [[str(each["round"]), each["reason"]] for each in status["refusals"]]
        panels.append(Panel("Plans that it refused", ("exact",), table(["round", "why"], rows)))
    unspent = (
        "it has been charged, but its policy now names no task" if charges else "nothing has been released"
    )
    sentences = [
        quality,
        f"Its ledger says that {'; '.join(spending) or unspent}.",
        f"It has answered {status['rounds_answered']:,} rounds, over all studies.",
    ]
    if status["custodian"]:
        sentences.append(
            f"It has pinned the custodian with the fingerprint {status['custodian']}. "
            "Check that against the one that the custodian's operator gives you."
        )
    notices = ["This page is private to the site: no guarantee covers it."]
    if error := status["last_error"]:
        notices.append(f"Last error, at {error['time']}: {error['text']}")
    totals = [("This gateway's ledger", sentences[1])]
    return page(
        f"Wattveil: {name}",
        notices,
        sentences,
        panels,
        officer_panels(totals, folder.settings, folder.policy),
    )


def _flags(scores: Path) -> list[Panel]:
    if not scores.is_file():
        return []
    with scores.open(encoding="utf-8", errors="replace", newline="") as file:
        flagged = [[row["id"], row["score"]] for row in csv.DictReader(file) if row.get("flag") == "1"]
    caption = f"{len(flagged):,} are flagged. A flag is grounds for an inspection, not proof."
    rows = sorted(flagged, key=lambda row: row[1], reverse=True)
    return (
        [Panel("Households to inspect first", ("exact",), table(["id", "score"], rows), caption)]
        if rows
        else []
    )
