"""The table of the kinds of round."""

from wattveil_protocol.settings.study import Settings
from wattveil_server.study.papers.variants import variant_of
from wattveil_server.study.rounds.base import ServerRound
from wattveil_server.study.rounds.cold_start import DescriptorsRound, NeighboursRound
from wattveil_server.study.rounds.queries import EvaluationRound, StatisticsRound
from wattveil_server.study.rounds.training import TrainingRound

# In the order in which they are tried. The first that is due and can be paid for is run, so training that
# has run out of budget gives way to the evaluation.
_ROUNDS: tuple[type[ServerRound], ...] = (
    StatisticsRound,
    DescriptorsRound,
    NeighboursRound,
    TrainingRound,
    EvaluationRound,
)


def kinds_of_round(settings: Settings) -> list[type[ServerRound]]:
    """The kinds of round that a study with these settings has."""
    replacements = {each.kind: each for each in variant_of(settings).rounds}
    return [replacements.get(each.kind, each) for each in _ROUNDS]
