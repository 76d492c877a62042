"""Panels from sites' own folders. They are exact, and private to each site."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wattveil_edge.readings.buildings.series import DAY_STEPS
from wattveil_protocol.html.charts import Curve, lines
from wattveil_protocol.html.page import Panel, table

_MODELS = {"site": "own", "without_joining": "alone", "head": "head", "shared": "shared"}
_PRIVATE = "From the site's own readings, and outside the guarantee."


def skill_of(account: Mapping[str, Any], model: str) -> float | None:
    """None where it had no test windows, or its power never changed in them."""
    skill: float | None = (account.get("test") or {}).get(model, {}).get("skill")
    return skill


def skill_panel(accounts: Mapping[str, Mapping[str, Any]]) -> Panel:
    def skill(account: Mapping[str, Any], model: str) -> str:
        return "–" if (value := skill_of(account, model)) is None else f"{value:.2f}"

    rows = [[name, *(skill(each, model) for model in _MODELS)] for name, each in accounts.items()]
    caption = (
        "Error over that of repeating the last reading: lower is better. Of the site's own "
        "model, the same without "
        f"joining, the shared model with its head, and the shared model. {_PRIVATE}"
    )
    return Panel("Skill for each site", ("exact",), table(["site", *_MODELS.values()], rows), caption)


def week_panels(title: str, account: Mapping[str, Any]) -> list[Panel]:
    if not (week := account.get("last_week")):
        return []
    days = np.array(week["steps"]) / DAY_STEPS
    series = [
        Curve(name, days, np.array(week[key], float) / 1000)
        for name, key in (("measured", "actual_w"), ("forecast", "forecast_w"))
    ]
    return [
        Panel(
            title,
            ("exact",),
            lines(series, "day", "HVAC power, kW"),
            f"Its last week, never trained on. {_PRIVATE}",
        )
    ]
