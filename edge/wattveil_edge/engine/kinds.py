"""The table of the kinds of round."""

from wattveil_edge.engine.rounds import cold_start, queries, training
from wattveil_edge.engine.rounds.base import DeviceRound
from wattveil_edge.papers.variants import variant_rounds
from wattveil_protocol.round_kinds import RoundKind
from wattveil_protocol.settings.study import Settings

_ROUNDS: dict[RoundKind, type[DeviceRound]] = {
    "statistics": queries.StatisticsRound,
    "training": training.TrainingRound,
    "evaluation": queries.EvaluationRound,
    "rehearsal": training.RehearsalRound,
    "descriptors": cold_start.DescriptorsRound,
    "neighbours": cold_start.NeighboursRound,
}


def kinds_of_round(settings: Settings) -> dict[RoundKind, type[DeviceRound]]:
    """The kinds of round that a study has. The owner's policy has allowed any that send values in clear."""
    return _ROUNDS | variant_rounds(settings)
