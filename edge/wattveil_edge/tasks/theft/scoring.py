"""Scores and flags, from a finished model or from the starter."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from wattveil_edge.learning.network import outputs_of
from wattveil_edge.learning.predictions import PredictionRequest, Runtime
from wattveil_edge.learning.task import TaskPredictor
from wattveil_edge.readings.meters.batches import MeterBatch
from wattveil_edge.readings.meters.households import Meters
from wattveil_edge.tasks.theft.features import NAMES, STATISTICS
from wattveil_edge.tasks.theft.inputs import feature_names, features_of
from wattveil_edge.tasks.theft.reasons import REASONS, reasons_for
from wattveil_edge.tasks.theft.scores import ScoredBatch, Scores
from wattveil_protocol.arrays import Doubles, Flags, Floats, Integers
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel, Schema
from wattveil_protocol.settings.learning import Window

_FAR_SCALES = 1.5
_TELLING = {
    "span_days": ("span", "days", "many features depend on it, so give a similar one, as with --last-days"),
    "mean_level": ("level", "kWh a day", "check data.unit and data.values"),
}


def logits(model: DenseModel, features: Floats) -> Doubles:
    """Each household's log odds of theft."""
    outputs = outputs_of(model, features).astype(np.float64)
    return outputs[:, 1] - outputs[:, 0]


def to_score(logit: Doubles) -> Doubles:
    """Log odds as scores between 0 and 1."""
    halved: Doubles = np.tanh(logit / 2)
    return (1 + halved) / 2


def check_model(model: DenseModel, source: str) -> None:
    """Raises unless the model is a finished one of this task. `source` names it in the error."""
    schema = model.schema
    known = schema.layout == "readings" or (schema.layout == "table" and schema.columns)
    if not (model.task == "theft" and known and "threshold" in model.constants):
        raise InputError(f"{source} is not a finished theft model")
    if (model.widths[0], model.widths[-1]) != (len(feature_names(schema)), 2):
        raise InputError(f"{source} is damaged: its layers do not fit its features")


class Ranker(Protocol):
    """Whatever scores households: a model, or the starter."""

    @property
    def schema(self) -> Schema: ...

    def inputs(self, batch: MeterBatch) -> Floats: ...

    def score(self, inputs: Floats) -> Doubles: ...

    def flags(self, inputs: Floats, scores: Doubles) -> Flags: ...

    def reasons(self, inputs: Floats) -> list[list[str]]:
        """Up to three for each row, the strongest first."""


class ModelRanker:
    """The `Ranker` of a finished model, which an exported `runtime` may run."""

    def __init__(self, model: DenseModel, runtime: Runtime | None = None) -> None:
        self.model, self.schema, self._runtime = model, model.schema, runtime

    def inputs(self, batch: MeterBatch) -> Floats:
        return features_of(batch)

    def score(self, inputs: Floats) -> Doubles:
        if self._runtime:
            return self._runtime(inputs)[:, 0].astype(np.float64)
        return to_score(logits(self.model, inputs))

    def flags(self, inputs: Floats, scores: Doubles) -> Flags:
        return np.asarray(scores >= self.model.constants["threshold"])

    def reasons(self, inputs: Floats) -> list[list[str]]:
        return reasons_for(self.model, inputs, self.score)


class TheftPredictor(TaskPredictor):
    """The predictor that scores how likely each household is to steal."""

    def check_model(self, model: DenseModel, source: str) -> None:
        check_model(model, source)

    def predict(self, model: DenseModel, query: PredictionRequest) -> Scores:
        check_model(model, query.model_name)
        query.allow_only("explain", "last-days")
        return score_file(ModelRanker(model, query.runtime), query)

    def classify(self, model: DenseModel, features: Floats) -> tuple[Doubles, Integers]:
        """Each household's log odds of theft, and the class that it is given: 0 for an honest one."""
        log_odds = logits(model, features)
        return log_odds, (to_score(log_odds) >= model.constants["threshold"]).astype(np.int64)


def score_file(ranker: Ranker, query: PredictionRequest) -> Scores:
    """Scores the households at the request's path."""
    meters = Meters(query.source, ranker.schema)
    if ranker.schema.layout != "readings" and (query.last_days or query.window != Window()):
        raise InputError(
            f"{query.source.path} is a table with no dates: leave out --last-days and the window"
        )
    model = ranker.model if isinstance(ranker, ModelRanker) else None
    # The sum of the inputs of the households that have readings, and their number.
    input_sums, households = np.zeros(1), 0

    def batches() -> Iterator[ScoredBatch]:
        nonlocal input_sums, households
        done = 0
        for batch in meters.filled_batches(query.window, labelled=False, last_days=query.last_days):
            inputs, is_read = ranker.inputs(batch), ~batch.empty
            # A household with nothing to go on is never sent an inspector, by a flag or by a worklist.
            scores = np.where(is_read, ranker.score(inputs), 0.0)
            flags = ranker.flags(inputs, scores) & is_read
            # The starter's reasons cost nothing, so every household has them.
            explained = flags if model else is_read
            reasons = _reason_columns(ranker, inputs, explained) if "explain" in query.options else {}
            input_sums = input_sums + inputs[is_read].sum(axis=0)
            households += int(is_read.sum())
            yield batch.ids, scores, flags, reasons
            done += len(batch.ids)
            query.progress(f"scored {done:,} households")

    scored, warnings = Scores(batches()), []
    if not meters.named:
        warnings.append(
            f"{query.source.path} has no id column, so the ids are row numbers from 1: "
            "set data.id_column if it has one"
        )
    warnings += (f"left out {row}: {why}" for row, why in meters.rows_left_out.items())
    if model and households:
        warnings += _unfamiliar(model, input_sums / households, households)
    scored.warnings = (*warnings, *query.source.warnings)
    return scored


def _reason_columns(ranker: Ranker, inputs: Floats, explained: Flags) -> dict[str, list[str]]:
    cells = np.full((len(inputs), REASONS), "", dtype=object)
    rows = np.flatnonzero(explained)
    for row, reasons in zip(rows, ranker.reasons(inputs[rows]) if rows.size else (), strict=True):
        cells[row, : len(reasons)] = reasons
    return {f"reason_{at + 1}": column for at, column in enumerate(cells.T.tolist())}


def _unfamiliar(model: DenseModel, means: Doubles, households: float) -> Iterator[str]:
    """The model's centre is the released mean of each feature, and its scale includes the doubt in that."""
    for name, (what, unit, remedy) in _TELLING.items() if model.schema.layout == "readings" else ():
        at, statistic = NAMES.index(name), next(each for each in STATISTICS if each.name == name)
        if abs(means[at] - model.centre[at]) > (_FAR_SCALES + 2 / households**0.5) * model.scale[at]:
            here, there = (statistic.value((float(each[at]) + 1) / 2) for each in (means, model.centre))
            yield (
                f"this data's usual {what} is about {here:.3g} {unit}, and the model saw about "
                f"{there:.3g}: {remedy}"
            )
