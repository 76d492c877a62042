"""The report's parts, put in order."""

from collections.abc import Sequence

from wattveil_edge.gateway.data_protection import officer_panels
from wattveil_edge.html.page import page
from wattveil_server.record.privacy import Json
from wattveil_server.study.budget import planned_rounds
from wattveil_server.study.initial_model import had_warm_start
from wattveil_server.views import progress
from wattveil_server.views.quality import quality
from wattveil_server.views.study import StudyFacts


def study_report(study: StudyFacts, modelled: progress.Modelled | None, gateways: Sequence[Json] = ()) -> str:
    """The HTML report on a study. A real one has its fleet's `gateways`, as `status` gives them."""
    (good, model), (safe, budget), (dear, costs) = (
        quality(study),
        progress.privacy(study),
        progress.costs(study, modelled),
    )
    summary, done = study.summary or {}, sum(row.completed for row in study.rounds)
    guarantee = study.state.model.guarantee if study.state else None
    notices = {
        f"It is unfinished: {done} of about {planned_rounds(study.settings)} rounds are done.": not summary,
        "The data is synthetic, so these figures say nothing of real meters.": summary.get("synthetic_data"),
        "This page shows sites' own readings and errors, which no guarantee covers.": study.sites,
        "It began from a warm start, whose data is outside the guarantee.": guarantee
        and guarantee.epsilon
        and had_warm_start(guarantee),
    }
    shown = [text for text, applies in notices.items() if applies] + list(
        summary.get("warnings", study.warnings)
    )[:5]
    panels = [*model, *budget, *progress.attendance(study), *costs]
    for_officer = officer_panels([("This study", safe), ("All studies", _total(gateways))])
    return page(
        f"Wattveil: {study.name} ({study.settings.task})", shown, [good, safe, dear], panels, for_officer
    )


def _total(gateways: Sequence[Json]) -> str:
    """Each gateway's own ledger has the last word on its total."""
    if not gateways:
        return (
            "This study was simulated, so it has no fleet. Other studies on the same data would add to its ε."
        )
    budgets = [each["budget"] for each in gateways if each["budget"]]
    silent = f" {len(gateways) - len(budgets):,} have not reported: see their own reports." * (
        len(budgets) < len(gateways)
    )
    if not budgets:
        return f"No gateway has reported its total.{silent}"
    if any(each["epsilon_spent"] is None for each in budgets):
        return f"Some gateway has taken part in a study that gives no guarantee.{silent}"
    most = max(budgets, key=lambda each: each["epsilon_spent"])
    return (
        f"Of {len(gateways):,} gateways, the one that has spent most has "
        f"spent {most['spent_in_words']}.{silent}"
    )
