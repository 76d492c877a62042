"""Scores and flags, from a finished model or from the starter."""

import functools
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, Any, Protocol, TypeAlias

import msgpack
import numpy as np

from wattveil_edge.learning.network import outputs_of
from wattveil_edge.learning.predictions import PredictionRequest, Runtime
from wattveil_edge.learning.task import TaskPredictor
from wattveil_edge.readings.meters.batches import Batch
from wattveil_edge.readings.meters.households import Meters
from wattveil_edge.readings.tables.output import as_text, write_csv
from wattveil_edge.tasks.theft.features import NAMES, STATISTICS
from wattveil_edge.tasks.theft.inputs import feature_names, features_of
from wattveil_edge.tasks.theft.reasons import REASONS, reasons_for
from wattveil_protocol.arrays import Doubles, Flags, Floats
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel, Schema
from wattveil_protocol.settings.study import Window

# Ids, scores, flags, and any further columns of text.
_Part: TypeAlias = tuple[list[str], Doubles, Flags, dict[str, list[str]]]
_HELD_BYTES = 500_000
_FAR_SCALES = 1.5
_TELLING = {
    "span_days": ("span", "days", "many features depend on it, so give a similar one, as with --last-days"),
    "mean_level": ("level", "kWh a day", "check data.unit and data.values"),
}


class Scores:
    """Households' scores and flags.

    A score lies between 0 and 1. It ranks households, and is not a calibrated probability.

    They wait in a temporary file, so that to write any number of them takes no more memory.
    """

    def __init__(self, parts: Iterable[_Part]) -> None:
        self.warnings: tuple[str, ...] = ()
        self._counts = {"households": 0, "flagged": 0}
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for ids, scores, flags, texts in parts:
            self._file.write(msgpack.packb([ids, scores.tobytes(), flags.tobytes(), texts]))
            self._counts["households"] += len(ids)
            self._counts["flagged"] += int(flags.sum())

    @functools.cached_property
    def ids(self) -> list[str]:
        return [name for ids, *_ in self._parts() for name in ids]

    @functools.cached_property
    def scores(self) -> Doubles:
        return np.concatenate([scores for _, scores, *_ in self._parts()])

    @functools.cached_property
    def flags(self) -> Flags:
        return np.concatenate([flags for _, _, flags, _ in self._parts()])

    def write(self, file: IO[str]) -> None:
        """As CSV: `id,score,flag`, then any reasons, or the class if there are more than two."""
        for at, (ids, scores, flags, texts) in enumerate(self._parts()):
            if at == 0:
                write_csv(file, [("id", "score", "flag", *texts)])
            figures = (f"{score:.6f}" for score in scores)
            more = (map(as_text, each) for each in texts.values())
            write_csv(file, zip(map(as_text, ids), figures, map(int, flags), *more, strict=True))

    def alarms(self) -> dict[str, float]:
        return {self.ids[row]: round(float(self.scores[row]), 6) for row in np.flatnonzero(self.flags)}

    def counts(self) -> dict[str, int]:
        return dict(self._counts)

    def columns(self) -> dict[str, list[Any]]:
        columns = {
            "id": list(self.ids),
            "score": self.scores.tolist(),
            "flag": self.flags.astype(int).tolist(),
        }
        for *_, texts in self._parts():
            for name, cells in texts.items():
                columns.setdefault(name, []).extend(cells)
        return columns

    def _parts(self) -> Iterator[_Part]:
        self._file.seek(0)
        for ids, scores, flags, texts in msgpack.Unpacker(self._file, read_size=16_384, max_buffer_size=0):
            yield ids, np.frombuffer(scores, np.float64), np.frombuffer(flags, np.bool_), texts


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

    def inputs(self, batch: Batch) -> Floats: ...

    def score(self, inputs: Floats) -> Doubles: ...

    def flags(self, inputs: Floats, scores: Doubles) -> Flags: ...

    def reasons(self, inputs: Floats) -> list[list[str]]:
        """Up to three for each row, the strongest first."""


class ModelRanker:
    """The `Ranker` of a finished model, which an exported `runtime` may run."""

    def __init__(self, model: DenseModel, runtime: Runtime | None = None) -> None:
        self.model, self.schema, self._runtime = model, model.schema, runtime

    def inputs(self, batch: Batch) -> Floats:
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


def score_file(ranker: Ranker, query: PredictionRequest) -> Scores:
    """Scores the households at the request's path."""
    meters, sums = Meters(query.source, ranker.schema), list[Doubles]()
    if ranker.schema.layout != "readings" and (query.last_days or query.window != Window()):
        raise InputError(
            f"{query.source.path} is a table with no dates: leave out --last-days and the window"
        )
    model = ranker.model if isinstance(ranker, ModelRanker) else None

    def parts() -> Iterator[_Part]:
        done = 0
        for batch in meters.filled_batches(query.window, labelled=False, last_days=query.last_days):
            inputs, done = ranker.inputs(batch), done + len(batch.ids)
            # A household with nothing to go on is never sent an inspector, by a flag or by a worklist.
            scores = np.where(batch.empty, 0.0, ranker.score(inputs))
            sums[:] = [sum(sums, np.append(inputs[~batch.empty].sum(axis=0), (~batch.empty).sum()))]
            flags = ranker.flags(inputs, scores) & ~batch.empty
            # The starter's reasons cost nothing, so every household has them.
            explained = flags if model else ~batch.empty
            yield batch.ids, scores, flags, _reason_columns(ranker, inputs, explained) if is_explained else {}
            query.progress(f"scored {done:,} households")

    is_explained = "explain" in query.options
    scored = Scores(parts())
    unnamed = (
        f"{query.source.path} has no id column, so the ids are row numbers from 1: "
        "set data.id_column if it has one"
    )
    scored.warnings = (
        *[unnamed] * (not meters.named),
        *(f"left out {row}: {why}" for row, why in meters.rows_left_out.items()),
        *(_unfamiliar(model, sums[0][:-1] / sums[0][-1], sums[0][-1]) if model else ()),
        *query.source.warnings,
    )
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
