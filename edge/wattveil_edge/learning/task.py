"""What a task gives the round engine, which itself knows only flat vectors and parameter groups."""

import hashlib
import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Literal, Protocol

import numpy as np

from wattveil_edge.learning.network import Loss
from wattveil_edge.readings.tables.tolerance import Tolerance
from wattveil_protocol.arrays import Doubles, Flags, Floats, Integers
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel, Guarantee, Schema
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.data import Data
from wattveil_protocol.settings.study import Settings, Window


@dataclass(frozen=True, eq=False)
class Examples:
    """A data set of features and targets.

    A row for each household or window. A target is NaN where there is nothing to learn it from.

    Unless the rows are `named`, their ids are only their places in the file, blank rows counted. Rows in
    time order have `times`, and a `context` of whatever else their task needs. `warnings` are for the
    data's owner, who has declared the `absent` signals. `span_days` is the longest household's record.
    """

    schema: Schema
    ids: tuple[str, ...]
    features: Floats
    targets: Floats
    named: bool = True
    warnings: tuple[str, ...] = ()
    times: Integers | None = None
    context: Floats | None = None
    absent: tuple[str, ...] = ()
    span_days: int = 0

    @property
    def usable(self) -> Flags:
        return np.asarray(~np.isnan(self.targets).any(axis=tuple(range(1, self.targets.ndim))))

    def take(self, rows: Integers) -> "Examples":
        """A run of rows shares their memory."""
        is_run = rows.size > 0 and bool((np.diff(rows) == 1).all())
        where = slice(rows[0], rows[-1] + 1) if is_run else rows
        return replace(
            self,
            ids=tuple(map(self.ids.__getitem__, rows.tolist())),
            features=self.features[where],
            targets=self.targets[where],
            times=None if self.times is None else self.times[where],
            context=None if self.context is None else self.context[where],
        )

    def where(self, chosen: Flags) -> "Examples":
        return self.take(np.flatnonzero(chosen))


def no_rows(schema: Schema, inputs: int) -> Examples:
    """An empty data set with this many features."""
    return Examples(schema, (), np.empty((0, inputs), np.float32), np.empty(0, np.float32))


def joined(parts: Sequence[Examples]) -> Examples:
    """Several data sets as one, in order."""
    times = [part.times for part in parts if part.times is not None]
    contexts = [part.context for part in parts if part.context is not None]
    return replace(
        parts[0],
        ids=tuple(itertools.chain.from_iterable(part.ids for part in parts)),
        features=np.concatenate([part.features for part in parts]),
        targets=np.concatenate([part.targets for part in parts]),
        warnings=tuple(warning for part in parts for warning in part.warnings),
        times=np.concatenate(times) if times else None,
        context=np.concatenate(contexts) if contexts else None,
    )


@dataclass(frozen=True, eq=False)
class Split:
    """A device's examples, divided for training, validation and testing.

    Rounds train on the first part, a site chooses on the second, and metrics come from the third.
    """

    training: Examples
    validation: Examples
    held_out: Examples


def split_by_id(examples: Examples, settings: Settings) -> Split:
    """Splits examples so that a row's id alone decides whether it is held out."""
    key = f"split {settings.seed}".encode()
    digests = (hashlib.blake2b(each.encode(), key=key, digest_size=8).digest() for each in examples.ids)
    held_out = np.frombuffer(b"".join(digests), dtype="<u8") / 2.0**64 < settings.window.holdout
    return Split(examples.where(~held_out), examples.take(np.arange(0)), examples.where(held_out))


@dataclass(frozen=True)
class SumQuery:
    """A sum that the server needs. `terms` maps features and targets to a row of `values` for each.

    The engine clips each unit's term to `bound`. `share` is this query's part of the round's budget.
    """

    name: str
    values: int
    bound: float
    share: float
    terms: Callable[[Floats, Floats], Doubles]


@dataclass(frozen=True, eq=False)
class NoisedSum:
    """A released sum, and the deviation of the noise on each of its values."""

    values: Doubles
    deviation: float


@dataclass(frozen=True)
class Metrics:
    """A model's metrics on held-out rows.

    `errors` holds the standard deviation that the noise gives each value. `intervals`, where a task gives
    them, hold the true value 9 times in 10: they allow for the noise and for the sample of rows.
    """

    kind: Literal["noised", "exact"]
    values: dict[str, float]
    errors: dict[str, float]
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class BoundedValues:
    """Values for the server's eyes, before noise. One unit moves each by at most its sensitivity."""

    values: Doubles
    sensitivities: Doubles


class Runtime(Protocol):
    """An exported model, to run in the place of numpy: from a task's inputs to its finished outputs."""

    def __call__(self, *inputs: Floats) -> Floats: ...


_LACKS = {
    "explain": "gives no reasons",
    "latest": "makes no forecasts",
    "backtest": "makes no day-ahead forecasts",
    "weather": "takes no weather file",
    "holidays": "takes no holidays",
    "last-days": "does not score households' days",
}


@dataclass(frozen=True)
class PredictionRequest:
    """What to predict for. `source` names the model in an error.

    With a `tolerance`, as on a gateway, a fault in one household's rows is a warning, and it is not flagged.
    `options` are the flags of `wattveil predict` that were given, such as `explain` or `latest`.
    Households are scored on their days in the `window`, or on the `last_days` of those.
    """

    source: str
    path: Path
    data: Data
    progress: Callable[[str], None] = lambda text: None
    runtime: Runtime | None = None
    tolerance: Tolerance | None = None
    options: tuple[str, ...] = ()
    window: Window = field(default_factory=Window)
    last_days: int | None = None

    def allow_only(self, *options: str) -> None:
        """Raises if the request has an option that is not among these, which the model's task supports."""
        for option in self.options:
            if option not in options:
                raise InputError(f"{self.source} is a model that {_LACKS[option]}: leave out --{option}")


class Predictions(Protocol):
    """What a model says of each row of a file."""

    @property
    def warnings(self) -> tuple[str, ...]: ...

    def write(self, file: IO[str]) -> None:
        """As CSV."""

    def alarms(self) -> dict[str, float]:
        """The score of each row that is flagged."""

    def counts(self) -> dict[str, int]: ...

    def columns(self) -> dict[str, list[Any]]:
        """What `write` writes, for JSON."""


@dataclass(frozen=True, eq=False)
class SiteModel:
    """A model that must stay at its site, and an account of how it was chosen."""

    model: DenseModel
    account: dict[str, Any]
    # The shared model with this site's residual head, whichever was chosen.
    with_head: DenseModel | None = None


class Histories(Protocol):
    """What a task adds if its rows are in time order, and each site wants a model of its own."""

    def days(self, examples: Examples, settings: Settings) -> int: ...

    def descriptors(self, examples: Examples, settings: Settings) -> BoundedValues:
        """NaN only for a signal that the site has said it lacks."""

    def split_around(self, examples: Examples, validation: tuple[int, int]) -> Split:
        """For a newcomer: these times, ends included, are for validation, and none is held out."""

    def errors(self, model: DenseModel, examples: Examples, settings: Settings) -> dict[str, float]:
        """It has `mae_w` at least."""

    def site_model(
        self, shared: DenseModel, head: Floats, split: Split, settings: Settings, stream: Stream
    ) -> SiteModel:
        """`head` is what the site has learnt to add to the shared model's last layer."""


class DataReader(Protocol):
    """The part of a task that reads files into examples."""

    def read(
        self, path: Path, settings: Settings, labels: Path | None = None, tolerance: Tolerance | None = None
    ) -> Examples:
        """The examples at a path. A label in the file `labels` takes the place of one beside the readings.

        A gateway gives a `tolerance`, with what it has pinned. A household with a fault then has no target.
        """

    def pinned(self, path: Path, data: Data, forgotten: Container[str] = ()) -> Data:
        """Settings under which this file is read as it is now, whatever its rows come to hold.

        An error names none of the `forgotten` households.
        """

    def no_examples(self, schema: Schema, settings: Settings) -> Examples:
        """What a device holds while its file cannot be read."""

    def inspect(self, path: Path, settings: Settings) -> dict[str, Any]:
        """How a file is read."""

    def feature_rows(self, path: Path, settings: Settings) -> Iterator[Sequence[str]]:
        """A header, then the inputs that a file gives."""

    def check_learnable(self, datasets: Mapping[str, Examples], source: Path, settings: Settings) -> None:
        """Raises if nothing can be learnt. Only a simulation may ask: a real device never tells."""


class Predictor(Protocol):
    """The part of a task that applies a finished model."""

    def predict(self, model: DenseModel, query: PredictionRequest) -> Predictions:
        """What the model says of each row of the request's file."""

    def check_model(self, model: DenseModel, source: str) -> None:
        """Raises unless the model is finished, and fits this task."""


class SharedTask(Protocol):
    """What both ends of a round must agree on: the network's shape, and the sums that are asked for."""

    @property
    def histories(self) -> Histories | None:
        """None unless the rows are in time order, and each site wants a model of its own."""

    def widths(self, schema: Schema, settings: Settings) -> tuple[int, ...]:
        """The network's layers. A device trains no other."""

    def statistics(self, model: DenseModel, settings: Settings) -> tuple[SumQuery, ...]:
        """The statistics round's sums. Their terms must not use the weights, which it does not send."""

    def evaluation(self, model: DenseModel, settings: Settings) -> tuple[SumQuery, ...]:
        """The evaluation round's sums, over held-out rows."""


class DeviceTask(SharedTask, Protocol):
    """What the device's engine needs of a task."""

    def split(self, examples: Examples, settings: Settings) -> Split:
        """A device's rows, divided for training, validation and testing."""

    def loss(self, model: DenseModel, settings: Settings, noise_multiplier: float) -> Loss:
        """The loss to train on."""

    def can_train_alone(self, targets: Floats) -> bool:
        """Whether local epochs on these targets make sense."""


class ServerTask(SharedTask, Protocol):
    """What the server's engine needs of a task. It sees only released values."""

    @property
    def layout_setting(self) -> str | None:
        """The dotted name of the setting that chooses a model's inputs, if one does. A warm start sets it."""

    def usual_schema(self, settings: Settings) -> Schema:
        """The schema to plan with before there is any data."""

    def first_model(self, schema: Schema, settings: Settings, guarantee: Guarantee) -> DenseModel:
        """The model before any round."""

    def calibrated(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> DenseModel:
        """The model with its scaling and constants, from the statistics round's totals."""

    def mean_weight(self, model: DenseModel) -> float:
        """The mean weight that the loss gives a row."""

    def concluded(
        self, model: DenseModel, totals: Mapping[str, NoisedSum], settings: Settings
    ) -> tuple[DenseModel, Metrics | None]:
        """The finished model and its metrics, from the evaluation's totals."""


class TaskPlugin(DataReader, Predictor, DeviceTask, ServerTask, Protocol):
    """A whole task: something to learn, from reading its files to predicting.

    Whatever a method computes for one row must depend only on that row and on its other arguments.
    """
