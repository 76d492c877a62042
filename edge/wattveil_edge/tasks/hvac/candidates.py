"""The baselines and the models among which a building chooses its own."""

import itertools
import math
from dataclasses import replace

import numpy as np

from wattveil_edge.learning.examples import Examples, joined
from wattveil_edge.readings.buildings.series import DAY_STEPS
from wattveil_edge.tasks.forecast.site import BATCH_SIZE, Candidates, Recipe, Trial, gain
from wattveil_edge.tasks.hvac.features import feature_names
from wattveil_edge.tasks.hvac.windows import inputs_for
from wattveil_protocol.model import DenseModel, Schema
from wattveil_protocol.settings.learning import Candidate

# The hidden layers of a site's own network, if only guesses are shared.
_OWN_HIDDEN = (64, 32)
# A smaller lead on validation is luck as often as not, and joining should leave no site worse off.
_MARGIN = 1.025
# Below this many windows training is cheap, and the right way least certain. Above, the first is taken.
_FEW_WINDOWS = 3000
# Each way to train a candidate is a first learning rate and the most epochs.
_WAYS: dict[Candidate, tuple[tuple[float, int], ...]] = {
    "head": ((0.003, 200),),
    "fine-tuned": ((0.004, 40), (0.004, 15), (0.001, 15), (0.0003, 60)),
    "alone": ((0.012, 40), (0.005, 40), (0.015, 15), (0.005, 15), (0.0015, 60)),
    "persistence": ((0.0, 0),),
}


class BuildingCandidates(Candidates):
    """The candidates of the hvac task. The winner trains on the validation rows too, and is then tested."""

    error_name = gain_error_name = "mae_w"
    rows_name = "windows"
    unaided = ("persistence", "alone")
    on_shared_layers = ("head", "persistence")
    keeps_head = True

    def recipes(self) -> dict[Candidate, list[Recipe]]:
        split, settings = self.site.split, self.site.settings
        has_enough = len(split.training.ids) >= settings.cold_start.least_windows and split.validation.ids
        recipes: dict[Candidate, list[Recipe]] = {}
        for candidate in settings.site.candidates if has_enough else ("persistence",):
            ways = itertools.product(self._starts(candidate), _WAYS[candidate])
            options = [replace(start, rate=rate, epochs=epochs) for start, (rate, epochs) in ways]
            recipes[candidate] = options[:1] if self._has_long_history else options
        return recipes

    def judged_error(self, trial: Trial) -> float:
        if trial.candidate == "head" and (lead_w := self._heads_lead_w()):
            return trial.error - lead_w
        return trial.error if trial.candidate in self.unaided else trial.error * _MARGIN

    def for_testing(self, trial: Trial) -> DenseModel:
        # With a long history there is little to overfit, so the last training goes on from the trial's.
        goes_on = self._has_long_history and trial.candidate != "head"
        recipe = replace(trial.recipe, start=trial.model) if goes_on else trial.recipe
        return self.train(recipe, joined([self.site.split.training, self.site.split.validation]))

    def further_figures(self, chosen: Trial, unaided: Trial | None) -> dict[str, float]:
        return {"validation_gain": gain(chosen.error, unaided.error) if unaided else math.nan}

    def batch_size(self, rows: int) -> int:
        return min(max(rows // 8, 16), BATCH_SIZE)

    def if_diverged(self, start: DenseModel) -> DenseModel:
        return _persistence(start)

    def train(self, recipe: Recipe, examples: Examples) -> DenseModel:
        return super().train(recipe, replace(examples, features=inputs_for(recipe.start, examples)))

    @property
    def _has_long_history(self) -> bool:
        return len(self.site.split.training.ids) >= _FEW_WINDOWS

    def _starts(self, candidate: Candidate) -> list[Recipe]:
        """What a candidate may start from, with all but the rate and the epochs of its training."""
        site, shared = self.site, self.site.shared
        steps, dropout = site.settings.site.steps, site.settings.model.dropout
        if candidate == "persistence":
            return [Recipe(_persistence(shared))]
        if candidate == "head":
            # The head has trained in every round, so it needs fewer steps.
            few, frozen = -(-steps // 8), slice(shared.weights.size)
            return [Recipe(shared, most_steps=few, dropout=dropout, frozen=frozen, head=site.head)]
        starts = self._blank_models() if candidate == "alone" else [site.personal]
        return [Recipe(start, most_steps=steps, dropout=dropout) for start in starts]

    def _blank_models(self) -> list[DenseModel]:
        """The networks that a site may train alone: a large one first, then one of the shared shape."""
        shared, hvac, seed = self.site.shared, self.site.settings.hvac, self.site.settings.seed
        blank = replace(shared, weights=self.untrained_weights(shared.widths, seed))
        if hvac.own_inputs == hvac.inputs:
            return [blank]
        inputs = len(feature_names(hvac.own_inputs, hvac.window_steps))
        widths = (inputs, *_OWN_HIDDEN, hvac.horizon_steps)
        large = replace(
            shared,
            schema=Schema(hvac.own_inputs),
            widths=widths,
            weights=self.untrained_weights(widths, seed),
            centre=np.zeros(inputs, dtype=np.float32),
            scale=np.ones(inputs, dtype=np.float32),
        )
        return [large, blank]

    def _heads_lead_w(self) -> float:
        """By how much another candidate must beat the head, if there is under a week of validation.

        A few days flatter what was fitted to the days before them, and on a weekend even persistence may
        win. So the lead is a share of persistence's usual error, and falls as the validation grows.
        """
        site, share = self.site, self.site.settings.hvac.newcomer_lead
        days = len(site.split.validation.ids) / DAY_STEPS
        if share is None or not 0 < days < 7:
            return 0.0
        usual_w = site.measure(_persistence(site.shared), site.split.training)["mae_w"]
        return share * usual_w / math.sqrt(days)


def _persistence(model: DenseModel) -> DenseModel:
    """A model of this shape that forecasts no change."""
    return replace(model, weights=np.zeros_like(model.weights))
