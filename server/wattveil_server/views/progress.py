"""How a study went: its guarantee and budget, who took part, and what it cost."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from wattveil_accounting.ledger import Release
from wattveil_edge.html.charts import Curve, lines, stacked
from wattveil_edge.html.page import Kind, Panel, name_order, table
from wattveil_protocol.mechanism import study_cap
from wattveil_server.record.privacy import Json, describe_privacy
from wattveil_server.record.rounds import RoundRow
from wattveil_server.study.initial_model import state_guarantee
from wattveil_server.views.study import StudyFacts

_ABSENCES = {"silent": "dropped out", "deferred": "deferred", "refused": "refused", "discarded": "discarded"}


@dataclass(frozen=True)
class Modelled:
    """A device's training round by the cost model. `compute_s` is its matrix products alone, on `board`."""

    bytes_up: int
    bytes_down: int
    compute_s: float
    board: str


def privacy(study: StudyFacts) -> tuple[str, list[Panel]]:
    """The report's sentence and panels on the guarantee and the budget."""
    settings, rounds = study.settings, study.rounds
    guarantee = study.state.model.guarantee if study.state else state_guarantee(settings)
    panels = []
    if guarantee.epsilon is None:
        sentence = guarantee.statement
    else:
        whom = "each household" if guarantee.unit == "household" else "each gateway, with all of its data,"
        has_own_keys = not study.custodian or study.custodian["independent"]
        trusts_server = guarantee.noise == "central" or not has_own_keys
        against = "anyone but the server" if trusts_server else "anyone, the server included,"
        sentence = (
            f"The study protects {whom} with (ε = {guarantee.epsilon:g}, δ = "
            f"{guarantee.delta:g})-differential privacy. "
            f"That limits what {against} can learn from all that the study releases. "
            + "It assumes that the server follows the protocol. " * (guarantee.noise == "distributed")
            + f"The study has spent ε = {describe_privacy(guarantee, settings, rounds)['epsilon_spent']:.2f}."
        ) + _on_the_custodian(study)
    if rounds and settings.is_capped:
        shares = [
            {each.channel: 100 * each.mu_squared / study_cap(settings.privacy) for each in _paid(row)}
            for row in rounds
        ]
        parts = {name: [each.get(name, 0.0) for each in shares] for row in shares for name in row}
        caption = (
            "Each bar is what a round cost a gateway that was in it. An aborted "
            "round costs only what it had asked for."
        )
        panels.append(
            Panel(
                "Budget by round and channel",
                ("exact",),
                stacked(parts or {"": [0]}, "round", "% of the budget"),
                caption,
            )
        )
    if healths := [row.health for row in rounds if row.health]:
        kind: Kind = "exact" if settings.privacy.noise == "none" else "noised"
        bounds = Curve("", range(1, len(healths) + 1), [each.clip_bound for each in healths])
        caption = (
            f"On average {np.mean([each.clipped_share for each in healths]):.0%} of the updates were "
            "clipped to it."
        )
        panels.append(
            Panel(
                "Clip bound",
                (kind,),
                lines([bounds], "training round", "bound on an update's length"),
                caption,
            )
        )
    return sentence, panels


def _on_the_custodian(study: StudyFacts) -> str:
    if not study.settings.has_custodian:
        return ""
    if not (custodian := study.custodian):
        return (
            " The guarantee needs an independent custodian, and then holds "
            "if either it or the server is honest."
        )
    named = f" Its custodian is {custodian['name']}, with the fingerprint {custodian['fingerprint']}"
    if custodian["independent"]:
        return f"{named}. The guarantee holds if either the server or the custodian is honest."
    return f"{named}, and is not independent."


def _paid(row: RoundRow) -> list[Release]:
    """What the round cost anyone. Where nobody is invited by name, a device pays as soon as it uploads."""
    return [each for _, releases in row.charges for each in releases] if row.invited else row.releases


def _took_part(shares: Json) -> str:
    return (
        f"{shares['took_part']:,} of {shares['enrolled']:,} enrolled "
        f"gateways took part ({shares['share']:.0%}), "
        f"and {shares['share_in_a_round']:.0%} in an average round"
    )


def attendance(study: StudyFacts) -> list[Panel]:
    """The report's panels on who took part."""
    if not study.rounds:
        return []
    parts = {name: list[float]() for name in ("took part", *_ABSENCES.values())}
    by_device: dict[str, Counter[str]] = {}
    for row in study.rounds:
        seen = study.attendance.get(row.number)
        fates = dict.fromkeys(row.cohort if seen else (), "took part")
        fates |= {name: fate for key, fate in _ABSENCES.items() for name in getattr(seen, key, ())}
        counts = Counter(fates.values())
        for fate, values in parts.items():
            values.append(counts[fate])
        for name, fate in fates.items():
            by_device.setdefault(name, Counter())[fate] += 1
    parts = {fate: values for fate, values in parts.items() if any(values) or fate == "took part"}
    order = sorted(
        by_device, key=lambda name: (by_device[name]["took part"] - by_device[name].total(), name_order(name))
    )
    rows = [[name, *(str(by_device[name][fate]) for fate in parts)] for name in order]
    caption = f"{_took_part(study.participation)}." if study.participation else ""
    panels = [
        Panel("Who took part", ("exact",), stacked(parts, "round", "gateways"), caption),
        Panel(
            "Rounds of each gateway",
            ("exact",),
            table(["gateway", *parts], rows),
            "Those that missed most come first.",
        ),
    ]
    failures = [[str(at), row.failure] for at, row in enumerate(study.rounds, 1) if row.failure]
    return panels + [Panel("Aborted rounds", ("exact",), table(["round", "why"], failures))] * bool(failures)


def costs(study: StudyFacts, modelled: Modelled | None) -> tuple[str, list[Panel]]:
    """The report's sentence and panels on traffic and time."""
    if not (closed := [(at, row) for at, row in enumerate(study.rounds, 1) if row.closed is not None]):
        return "No round has ended, so it has cost nothing yet.", []
    numbers, rows = [at for at, _ in closed], [row for _, row in closed]
    devices = study.devices or max(map(_sharers, rows))
    total = sum(row.bytes_up + row.bytes_down for row in study.traffic) / devices
    seconds = [(row.closed or 0) - row.opened for row in rows]
    simulated = (study.summary or {}).get("transport") == "memory"
    sentence = (
        f"{'It cost' if study.summary else 'So far it has cost'} each of {devices:,} gateways about "
        f"{_size(total)} of traffic over {len(rows):,} rounds, in "
        f"{_duration((study.summary or {}).get('seconds', sum(seconds)))}."
    )
    traffic = [
        Curve(way, numbers, [getattr(row, f"bytes_{way}") / _sharers(row) / 1000 for row in rows])
        for way in ("up", "down")
    ]
    times, ends = [Curve("whole round", numbers, seconds)], [numbers[0], numbers[-1]]
    kinds: tuple[Kind, ...] = ("modelled", "exact") if modelled else ("exact",)
    if modelled:
        traffic += [
            Curve(f"{way}, modelled", ends, [getattr(modelled, f"bytes_{way}") / 1000] * 2, True)
            for way in ("up", "down")
        ]
        times.append(
            Curve(
                f"a gateway's matrix products on a {modelled.board}, modelled",
                ends,
                [modelled.compute_s] * 2,
                True,
            )
        )
    clock = "The memory link's clock is virtual, so only waiting shows. " * simulated
    return sentence, [
        Panel(
            "Traffic",
            kinds,
            lines(traffic, "round", "kB for each gateway"),
            "Whole MQTT packets are counted. The modelled lines are for a training round.",
        ),
        Panel(
            "Time",
            kinds,
            lines(times, "round", "seconds"),
            f"{clock}The command wattveil profile models all of a gateway's work.",
        ),
    ]


def _sharers(row: RoundRow) -> int:
    """The devices that a round's bytes are divided among. A custodian's round may have listed none."""
    return len(row.cohort) or row.enrolled or 1


def _size(count: float) -> str:
    return f"{count / 1e3:.0f} kB" if count < 1e6 else f"{count / 1e6:,.1f} MB"


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} seconds"
        if seconds < 120
        else f"{seconds / 60:.0f} minutes"
        if seconds < 7200
        else f"{seconds / 3600:.1f} hours"
    )
