"""The report's parts, put in order."""

from wattveil_protocol.html.page import page
from wattveil_server.engine.budget import planned_rounds
from wattveil_server.engine.initial_model import had_warm_start
from wattveil_server.report import progress
from wattveil_server.report.quality import quality
from wattveil_server.report.study import StudyFacts


def study_report(study: StudyFacts, modelled: progress.Modelled | None) -> str:
    """The HTML report on a study."""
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
    return page(f"Wattveil: {study.name} ({study.settings.task})", shown, [good, safe, dear], panels)
