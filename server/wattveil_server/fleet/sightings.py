"""Storing what the gateways last told a server."""

import time
from dataclasses import replace

from wattveil_edge.tasks.table import TASKS
from wattveil_protocol.fleet_messages import FAULTS
from wattveil_server.fleet.members import Fleet
from wattveil_server.fleet.register import Register, Sighting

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
                    serial=member.model_serial,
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
