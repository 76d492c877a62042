"""The report of a task that forecasts. What comes from a site's own folder is exact, and private to it."""

import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from wattveil_edge.html.charts import Chart
from wattveil_edge.html.page import Panel, name_order, table
from wattveil_edge.tasks.report import Accounts, Evaluation, TaskReport

_PRIVATE = "This comes from the site's own readings, and is outside the guarantee."
_MODELS = {"site": "own", "without_joining": "alone", "shared": "shared"}


@dataclass(frozen=True)
class ForecastReport(TaskReport):
    """Each site's skill against a `baseline`, its gain from joining, and a week of its forecasts.

    `draw_week` makes a chart of an account's `last_week`, and `week_caption` says what the chart shows.
    """

    baseline: str
    draw_week: Callable[[Mapping[str, Any]], Chart]
    week_caption: str
    has_band: bool = False

    def shared_model(self, evaluation: Evaluation, accounts: Accounts) -> tuple[str | None, list[Panel]]:
        metrics = evaluation.metrics
        skill = metrics.text("mean_skill")
        sentence = f"The shared model's mean skill is {skill} ({metrics.kind}). {self._meaning}"
        sentence += " The shared model is no better than that baseline." * (metrics.values["mean_skill"] >= 1)
        if own := _skills(accounts, "site"):
            sentence += f" The sites' own models have a median skill of {statistics.median(own.values()):.2f}"
            if alone := _skills(accounts, "without_joining"):
                sentence += f", against {statistics.median(alone.values()):.2f} without joining"
            sentence += " (exact)."
        return sentence, []

    @property
    def _meaning(self) -> str:
        return f"Skill is a model's error divided by that of {self.baseline}, so lower is better."

    def sites(self, accounts: Accounts) -> list[Panel]:
        skills = _skills(accounts, "site")
        order, panels = sorted(skills, key=skills.__getitem__), [self._table(accounts)] * bool(accounts)
        for rank, name in (("median", order[len(order) // 2]), ("worst", order[-1])) if order else ():
            panels += self._week(f"A week at the {rank} site, {name}", accounts[name])
        return panels

    def own_model(self, name: str, account: Mapping[str, Any]) -> tuple[str | None, list[Panel]]:
        panels = [self._table({name: account}), *self._week("A week of forecasts", account)]
        if (skill := _figure(account, "site", "skill")) is None:
            return None, panels
        return f"This site's own model has a skill of {skill:.2f}. {self._meaning}", panels

    def _table(self, accounts: Accounts) -> Panel:
        rows = [
            [
                name,
                *(_shown(_figure(each, model, "skill"), ".2f") for model in _MODELS),
                _shown(each.get("test_gain"), "+z.0%"),
                *[_shown(_figure(each, "site", "band_share"), ".0%")] * self.has_band,
            ]
            for name, each in sorted(accounts.items(), key=lambda item: name_order(item[0]))
        ]
        caption = (
            f"{self._meaning} It is given for the site's own model, one that it trained alone, and the "
            "shared model. The gain is the share of the site's error that "
            f"joining took away. {'The band should hold 80% of the hours. ' * self.has_band}"
            f"A dash means that there was nothing to test on, or that the baseline made no error. " + _PRIVATE
        )
        header = ["site", *_MODELS.values(), "gain", *["in band"] * self.has_band]
        return Panel("Skill for each site", ("exact",), table(header, rows), caption)

    def _week(self, title: str, account: Mapping[str, Any]) -> list[Panel]:
        if not (week := account.get("last_week")):
            return []
        return [Panel(title, ("exact",), self.draw_week(week), f"{self.week_caption} {_PRIVATE}")]


def _skills(accounts: Accounts, model: str) -> dict[str, float]:
    found = {name: _figure(each, model, "skill") for name, each in accounts.items()}
    return {name: skill for name, skill in found.items() if skill is not None}


def _figure(account: Mapping[str, Any], model: str, name: str) -> float | None:
    """None where the site had nothing to test on, or the baseline made no error."""
    value: float | None = (account.get("test") or {}).get(model, {}).get(name)
    return None if value is None or math.isnan(value) else value


def _shown(value: float | None, form: str) -> str:
    return "–" if value is None or math.isnan(value) else format(value, form)
