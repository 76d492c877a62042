"""How good the model is: one sentence, and the panels behind it."""

import statistics

import numpy as np

from wattveil_edge.learning.privacy_units import LOSS_LIMIT
from wattveil_edge.tasks.hvac.report import skill_panel, week_panels
from wattveil_edge.tasks.registry import TASKS
from wattveil_edge.tasks.theft.metrics import Counts
from wattveil_edge.tasks.theft.task import Theft
from wattveil_protocol.html.charts import Curve, lines
from wattveil_protocol.html.page import Kind, Panel, table
from wattveil_server.report.study import StudyFacts

_TOP_OF_THOUSAND = (10, 20, 50, 100, 200, 500)


def quality(study: StudyFacts) -> tuple[str, list[Panel]]:
    state, losses = study.state, [row.health.loss for row in study.rounds if row.health]
    kind: Kind = "exact" if study.settings.privacy.noise == "none" else "noised"
    curve = lines(
        [Curve("", range(1, len(losses) + 1), losses)], "training round", "mean loss", from_zero=False
    )
    caption = "On the devices' training rows, each loss cut off at 2."
    if noise := _loss_noise(study):
        caption += (
            f" The noise on each point is about ±{noise:.2g}" + ", so it shows nothing" * (noise > 0.3) + "."
        )
    panels = [Panel("Learning curve", (kind,), curve, caption)] * bool(losses)
    if state is None or state.metrics is None:
        ended = "Its evaluation was lost" if study.summary else "It has not been evaluated yet"
        if state and state.too_little_held_out:
            ended = "Too little was held out to measure"
        return f"{ended}, so nothing says how good the model is.", panels + _sites(study)
    metrics, task = state.metrics, TASKS.get(state.model.task_key)
    rows = [
        [
            name.replace("_", " ").replace("auc", "AUC").replace("f1", "F1"),
            f"{value:.3f}" + (f" ± {metrics.errors[name]:.3f}" if name in metrics.errors else ""),
        ]
        for name, value in metrics.values.items()
    ]
    caption = (
        "On rows that no device trained on."
        + " After ± is the deviation that the noise causes." * bool(metrics.errors)
    )
    panels.append(Panel("Held-out metrics", (metrics.kind,), table(["metric", "value"], rows), caption))
    if isinstance(task, Theft) and (
        counts := task.score_counts(state.model, state.mean_evaluation(), study.settings)
    ):
        sentence, ranking = _ranking(counts, metrics.kind, rows[0][1])
        return sentence, [*ranking, *panels]
    if (skill := metrics.values.get("mean_skill")) is None:
        return f"On held-out rows the model's {' is '.join(rows[0])} ({metrics.kind}).", panels
    sentence = (
        f"The shared model's error is {skill:.2f} times that of repeating the last reading ({metrics.kind})"
    )
    sentence += ", so it is no better than that" * (skill >= 1)
    if skills := _skills(study, "site"):
        sentence += (
            f"; with its own model the median site's is {statistics.median(skills.values()):.2f} times"
        )
    if alone := _skills(study, "without_joining"):
        sentence += f", against {statistics.median(alone.values()):.2f} without joining (exact)"
    return sentence + ".", [*_sites(study), *panels]


def _loss_noise(study: StudyFacts) -> float:
    noises = [
        LOSS_LIMIT * each.deviation / row.health.units
        for row in study.rounds
        for each in row.releases
        if row.health and each.channel == "health"
    ]
    return statistics.fmean(noises or [0.0])


def _ranking(counts: Counts, kind: Kind, auc: str) -> tuple[str, list[Panel]]:
    """Within a bin of scores the order is unknown, so its households count as evenly mixed."""
    honest, thieves = (np.append(0, np.cumsum(each[::-1])) for each in (counts.honest, counts.thieves))
    ranked, share = honest + thieves, thieves[-1] / (honest[-1] + thieves[-1])
    tops = np.linspace(0.01, 1, 100) * ranked[-1]
    caught = np.interp(tops, ranked, thieves)
    found = {
        top: 1000 * float(np.interp(top / 1000 * ranked[-1], ranked, thieves)) / ranked[-1]
        for top in _TOP_OF_THOUSAND
    }
    rows = [
        [f"{top}", f"{each:.0f}", f"{top * share:.0f}", f"{1 - each / top:.0%}"]
        for top, each in found.items()
    ]
    roc = [
        Curve("model", honest / honest[-1], thieves / thieves[-1]),
        Curve("chance", [0, 1], [0, 1], dashed=True),
    ]
    recall = [
        Curve("model", caught / thieves[-1], caught / tops),
        Curve("chance", [0, 1], [share] * 2, dashed=True),
    ]
    sentence = (
        f"Inspect the 50 highest-scored of every 1,000 households and expect about {found[50]:.0f} thefts, "
        f"against {50 * share:.0f} for 50 picked at random (AUC {auc}, where chance is 0.50; {kind})."
    )
    return sentence, [
        Panel(
            "What inspections would find",
            (kind,),
            table(["inspect the top", "thefts", "at random", "false alarms"], rows),
            "For every 1,000 households like the held-out ones. A flag is grounds for an "
            "inspection, not proof.",
        ),
        Panel("ROC", (kind,), lines(roc, "share of honest households flagged", "share of thieves caught")),
        Panel(
            "Precision and recall",
            (kind,),
            lines(recall, "share of thieves caught", "share of flags that are thefts"),
        ),
    ]


def _skills(study: StudyFacts, model: str) -> dict[str, float]:
    found = {name: (each.get("test") or {}).get(model, {}).get("skill") for name, each in study.sites.items()}
    return {name: skill for name, skill in found.items() if skill is not None}


def _sites(study: StudyFacts) -> list[Panel]:
    skills = _skills(study, "site")
    order, panels = sorted(skills, key=skills.__getitem__), [skill_panel(study.sites)] * bool(study.sites)
    for rank, name in (("median", order[len(order) // 2]), ("worst", order[-1])) if order else ():
        panels += week_panels(f"A week at the {rank} site, {name}", study.sites[name])
    return panels
