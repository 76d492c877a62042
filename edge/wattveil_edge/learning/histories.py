"""What a task adds if its rows are in time order, and each site wants a model of its own."""

from dataclasses import dataclass
from typing import Any, Protocol

from wattveil_edge.learning.examples import Examples, Split
from wattveil_edge.learning.queries import BoundedValues
from wattveil_protocol.arrays import Floats
from wattveil_protocol.model import DenseModel
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.study import Settings


@dataclass(frozen=True, eq=False)
class SiteModel:
    """A model that must stay at its site, and the account of its choice as `site.json` holds it."""

    model: DenseModel
    account: dict[str, Any]
    # The shared model with this site's residual head, whichever was chosen.
    with_head: DenseModel | None = None


class Histories(Protocol):
    """A task's use of one site's history, which stays at that site."""

    def days(self, examples: Examples, settings: Settings) -> int:
        """The length of the history that gave these rows."""

    def errors(self, model: DenseModel, examples: Examples, settings: Settings) -> dict[str, float]:
        """A model's exact errors on these rows. They include `mae_w` and `skill`."""

    def site_model(
        self, shared: DenseModel, head: Floats, split: Split, settings: Settings, stream: Stream
    ) -> SiteModel:
        """The site's own model. `head` is what the site has learnt to add to the shared last layer."""


class Newcomers(Protocol):
    """What a task adds if a site with a short history enters a study in stages."""

    def descriptors(self, examples: Examples, settings: Settings) -> BoundedValues:
        """The values by which a site's neighbours are found. NaN stands for a signal declared absent."""

    def split_around(self, examples: Examples, validation: tuple[int, int]) -> Split:
        """A newcomer's split: these times, ends included, are for validation, and none is held out."""
