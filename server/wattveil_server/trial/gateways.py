"""What the gateways last told a server: storing it, and what it means for `status` and for a new study."""

import time
from collections.abc import Mapping
from dataclasses import replace

from wattveil_edge.engine.budget import left_for, such_studies
from wattveil_edge.gateway.status import describe_budget
from wattveil_edge.tasks.registry import TASKS
from wattveil_protocol.clock import timestamp
from wattveil_protocol.fleet_messages import FAULTS
from wattveil_protocol.mechanism import study_cap
from wattveil_protocol.settings.study import Settings
from wattveil_server.record.privacy import Json
from wattveil_server.study.fleet import Fleet
from wattveil_server.trial.register import Register, Sighting

# Storing takes at most this share of a server's time, however large the fleet.
_MIN_GAP_S, _MAX_TIME_SHARE = 0.5, 0.05


class SightingLog:
    """The writer of a fleet's sightings, for a server that has just begun to listen."""

    def __init__(self, register: Register, fleet: Fleet) -> None:
        self._register, self._fleet, self._due_at = register, fleet, 0.0
        self.known = register.sightings()
        self._changed = {name: replace(each, due_at=0.0) for name, each in self.known.items() if each.due_at}

    def update(self) -> None:
        for name in self._fleet.news & self._fleet.members.keys():
            member, before = self._fleet.members[name], self._changed.get(name) or self.known.get(name)
            report, key = member.report, member.public.hex()[:16]
            if not (before and before.key == key):
                before = Sighting(key, 0.0, 0.0, "", None, False, "", {}, None)
            if member.heard_at:
                before = replace(before, seen_at=member.heard_at, version=member.version)
            if report:
                budgets = {report.task: report.budget} if report.budget and report.task in TASKS else {}
                before = replace(
                    before,
                    serial=member.serial if report.has_model else None,
                    has_reported=True,
                    fault=report.fault if report.fault in FAULTS else "",
                    budgets=before.budgets | budgets,
                )
            declaration = member.declaration or before.declaration
            self._changed[name] = replace(before, due_at=member.due_at, declaration=declaration)
        self._fleet.news.clear()

    def store(self, *, at_once: bool = False) -> None:
        if (started := time.monotonic()) < self._due_at and not at_once:
            return
        self.update()
        if self._changed:
            self._register.note_sightings(self._changed)
            self.known, self._changed = self.known | self._changed, {}
        self._due_at = started + max((time.monotonic() - started) / _MAX_TIME_SHARE, _MIN_GAP_S)


def describe_gateways(register: Register, settings: Settings, *, is_listening: bool) -> list[Json]:
    """Each enrolled gateway's state. `online` is None while no server listens."""
    sightings, names, now = register.sightings(), register.model_names(), time.time()
    blank = Sighting("", 0.0, 0.0, "", None, False, "", {}, None)
    described = []
    for name in register.enrolled():
        each = sightings.get(name, blank)
        budget = each.budgets.get(settings.task)
        no_model = "none" if each.has_reported else None
        described.append(
            {
                "name": name,
                "online": now < each.due_at if is_listening else None,
                "last_seen": timestamp(each.seen_at) if each.seen_at else None,
                "version": each.version or None,
                "model": no_model if each.serial is None else names.get(each.serial, "an earlier study"),
                "model_serial": each.serial,
                "budget": budget and describe_budget(budget),
                "studies_left": _studies_left(each, settings),
                "fault": each.fault or None,
            }
        )
    return described


def affordability(sightings: Mapping[str, Sighting], enrolled: int, settings: Settings) -> Json | None:
    """How many gateways can pay for a whole study with these settings, by what they last told a server."""
    if not settings.is_capped:
        return None
    known = [left for each in sightings.values() if (left := _studies_left(each, settings)) is not None]
    able, epsilon = sum(left >= 1 for left in known), settings.privacy.epsilon
    text = f"{able:,} of {enrolled:,} gateways can afford this study, at ε = {epsilon:g}"
    if not known:
        text = f"it is not known which gateways can afford this study, at ε = {epsilon:g}"
    else:
        text += f". The one with the least budget has room for {such_studies(min(known))}"
    if unknown := enrolled - len(known):
        text += f". No budget has come from {unknown:,} of them: a gateway sends one when it meets the server"
    figures = {"devices": able, "unknown": unknown, "least_studies_left": min(known, default=None)}
    return {"epsilon": epsilon, **figures, "text": text}


def _studies_left(sighting: Sighting, settings: Settings) -> float | None:
    if not (settings.is_capped and (budget := sighting.budgets.get(settings.task))):
        return None
    return round(min(left_for(budget, settings, sighting.declaration) / study_cap(settings.privacy), 1e6), 6)
