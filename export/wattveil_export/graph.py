"""What an exported file computes, whatever its format, and numpy's answer to compare it with."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wattveil_edge.learning.network import Network, outputs_of
from wattveil_export.task_export import Postprocessing
from wattveil_export.tasks import EXPORTS
from wattveil_protocol.arrays import Floats
from wattveil_protocol.model import INPUT_LIMIT, DenseModel


@dataclass(frozen=True, eq=False)
class Layer:
    """A dense layer. The matrix is outputs by inputs."""

    matrix: Floats
    bias: Floats


@dataclass(frozen=True, eq=False)
class Graph:
    """What a file computes: the scaling, the layers with ReLU between, and the task's `postprocessing`.

    The scaling takes `centre` from the inputs, multiplies by `gain`, and cuts off at `limit`.
    The last layer's inputs are the representation. A head takes that as it is, so it has no scaling.
    """

    centre: Floats
    gain: Floats
    limit: float | None
    layers: tuple[Layer, ...]
    postprocessing: Postprocessing
    head_only: bool = False

    @property
    def inputs(self) -> dict[str, int]:
        """The width of each, in order. All are float32, with a row for each household or window."""
        first = {"representation" if self.head_only else "features": self.centre.size}
        return first | dict.fromkeys(self.postprocessing.inputs, 1)

    @property
    def outputs(self) -> dict[str, int]:
        rows, columns = self.layers[-1].matrix.shape
        return {self.postprocessing.output: rows} | (
            {"representation": columns} if len(self.layers) > 1 else {}
        )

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
        return Graph(zeros, zeros + 1, None, self.layers[-1:], self.postprocessing, head_only=True)


def graph_of(model: DenseModel) -> Graph:
    """The graph that computes a model's outputs."""
    *hidden, last = (
        Layer(np.ascontiguousarray(matrix.T), bias)
        for matrix, bias in Network(model.widths).layers(model.weights)
    )
    postprocessing = EXPORTS[model.task].postprocessing(model)
    if postprocessing.binary:
        last = Layer(np.diff(last.matrix, axis=0), np.diff(last.bias))
    limit = None if model.schema.standardized else INPUT_LIMIT
    return Graph(model.centre, np.reciprocal(model.scale), limit, (*hidden, last), postprocessing)


def reference_outputs(model: DenseModel, inputs: Sequence[Floats]) -> Floats:
    """A model's finished outputs by the code that trains and predicts, not by the graph's layers."""
    features, *others = inputs
    return EXPORTS[model.task].postprocessing(model).numpy(outputs_of(model, features), *others)


def representation_digest(model: DenseModel) -> str:
    """A hash of a model's scaling and hidden layers. A head runs on any file with the same one."""
    weights = model.weights[Network(model.widths).groups["representation"]]
    return hashlib.sha256(
        np.concatenate([model.centre, model.scale, weights]).astype("<f4").tobytes()
    ).hexdigest()[:16]
