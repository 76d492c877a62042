"""A site's own model: the shared one tuned on the site's rows, or one trained without it."""

import math
from dataclasses import replace

import numpy as np

from wattveil_edge.learning.local_training import LocalSchedule, Objective, fit, with_head
from wattveil_edge.learning.network import Network
from wattveil_edge.learning.random_weights import first_weights
from wattveil_edge.learning.site_folder import OWN_REPRESENTATION, as_private
from wattveil_edge.learning.task import BoundedValues, Examples, SiteModel, Split, joined
from wattveil_edge.readings.tables.zones import DAY_MINUTES
from wattveil_edge.tasks.load import rows
from wattveil_protocol.arrays import Floats
from wattveil_protocol.model import DenseModel
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.study import DESCRIPTORS, Candidate, Settings

_BATCH = 256
# Each candidate's first learning rate, and the most epochs.
_SCHEDULES: dict[Candidate, tuple[float, int]] = {
    "fine-tuned": (0.003, 12),
    "head": (0.003, 5),
    "alone": (0.004, 20),
}
# One site's hours are few for a hidden layer, which without dropout learns their accidents.
_DROPOUT = 0.55
# The site keeps the first of those that it may choose, unless another has a clear lead on validation:
# this share on a week of rows, and less on more.
_LEAD, _LEAD_ROWS = 0.25, 168
# With fewer rows than this, new hidden units learn mostly noise, so the last layer alone comes first.
_FEW_ROWS = 2000
# The ends of the band before any training, in units of the meter's usual error.
_FIRST_BAND = 1.2


def untrained_weights(widths: tuple[int, ...], seed: int) -> Floats:
    """Weights that forecast the baseline, with a band of the usual width."""
    weights = first_weights(widths, seed)
    weights[-2:] = -_FIRST_BAND, _FIRST_BAND
    return weights


class MeterHistories:
    """The `Histories` of the load task."""

    def days(self, examples: Examples, settings: Settings) -> int:
        """Those with rows, and the week that the first of them looks back over."""
        return np.unique(rows.times_of(examples) // DAY_MINUTES).size + 7 * bool(examples.ids)

    def descriptors(self, examples: Examples, settings: Settings) -> BoundedValues:
        """A meter has none: a newcomer needs no neighbours, as the shared model suits it as it is."""
        return BoundedValues(np.zeros(DESCRIPTORS), np.ones(DESCRIPTORS))

    def split_around(self, examples: Examples, validation: tuple[int, int]) -> Split:
        times = rows.times_of(examples)
        inside = (validation[0] <= times) & (times <= validation[1])
        return rows.split_by(examples, inside, np.zeros_like(inside))

    def errors(self, model: DenseModel, examples: Examples, settings: Settings) -> dict[str, float]:
        return rows.measure(model, examples)

    def site_model(
        self, shared: DenseModel, head: Floats, split: Split, settings: Settings, stream: Stream
    ) -> SiteModel:
        """Candidates are chosen on the validation rows, and reported on the held-out ones.

        The winner then trains again on every row, as the latest days say most about the next.
        """
        personal = replace(shared, weights=with_head(shared.weights, head))
        allowed = [each for each in _SCHEDULES if each in settings.site.candidates]
        if len(split.training.ids) < _FEW_ROWS:
            allowed.sort(key=lambda each: each != "head")
        candidates: list[Candidate] = allowed or ["persistence"]
        models = {each: _trained(each, personal, split.training, settings, stream) for each in candidates}
        errors = {each: rows.measure(model, split.validation)["mae_kwh"] for each, model in models.items()}
        margin = 1 + _LEAD * math.sqrt(_LEAD_ROWS / max(len(split.validation.ids), 1))
        choice = min(candidates, key=lambda each: errors[each] * (1 if each == candidates[0] else margin))
        compared = {"site": models[choice], "shared": shared}
        compared |= {"without_joining": models["alone"]} if "alone" in models else {}
        tested = {name: rows.measure(model, split.held_out) for name, model in compared.items()}
        # The skills share a baseline. They are NaN at a meter that is off, whose errors are only rounding.
        alone_skill = tested.get("without_joining", {}).get("skill")
        account = {
            "choice": choice,
            "validation_mae_kwh": errors,
            "test": tested if split.held_out.ids else None,
            "test_gain": 1 - tested["site"]["skill"] / alone_skill if alone_skill else math.nan,
            "hours": {name: len(part.ids) for name, part in vars(split).items()},
            "last_week": rows.last_week(models[choice], split.held_out),
        }
        everything = rows.weighted(joined([split.training, split.validation, split.held_out]))
        model = _trained(choice, personal, everything, settings, stream)
        unseen = joined([split.validation, split.held_out])
        model = _with_wider_band(model, rows.band_stretch(models[choice], unseen))
        own = {OWN_REPRESENTATION: 1.0} if choice != "head" else {}
        return SiteModel(as_private(replace(model, constants=shared.constants | own)), account)


def _trained(
    candidate: Candidate, shared: DenseModel, examples: Examples, settings: Settings, stream: Stream
) -> DenseModel:
    """`persistence` is the baseline itself."""
    if candidate == "persistence":
        return replace(shared, weights=untrained_weights(shared.widths, settings.seed))
    start = shared
    if candidate != "head":
        start = _widened(shared, settings.load.own_units, settings.seed)
    if candidate == "alone":
        start = replace(start, weights=untrained_weights(start.widths, settings.seed))
    network, (rate, epochs) = Network(start.widths, _DROPOUT * (candidate != "head")), _SCHEDULES[candidate]
    batches = -(-len(examples.ids) // _BATCH)
    schedule = LocalSchedule(min(epochs * batches, settings.site.steps), batches, _BATCH, rate, decays=True)
    frozen = network.groups["representation"] if candidate == "head" else slice(0)
    with np.errstate(all="ignore"):
        objective = Objective(start.weights, frozen=frozen)
        weights = fit(network, start, examples, rows.pinball_loss, objective, schedule, stream).weights
    return replace(start, weights=weights) if np.isfinite(weights).all() else start


def _with_wider_band(model: DenseModel, stretch: float) -> DenseModel:
    """The model, with each end of its band this many times as far from the forecast."""
    weights = model.weights.copy()
    head = weights[-model.head_size :].reshape(-1, rows.QUANTILES.size)
    head[:, 1:] = head[:, :1] + stretch * (head[:, 1:] - head[:, :1])
    return replace(model, weights=weights)


def _widened(model: DenseModel, units: int, seed: int) -> DenseModel:
    """The same function, with more units in each hidden layer. The new ones feed none of the old ones yet."""
    if units and len(model.widths) == 2:
        # A linear model becomes a hidden layer, since x = relu(x) - relu(-x).
        ((matrix, bias),) = Network(model.widths).layers(model.weights)
        same = np.eye(bias.size, dtype=np.float32)
        parts = (np.hstack([matrix, -matrix]), bias, -bias, same, -same, 0 * bias)
        weights = np.concatenate([part.ravel() for part in parts])
        model = replace(model, widths=(len(matrix), 2 * bias.size, bias.size), weights=weights)
    inputs, *hidden, outputs = model.widths
    widths = (inputs, *(each + units for each in hidden), outputs)
    weights = first_weights(widths, seed)
    layers = zip(Network(model.widths).layers(model.weights), Network(widths).layers(weights), strict=True)
    for (old_matrix, old_bias), (matrix, bias) in layers:
        matrix[:, : old_bias.size] = 0
        matrix[: len(old_matrix), : old_bias.size], bias[: old_bias.size] = old_matrix, old_bias
    return replace(model, widths=widths, weights=weights)
