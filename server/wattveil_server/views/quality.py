"""How good the model is: one sentence, and the panels behind it."""

import statistics

from wattveil_edge.html.charts import Curve, lines
from wattveil_edge.html.page import Html, Kind, Panel, table
from wattveil_edge.learning.privacy_units import LOSS_LIMIT
from wattveil_edge.tasks.report import Evaluation, metric_text, report_for
from wattveil_server.views.study import StudyFacts

_MAX_DRAWN_NOISE = 0.3
_METRIC_NAMES = {
    "precision_top_1_percent": "thieves in the top 1%",
    "precision_top_5_percent": "thieves in the top 5%",
}


def quality(study: StudyFacts) -> tuple[str, list[Panel]]:
    """The report's sentence and panels on how good the model is."""
    report = report_for(study.settings.task)
    state, losses = study.state, [row.health.loss for row in study.rounds if row.health]
    kind: Kind = "exact" if study.settings.privacy.noise == "none" else "noised"
    curve = lines(
        [Curve("", range(1, len(losses) + 1), losses)], "training round", "mean loss", from_zero=False
    )
    caption = "The loss is measured on the gateways' training rows, and each is cut off at 2."
    if (noise := _loss_noise(study)) > _MAX_DRAWN_NOISE:
        curve = Html("")
        caption = f"No curve is drawn, because the noise on each point, about ±{noise:.2g}, would hide it."
    elif noise:
        caption += f" The noise on each point is about ±{noise:.2g}."
    panels = [Panel("Learning curve", (kind,), curve, caption)] * bool(losses)
    if state is None or state.metrics is None:
        ended = "Its evaluation was lost" if study.summary else "It has not been evaluated yet"
        if state and state.too_little_held_out:
            ended = "Too little was held out to measure through the noise"
        if state and state.futility:
            ended = "The study stopped before it trained"
        return (
            f"{ended}, so nothing that was released says how good the shared model is.",
            panels + report.sites(study.sites),
        )
    metrics = state.metrics
    compared = [metrics, *filter(None, [state.present_metrics])]
    rows = [
        [
            _METRIC_NAMES.get(name, name).replace("_", " ").replace("auc", "AUC").replace("f1", "F1"),
            *(metric_text(each, name) for each in compared),
        ]
        for name in metrics.values
    ]
    caption = "These are measured on rows that no gateway trained on."
    if metrics.intervals:
        caption += " In brackets is a 90% interval, which allows for the noise and for the sample of rows."
    elif metrics.errors:
        caption += " After ± is the deviation that the noise causes."
    header = ["metric", "value", "the present model's"][: 1 + len(compared)]
    panels.append(Panel("Held-out metrics", (metrics.kind,), table(header, rows), caption))
    evaluation = Evaluation(state.model, study.settings, state.mean_evaluation(), metrics)
    sentence, own = report.shared_model(evaluation, study.sites)
    plain = f"On held-out rows the model's {' is '.join(rows[0][:2])} ({metrics.kind})."
    return sentence or plain, [*own, *report.sites(study.sites), *panels]


def _loss_noise(study: StudyFacts) -> float:
    noises = [
        LOSS_LIMIT * each.deviation / row.health.units
        for row in study.rounds
        for each in row.releases
        if row.health and each.channel == "health"
    ]
    return statistics.fmean(noises or [0.0])
