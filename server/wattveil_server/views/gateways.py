"""What the gateways last told a server, as `status` shows it and as it bears on a new study."""

import time
from collections.abc import Mapping

from wattveil_edge.engine.budget import left_for, such_studies
from wattveil_edge.gateway.status import describe_budget
from wattveil_protocol.clock import timestamp
from wattveil_protocol.mechanism import study_cap
from wattveil_protocol.settings.study import Settings
from wattveil_server.fleet.register import Register, Sighting
from wattveil_server.record.privacy import Json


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
