"""The hvac task's part of the reports. What comes from a site's own folder is exact, and private to it."""

import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

from wattveil_edge.readings.buildings.series import DAY_STEPS
from wattveil_edge.tasks.report import Accounts, Evaluation, TaskReport
from wattveil_protocol.html.charts import Curve, lines
from wattveil_protocol.html.page import Panel, table

_MODELS = {"site": "own", "without_joining": "alone", "head": "head", "shared": "shared"}
_PRIVATE = "From the site's own readings, and outside the guarantee."


class _Report(TaskReport):
    def shared_model(self, evaluation: Evaluation, accounts: Accounts) -> tuple[str | None, list[Panel]]:
        skill, kind = evaluation.metrics.values["mean_skill"], evaluation.metrics.kind
        sentence = (
            f"The shared model's error is {skill:.2f} times that of repeating the last reading ({kind})"
        )
        sentence += ", so it is no better than that" * (skill >= 1)
        if own := _skills(accounts, "site"):
            sentence += (
                f"; with its own model the median site's is {statistics.median(own.values()):.2f} times"
            )
        if alone := _skills(accounts, "without_joining"):
            sentence += f", against {statistics.median(alone.values()):.2f} without joining (exact)"
        return sentence + ".", []

    def sites(self, accounts: Accounts) -> list[Panel]:
        skills = _skills(accounts, "site")
        order, panels = sorted(skills, key=skills.__getitem__), [_skill_panel(accounts)] * bool(accounts)
        for rank, name in (("median", order[len(order) // 2]), ("worst", order[-1])) if order else ():
            panels += _week_panels(f"A week at the {rank} site, {name}", accounts[name])
        return panels

    def own_model(self, name: str, account: Mapping[str, Any]) -> tuple[str | None, list[Panel]]:
        panels = [_skill_panel({name: account}), *_week_panels("A week of forecasts", account)]
        if (skill := _skill(account, "site")) is None:
            return None, panels
        return (
            f"This site's own forecast has {skill:.2f} times the error of repeating the last reading.",
            panels,
        )


REPORT = _Report()


def _skills(accounts: Accounts, model: str) -> dict[str, float]:
    return {name: skill for name, each in accounts.items() if (skill := _skill(each, model)) is not None}


def _skill(account: Mapping[str, Any], model: str) -> float | None:
    """None where it had no test windows, or its power never changed in them."""
    skill: float | None = (account.get("test") or {}).get(model, {}).get("skill")
    return skill


def _skill_panel(accounts: Accounts) -> Panel:
    def skill(account: Mapping[str, Any], model: str) -> str:
        return "–" if (value := _skill(account, model)) is None else f"{value:.2f}"

    rows = [[name, *(skill(each, model) for model in _MODELS)] for name, each in accounts.items()]
    caption = (
        "Error over that of repeating the last reading: lower is better. Of the site's own "
        "model, the same without "
        f"joining, the shared model with its head, and the shared model. {_PRIVATE}"
    )
    return Panel("Skill for each site", ("exact",), table(["site", *_MODELS.values()], rows), caption)


def _week_panels(title: str, account: Mapping[str, Any]) -> list[Panel]:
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
