"""A site's own model: it tries each way of using the shared one, or of doing without, and keeps the best."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from wattveil_edge.learning.local_training import LocalSchedule, Objective, fit, with_head
from wattveil_edge.learning.network import Network
from wattveil_edge.learning.random_weights import first_weights
from wattveil_edge.learning.site_folder import OWN_REPRESENTATION, as_private
from wattveil_edge.learning.task import Examples, SiteModel, Split, joined
from wattveil_edge.readings.buildings.series import DAY_STEPS
from wattveil_edge.tasks.hvac.features import feature_names
from wattveil_edge.tasks.hvac.loss import LOSSES, last_week, measure
from wattveil_edge.tasks.hvac.windows import inputs_for
from wattveil_protocol.arrays import Floats
from wattveil_protocol.model import DenseModel, Schema
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.study import Candidate, Settings
from wattveil_protocol.settings.tasks import HvacSettings

_UNAIDED: tuple[Candidate, ...] = ("persistence", "alone")
# A smaller lead on validation is luck as often as not, and joining should leave no site worse off.
_MARGIN = 1.025
_LARGEST_BATCH = 256
# Below this many windows training is cheap, and the right way least certain. Above, the first is taken.
_FEW_WINDOWS = 3000
# Each way is a first learning rate and the most epochs.
_Way: TypeAlias = tuple[float, int]
_WAYS: dict[Candidate, tuple[_Way, ...]] = {
    "head": ((0.003, 200),),
    "fine-tuned": ((0.004, 40), (0.004, 15), (0.001, 15), (0.0003, 60)),
    "alone": ((0.012, 40), (0.005, 40), (0.015, 15), (0.005, 15), (0.0015, 60)),
    "persistence": ((0.0, 0),),
}


@dataclass(frozen=True, eq=False)
class _Trial:
    """A candidate's validation error, with the way and the `start` for its last training."""

    candidate: Candidate
    way: _Way
    start: DenseModel
    error_w: float


def choose_site_model(
    shared: DenseModel, head: Floats, split: Split, settings: Settings, stream: Stream
) -> SiteModel:
    """Trains a site's candidate models, and chooses the best.

    The choice rests on the validation rows alone. The winner then trains on those too.
    """
    trainer, floor_w = _Trainer(shared, head, settings, stream), settings.hvac.mape_floor_w
    enough = len(split.training.ids) >= settings.cold_start.least_windows and bool(split.validation.ids)
    is_long = len(split.training.ids) >= _FEW_WINDOWS
    best: dict[Candidate, _Trial] = {}
    for candidate in settings.site.candidates if enough else ("persistence",):
        trials, options = [], list(itertools.product(trainer.starts(candidate), _WAYS[candidate]))
        for start, way in options[: 1 if is_long else None]:
            model = trainer.train(candidate, way, start, split.training)
            error_w = measure(model, split.validation, floor_w)["mae_w"]
            # With a long history there is little to overfit, so the last training goes on from this one.
            goes_on = is_long and candidate != "head"
            trials.append(_Trial(candidate, way, model if goes_on else start, error_w))
        best[candidate] = min(trials, key=lambda trial: trial.error_w)
    lead_w = _heads_lead_w(trainer, split, settings.hvac)
    chosen = min(best.values(), key=lambda trial: _judged_w(trial, lead_w))
    unaided = min(
        (best[each] for each in _UNAIDED if each in best),
        key=lambda t: t.error_w,
        default=None,
    )
    everything = joined([split.training, split.validation])
    finals = {
        trial.candidate: trainer.train(trial.candidate, trial.way, trial.start, everything)
        for trial in dict.fromkeys((chosen, unaided))
        if trial
    }
    models = {"site": finals[chosen.candidate], "shared": shared, "head": trainer.personal}
    models |= {"without_joining": finals[unaided.candidate]} if unaided else {}
    tested = {name: measure(model, split.held_out, floor_w) for name, model in models.items()}
    account = {
        "choice": chosen.candidate,
        "validation_mae_w": {name: trial.error_w for name, trial in best.items()},
        "validation_gain": _gain(chosen.error_w, unaided.error_w) if unaided else math.nan,
        "test": tested if split.held_out.ids else None,
        "test_gain": _gain(tested["site"]["mae_w"], tested["without_joining"]["mae_w"])
        if unaided
        else math.nan,
        "windows": {name: len(getattr(split, name).ids) for name in ("training", "validation", "held_out")},
        "last_week": last_week(models["site"], split.held_out),
    }
    own = {OWN_REPRESENTATION: 1.0} if chosen.candidate in ("fine-tuned", "alone") else {}
    model = replace(models["site"], constants=shared.constants | own)
    return SiteModel(as_private(model), account, as_private(trainer.personal))


def _heads_lead_w(trainer: "_Trainer", split: Split, hvac: HvacSettings) -> float:
    """By how much another candidate must beat the head, if there is under a week of validation.

    A few days flatter what was fitted to the days before them, and on a weekend even persistence may win.
    So the lead is a share of persistence's usual error, and falls as the validation grows.
    """
    days = len(split.validation.ids) / DAY_STEPS
    if hvac.newcomer_lead is None or not 0 < days < 7:
        return 0.0
    usual = measure(trainer.starts("persistence")[0], split.training, hvac.mape_floor_w)
    return hvac.newcomer_lead * usual["mae_w"] / math.sqrt(days)


def _judged_w(trial: _Trial, heads_lead_w: float) -> float:
    if trial.candidate == "head" and heads_lead_w:
        return trial.error_w - heads_lead_w
    return trial.error_w * (1.0 if trial.candidate in _UNAIDED else _MARGIN)


class _Trainer:
    def __init__(self, shared: DenseModel, head: Floats, settings: Settings, stream: Stream) -> None:
        self._shared, self._head, self._settings, self._stream = shared, head, settings, stream
        self.personal = replace(shared, weights=with_head(shared.weights, head))

    def starts(self, candidate: Candidate) -> list[DenseModel]:
        """What a candidate may start from. Alone, that is a large network first, then the shared shape."""
        shared, hvac = self._shared, self._settings.hvac
        if candidate == "persistence":
            return [replace(shared, weights=np.zeros_like(shared.weights))]
        if candidate != "alone":
            return [shared if candidate == "head" else self.personal]
        blank = replace(shared, weights=first_weights(shared.widths, self._settings.seed))
        if hvac.own_inputs == hvac.inputs:
            return [blank]
        inputs = len(feature_names(hvac.own_inputs, hvac.window_steps))
        widths = (inputs, *hvac.own_hidden, hvac.horizon_steps)
        large = replace(
            shared,
            schema=Schema(hvac.own_inputs),
            widths=widths,
            weights=first_weights(widths, self._settings.seed),
            centre=np.zeros(inputs, dtype=np.float32),
            scale=np.ones(inputs, dtype=np.float32),
        )
        return [large, blank]

    def train(self, candidate: Candidate, way: _Way, start: DenseModel, examples: Examples) -> DenseModel:
        settings, rows = self._settings, len(examples.ids)
        if candidate == "persistence":
            return start
        batch = min(max(rows // 8, 16), _LARGEST_BATCH)
        batches = -(-rows // batch)
        rate, epochs = way
        steps = min(epochs * batches, settings.site.steps)
        if candidate == "head":
            frozen, penalty = slice(start.weights.size), settings.site.head_penalty
            objective = Objective(start.weights, head=self._head, head_penalty=penalty, frozen=frozen)
            steps = min(steps, -(-settings.site.steps // 8))  # It has trained in every round.
        else:
            objective = Objective(start.weights)
        network, recipe = (
            Network(start.widths, settings.model.dropout),
            LocalSchedule(steps, batches, batch, rate, decays=True),
        )
        with np.errstate(all="ignore"):
            fitted = fit(
                network,
                start,
                replace(examples, features=inputs_for(start, examples)),
                LOSSES[settings.hvac.loss],
                objective,
                recipe,
                self._stream,
            )
        weights = with_head(fitted.weights, fitted.head)
        return replace(start, weights=weights if np.isfinite(weights).all() else np.zeros_like(weights))


def _gain(error_w: float, unaided_w: float) -> float:
    """The share of its error that joining took away."""
    return 1 - error_w / unaided_w if unaided_w else math.nan
