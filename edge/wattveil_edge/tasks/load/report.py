"""The load task's part of the reports. What comes from a site's own folder is exact, and private to it."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

from wattveil_edge.tasks.report import Accounts, Evaluation, TaskReport
from wattveil_protocol.html.charts import Curve, lines
from wattveil_protocol.html.page import Panel, table

_BASELINE = "the same hour last week"
_PRIVATE = "From the site's own readings, and outside the guarantee."
_CURVES = {
    "actual_kwh": "measured",
    "forecast_kwh": "forecast",
    "low_kwh": "band, 10%",
    "high_kwh": "band, 90%",
}


class _Report(TaskReport):
    def shared_model(self, evaluation: Evaluation, accounts: Accounts) -> tuple[str | None, list[Panel]]:
        skill, kind = evaluation.metrics.values["mean_skill"], evaluation.metrics.kind
        sentence = f"A day ahead, the shared model's error is {skill:.2f} times that of {_BASELINE} ({kind})"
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
        if (skill := _figure(account, "site", "skill")) is None:
            return None, panels
        return f"This site's own forecast has {skill:.2f} times the error of {_BASELINE}.", panels


REPORT = _Report()


def _skills(accounts: Accounts, model: str) -> dict[str, float]:
    found = {name: _figure(each, model, "skill") for name, each in accounts.items()}
    return {name: skill for name, skill in found.items() if skill is not None}


def _figure(account: Mapping[str, Any], model: str, name: str) -> float | None:
    """None where the site had no test hours, or every week was the same."""
    value: float | None = (account.get("test") or {}).get(model, {}).get(name)
    return None if value is None or math.isnan(value) else value


def _shown(value: float | None, form: str) -> str:
    return "–" if value is None or math.isnan(value) else format(value, form)


def _skill_panel(accounts: Accounts) -> Panel:
    rows = [
        [
            name,
            *(
                _shown(_figure(each, model, "skill"), ".2f")
                for model in ("site", "without_joining", "shared")
            ),
            _shown(each.get("test_gain"), "+z.0%"),
            _shown(_figure(each, "site", "band_share"), ".0%"),
        ]
        for name, each in accounts.items()
    ]
    caption = (
        f"Skill is the error a day ahead over that of {_BASELINE}: lower is better. It is given for the "
        "site's own model, one trained alone, and the shared one. The gain is the share of its error that "
        f"joining took away. The band should hold 80% of the hours. {_PRIVATE}"
    )
    header = ["site", "own", "alone", "shared", "gain", "in band"]
    return Panel("Skill and gain for each site", ("exact",), table(header, rows), caption)


def _week_panels(title: str, account: Mapping[str, Any]) -> list[Panel]:
    if not (week := account.get("last_week")):
        return []
    days = np.array(week["hours"]) / 24
    curves = [Curve(name, days, week[key], dashed=name.startswith("band")) for key, name in _CURVES.items()]
    caption = f"Its last held-out days, each forecast at midnight, with the 80% band. {_PRIVATE}"
    return [Panel(title, ("exact",), lines(curves, "day", "kWh an hour"), caption)]
