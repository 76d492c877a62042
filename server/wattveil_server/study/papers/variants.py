"""What each paper's preset changes on the server."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wattveil_protocol.settings.study import Settings
from wattveil_server.study.papers import portfolio_rounds, theft_rounds
from wattveil_server.study.papers.estimates import RoundsRun, paper_figures
from wattveil_server.study.rounds.base import ServerRound


@dataclass(frozen=True)
class Variant:
    """The `rounds` that take the place of the usual ones of their kinds, and what they send `in_clear`.

    A variant whose noise follows from no budget has its own `noise_multiplier` and `estimate` of ε.
    """

    rounds: tuple[type[ServerRound], ...] = ()
    in_clear: str = ""
    estimate: Callable[[Settings, RoundsRun], dict[str, Any] | None] | None = None
    noise_multiplier: float | None = None
    name: str = ""


def variant_of(settings: Settings) -> Variant:
    """The variant that these settings choose. For a usual study it changes nothing."""
    if settings.paper_a.on:
        return Variant(
            theft_rounds.ROUNDS,
            "column sums, class counts, sizes and norms",
            paper_figures,
            settings.paper_a.noise_multiplier,
            "paper-a",
        )
    if settings.cold_start.in_clear:
        return Variant(portfolio_rounds.ROUNDS, "descriptors and cold-start status", name="paper-b")
    return Variant()
