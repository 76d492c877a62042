"""The rounds that each paper's preset puts in the place of the usual ones."""

from wattveil_edge.engine.rounds.base import DeviceRound
from wattveil_edge.papers import portfolio_rounds, theft_rounds
from wattveil_protocol.round_kinds import RoundKind
from wattveil_protocol.settings.study import Settings


def variant_rounds(settings: Settings) -> dict[RoundKind, type[DeviceRound]]:
    """The variants that these settings choose. A usual study has none."""
    if settings.paper_a.on:
        return {
            "statistics": theft_rounds.PaperStatisticsRound,
            "training": theft_rounds.PaperTrainingRound,
            "evaluation": theft_rounds.PaperEvaluationRound,
        }
    if settings.cold_start.in_clear:
        return {
            "training": portfolio_rounds.PaperTrainingRound,
            "evaluation": portfolio_rounds.PaperEvaluationRound,
            "rehearsal": portfolio_rounds.PaperRehearsalRound,
            "descriptors": portfolio_rounds.PaperDescriptorsRound,
            "neighbours": portfolio_rounds.PaperNeighboursRound,
        }
    return {}
