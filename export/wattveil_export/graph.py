"""What an exported file computes, whatever its format, and numpy's answer to compare it with."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from wattveil_edge.learning.network import Network, outputs_of
from wattveil_edge.tasks.hvac.loss import in_watts
from wattveil_edge.tasks.theft.scoring import to_score
from wattveil_protocol.arrays import Floats
from wattveil_protocol.model import INPUT_LIMIT, Model

Ending = Literal["score", "chances", "forecast_w"]


@dataclass(frozen=True, eq=False)
class Layer:
    """The matrix is outputs by inputs."""

    matrix: Floats
    bias: Floats


@dataclass(frozen=True, eq=False)
class Graph:
    """Inputs less `centre`, times `gain`, cut off at `limit`; the layers, with ReLU between; the `ending`.

    The last layer's inputs are the representation. A head takes that as it is, so it has no scaling.
    """

    centre: Floats
    gain: Floats
    limit: float | None
    layers: tuple[Layer, ...]
    ending: Ending
    head_only: bool = False

    @property
    def inputs(self) -> dict[str, int]:
        """The width of each, in order. All are float32, with a row for each household or window."""
        first = {"representation" if self.head_only else "features": self.centre.size}
        return first | ({"last_w": 1, "scale_w": 1} if self.ending == "forecast_w" else {})

    @property
    def outputs(self) -> dict[str, int]:
        rows, columns = self.layers[-1].matrix.shape
        return {self.ending: rows} | ({"representation": columns} if len(self.layers) > 1 else {})

    def activations(self, first_input: Floats) -> list[Floats]:
        """What goes into each layer, and what comes out of the last."""
        values = [(first_input - self.centre) * self.gain]
        if self.limit:
            values = [values[0].clip(-self.limit, self.limit)]
        for layer in self.layers:
            made = values[-1] @ layer.matrix.T + layer.bias
            values.append(made if layer is self.layers[-1] else np.maximum(made, 0))
        return values

    def head(self) -> "Graph":
        zeros = np.zeros(self.layers[-1].matrix.shape[1], dtype=np.float32)
        return Graph(zeros, zeros + 1, None, self.layers[-1:], self.ending, head_only=True)


def graph_of(model: Model) -> Graph:
    *hidden, last = (
        Layer(np.ascontiguousarray(matrix.T), bias)
        for matrix, bias in Network(model.widths).layers(model.weights)
    )
    ending: Ending = "forecast_w" if model.task == "hvac" else "chances" if last.bias.size > 2 else "score"
    if ending == "score":  # Of two outputs only the difference counts.
        last = Layer(np.diff(last.matrix, axis=0), np.diff(last.bias))
    limit = None if model.schema.standardized else INPUT_LIMIT
    return Graph(model.centre, np.reciprocal(model.scale), limit, (*hidden, last), ending)


def numpy_answer(model: Model, inputs: Sequence[Floats]) -> Floats:
    """By the code that trains and predicts, which shares nothing with the graph."""
    features, *watts = inputs
    outputs = outputs_of(model, features)
    if watts:
        return in_watts(outputs, *(each[:, 0].astype(np.float64) for each in watts)).astype(np.float32)
    if outputs.shape[1] == 2:
        return to_score(np.diff(outputs.astype(np.float64))).astype(np.float32)
    return np.asarray(np.exp(outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True)))


def representation_digest(model: Model) -> str:
    """A head runs on the representation of any file with the same one."""
    weights = model.weights[Network(model.widths).groups["representation"]]
    return hashlib.sha256(
        np.concatenate([model.centre, model.scale, weights]).astype("<f4").tobytes()
    ).hexdigest()[:16]
