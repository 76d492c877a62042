"""How `status` and a rehearsal look on a terminal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from wattveil.cli.terminal import print_table

_MAX_NAMED, _MAX_GATEWAYS = 20, 50


def print_status(status: Mapping[str, Any]) -> None:
    """Prints the status of a study or of a device."""
    rows = list(
        {"device": _device_rows, "custodian": _custodian_rows, "study": _study_rows}[status["kind"]](status)
    )
    error = status["last_error"]
    print_table([*rows, ("last error", f"{error['time']} {error['text']}" if error else "none")])
    if status.get("gateways"):
        _print_gateways(status["gateways"], is_listening=status["listening"])
    if status.get("coverage"):
        _print_coverage(status["coverage"])


def _print_coverage(series: Sequence[Mapping[str, Any]]) -> None:
    """The lowest come first. A share is rounded down, so that only a whole week shows as 100%."""
    rows = [
        (f"{each['id']} {each['channel']}".strip(), f"{int(1000 * each['share']) / 1000:.1%}", each["last"])
        for each in series[:_MAX_NAMED]
    ]
    click.echo()
    print_table([("meter", "coverage", "last reading"), *rows])
    if len(series) > _MAX_NAMED:
        click.echo(f"And {len(series) - _MAX_NAMED:,} more: --json lists them all.")


def _print_gateways(gateways: Sequence[Mapping[str, Any]], *, is_listening: bool) -> None:
    """Those that need attention come first."""
    rows = [("gateway", "state", "last seen", "version", "model", "budget left", "fault")]
    for each in sorted(gateways, key=lambda each: (not each["fault"], bool(each["online"])))[:_MAX_GATEWAYS]:
        state = {True: "online", False: "offline", None: "unknown"}[each["online"]]
        left = each["budget"] and each["budget"]["epsilon_left"]
        count = each["studies_left"]
        studies = "" if count is None else f", or {math.floor(count * 10) / 10:.1f} such studies"
        budget = "-" if left is None else f"ε = {left:.2f}{studies}"
        about = (each["last_seen"] or "never", each["version"] or "-", each["model"] or "-")
        rows.append((each["name"], state, *about, budget, each["fault"] or "none"))
    click.echo()
    print_table(rows)
    if len(gateways) > _MAX_GATEWAYS:
        click.echo(f"And {len(gateways) - _MAX_GATEWAYS:,} more: --json lists them all.")
    if not is_listening:
        click.echo(
            "No server is listening, so this is what each gateway last reported. "
            "`serve --watch` keeps it up to date."
        )


def print_rehearsal(report: Mapping[str, Any]) -> None:
    """Prints the result of a rehearsal."""
    rows = [
        (
            name,
            each["version"] or "-",
            each["declared_rows"] or "-",
            *(
                "-" if each[key] is None else f"{each[key]:.2f} s"
                for key in ("download_and_training_s", "upload_s")
            ),
            each["outcome"],
        )
        for name, each in report["devices"].items()
    ]
    print_table([("gateway", "version", "rows", "download, training", "upload", "outcome"), *rows])
    if report["succeeded"]:
        click.echo(
            f"The rehearsal succeeded, and cost no privacy. Each step may take {report['deadline_s']:g} s."
        )
    else:
        click.echo(f"The rehearsal failed, as {report['failure']}.")


def _study_rows(status: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    privacy, aborted = status["privacy"], status["rounds_aborted"]
    yield "study", ": ".join(filter(None, [status["state"], status["paused_because"] or status["activity"]]))
    done = f"{status['rounds_completed']} of {status['rounds_planned']}"
    yield "rounds", done + (f", and {aborted} aborted" if aborted else "")
    if status["seconds_left"]:
        yield "time to finish", f"about {_duration(status['seconds_left'])} of running (modelled)"
    online = f", {len(status['online'])} online" if status["running"] else ""
    yield "gateways", f"{status['devices']}{online}"
    if shares := status["participation"]:
        yield (
            "took part",
            f"{shares['took_part']:,} of {shares['enrolled']:,}, and "
            f"{shares['share_in_a_round']:.0%} in an average round",
        )
    if custodian := status["custodian"]:
        yield "custodian", f"{custodian['name']}, with the fingerprint {custodian['fingerprint']}"
    headings = {"other_data": "other kind of data", "lack_the_model": "lack the model"}
    for key in ("online", "offline", "late", *headings):
        if status[key]:
            yield headings.get(key, key), _some(status[key])
    for each in status["refusals"][:_MAX_NAMED]:
        if each["round"]:
            yield "refused", f"{each['device']} in round {each['round']}, as {each['reason']}"
        else:
            yield "takes no part", f"{each['device']}, as {each['reason']}"
    if status["fleet_model"]:
        yield "fleet's model", f"from the study {status['fleet_model']}"
    if status["affordable"]:
        yield "owners' caps", status["affordable"]["text"]
    yield "this study's budget", privacy["statement"] if privacy["epsilon"] is None else _budget(privacy)
    for warning in status["warnings"]:
        yield "warning", warning
    if status["first_certificate_expires"]:
        yield "certificates", f"the first ends on {status['first_certificate_expires']}"


def _device_rows(status: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    link = "connected" if status["connected"] else "no broker"
    yield "gateway", f"{status['name']}: " + (f"running, {link}" if status["running"] else "not running")
    yield "study", status["study"] or "none under way"
    if live := status["live"]:
        counts = ", ".join(f"{live[each]:,} {each}" for each in ("taken", "skipped", "bad"))
        yield (
            "live readings",
            f"{'connected' if live['connected'] else 'no broker'}; since the start, {counts}",
        )
    inbox = status["inbox"]
    if inbox["blocked"]:
        yield "not stored", f"{inbox['waiting']:,} readings cannot be stored: check the disk's free space"
    if inbox["lost"]:
        yield "lost", f"{inbox['lost']:,} readings found no room, the last at {inbox['last_loss']}"
    if undated := status["undated_readings"]:
        yield "undated", f"{undated:,} readings have no date, as this gateway's clock was wrong"
    if series := status["coverage"]:
        whole = sum(each["share"] == 1 for each in series)
        yield (
            "coverage",
            f"{whole:,} of {len(series):,} series have no gap in their live readings of the last week",
        )
    if status["custodian"]:
        yield "custodian", f"the policy trusts the one with the fingerprint {status['custodian']}"
    yield "rounds answered", str(status["rounds_answered"])
    for task, privacy in status["privacy"].items():
        yield f"budget, {task}", _owners_budget(privacy)
    if status["fault"]:
        yield "fault", f"{status['fault']}: {status['fault_meaning']}"
    for each in status["refusals"]:
        what = f"round {each['round']}" if each["round"] else f"study {each['study']}"
        yield "refused", f"{each['time']} {what}, as {each['reason']}"
    if status["stage"]:
        yield "newcomer's stage", status["stage"]
    for key in ("model", *["site_model"] * bool(status["site_model"]), "scores"):
        written = f"{status[key]['path']}, written {status[key]['time']}" if status[key] else "none yet"
        yield key.replace("site_", "own "), written
    if status["scores"] and not status["model_finished"]:
        origin = "the starter, or from an unfinished model" if status["model"] else "the starter"
        yield "", f"these scores are provisional: they come from {origin}"
    if status["certificate_expires"]:
        yield "certificate", f"ends on {status['certificate_expires']}"


def _custodian_rows(status: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    link = "connected" if status["connected"] else "no broker"
    yield "custodian", f"{status['name']}: " + (f"running, {link}" if status["running"] else "not running")
    yield "fingerprint", status["fingerprint"]
    yield "key", status["key"]
    yield "rounds answered", str(status["rounds_answered"])
    if last := status["last_answer"]:
        yield "last answer", f"{last['time']}, round {last['round']}, for {last['uploads']:,} uploads"
    if status["certificate_expires"]:
        yield "certificate", f"ends on {status['certificate_expires']}"


def _owners_budget(privacy: Mapping[str, Any]) -> str:
    if privacy["epsilon_spent"] is None:
        return f"no guarantee for a {privacy['unit']}: it took part in a study that gives none"
    return (
        f"it has spent {privacy['spent_in_words']}; one more study may have "
        f"ε = {privacy['epsilon_left'] or 0:.2f}"
    )


def _budget(privacy: Mapping[str, Any]) -> str:
    spent = f"ε = {privacy['epsilon_spent']:.2f} of {privacy['epsilon']:.2f} spent for a {privacy['unit']}"
    return f"{spent}; {privacy['share_left']:.0%} of the budget is left"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MAX_NAMED]) + (", …" if len(names) > _MAX_NAMED else "")


def _duration(seconds: float) -> str:
    size, unit = next(
        each
        for each in [(86_400, "days"), (3600, "h"), (60, "min"), (1, "s")]
        if seconds >= 2 * each[0] or each[0] == 1
    )
    return f"{seconds / size:.0f} {unit}"
