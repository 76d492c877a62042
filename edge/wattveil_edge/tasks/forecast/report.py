"""The report of a task that forecasts. What comes from a site's own folder is exact, and private to it."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from wattveil_edge.html.charts import Chart
from wattveil_edge.html.page import Panel, name_order, table
from wattveil_edge.learning.site_folder import SiteAccount, Week
from wattveil_edge.tasks.report import Accounts, Evaluation, TaskReport

_PRIVATE = "This comes from the site's own readings, and is outside the guarantee."
_MODELS = {"site": "own", "without_joining": "alone", "shared": "shared"}


@dataclass(frozen=True)
class ForecastReport(TaskReport):
    """Each site's skill against a `baseline`, its gain from joining, and a week of its forecasts.

    `draw_week` makes a chart of an account's `last_week`, and `week_caption` says what the chart shows.
    """

    baseline: str
    draw_week: Callable[[Week], Chart]
    week_caption: str
    has_band: bool = False
    baseline_error: str | None = None

    def shared_model(self, evaluation: Evaluation, accounts: Accounts) -> tuple[str | None, list[Panel]]:
        metrics = evaluation.metrics
        skill = metrics.text("mean_skill")
        sentence = f"The shared model's mean skill is {skill} ({metrics.kind}). {self._meaning}"
        if metrics.values["mean_skill"] >= 1:
            sentence += " The shared model is no better than that baseline."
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
        panels = [self._table(accounts)] if accounts else []
        if skills := _skills(accounts, "site"):
            order = sorted(skills, key=skills.__getitem__)
            for rank, name in (("median", order[len(order) // 2]), ("worst", order[-1])):
                panels += self._week(f"A week at the {rank} site, {name}", accounts[name])
        return panels

    def own_model(self, name: str, account: SiteAccount) -> tuple[str | None, list[Panel]]:
        panels = [self._table({name: account}), *self._week("A week of forecasts", account)]
        if (skill := account.figure("site", "skill")) is None:
            return None, panels
        return f"This site's own model has a skill of {skill:.2f}. {self._meaning}", panels

    def _table(self, accounts: Accounts) -> Panel:
        header, rows = ["site", *_MODELS.values(), "gain"], []
        if self.has_band:
            header.append("in band")
        for name in sorted(accounts, key=name_order):
            account = accounts[name]
            skills = [_shown(account.figure(model, "skill"), ".2f") for model in _MODELS]
            band = [_shown(account.figure("site", "band_share"), ".0%")] if self.has_band else []
            rows.append([name, *skills, _shown(account.test_gain, "+z.0%"), *band])
        on_band = "The band should hold 80% of the hours. " if self.has_band else ""
        caption = (
            f"{self._meaning} It is given for the site's own model, one that it trained alone, and the "
            f"shared model. The gain is the share of the site's error that joining took away. {on_band}"
            f"A dash means that there was nothing to test on, or that the baseline made no error. {_PRIVATE}"
        )
        return Panel("Skill for each site", ("exact",), table(header, rows), caption)

    def _week(self, title: str, account: SiteAccount) -> list[Panel]:
        if not (week := account.last_week):
            return []
        return [Panel(title, ("exact",), self.draw_week(week), f"{self.week_caption} {_PRIVATE}")]


def _skills(accounts: Accounts, model: str) -> dict[str, float]:
    found = {name: each.figure(model, "skill") for name, each in accounts.items()}
    return {name: skill for name, skill in found.items() if skill is not None}


def _shown(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)
