"""The kinds of round, and the few facts about them that the rest of Wattveil may ask.

What a kind does is in one module of each engine's `rounds` folder.
"""

from dataclasses import dataclass
from typing import Final, Literal, TypeAlias

RoundKind: TypeAlias = Literal[
    "statistics", "training", "evaluation", "rehearsal", "descriptors", "neighbours"
]
# Handing out the finished model is recorded like a round, so that its number is never used again.
RecordedKind: TypeAlias = RoundKind | Literal["delivery"]
DELIVERY: Final = "delivery"


@dataclass(frozen=True)
class RoundTraits:
    """The facts about one kind of round."""

    # It releases something that depends on data, and so costs privacy.
    charged: bool = True
    # It is one of the rounds that every study has, which `rounds.interval_s` spaces out.
    scheduled: bool = False
    # It changes the model's weights.
    trains: bool = False
    # Each device's offer carries its descriptors, of which an absent signal's is NaN.
    sends_descriptors: bool = False


ROUND_TRAITS: dict[str, RoundTraits] = {
    "statistics": RoundTraits(scheduled=True),
    "training": RoundTraits(scheduled=True, trains=True),
    "evaluation": RoundTraits(scheduled=True),
    "rehearsal": RoundTraits(charged=False),
    "descriptors": RoundTraits(sends_descriptors=True),
    "neighbours": RoundTraits(),
    DELIVERY: RoundTraits(charged=False),
}
