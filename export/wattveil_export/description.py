"""The JSON inside every exported file. It is found in the bytes, so reading it needs no runtime."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wattveil_export.graph import Graph, representation_digest
from wattveil_export.tasks import EXPORTS
from wattveil_protocol.codec import converter
from wattveil_protocol.errors import InputError, check_format
from wattveil_protocol.model import MAX_PARAMETERS, DenseModel, Guarantee, Schema, count_parameters

VERSION = 1
KEY = "wattveil"
EXPORT_SUFFIXES = (".onnx", ".tflite")
_MAX_FILE_BYTES = 32 * MAX_PARAMETERS
_MARK = b'{"format": "wattveil-export", "sha256": "'
_BLANK = b"0" * 64
_UNITS = {
    "features": "as `wattveil features` writes them under the model's preset, in the order of feature_names",
    "representation": "the last hidden layer",
}


@dataclass(frozen=True)
class Description:
    """The metadata in an exported file.

    `centre` and `scale` say what the model saw. A gap in standardized inputs is given its centre.
    """

    version: int
    task: str
    head_only: bool
    precision: str
    inputs: dict[str, int]
    outputs: dict[str, int]
    units: dict[str, str]
    guarantee: Guarantee
    constants: dict[str, float]
    schema: Schema
    widths: tuple[int, ...]
    representation: str
    feature_names: tuple[str, ...]
    centre: tuple[float, ...]
    scale: tuple[float, ...]

    def text(self) -> str:
        return json.dumps(
            {"format": "wattveil-export", "sha256": _BLANK.decode(), **converter.unstructure(self)}
        )

    def shell(self) -> DenseModel:
        """All that reading a file for this model needs. The weights are in the runtime."""
        if count_parameters(self.widths) > MAX_PARAMETERS:
            raise ValueError("its layers are too large")
        weights = np.zeros(count_parameters(self.widths), np.float32)
        centre, scale = (np.array(each, np.float32) for each in (self.centre, self.scale))
        return DenseModel(
            self.task, self.schema, self.widths, weights, centre, scale, self.guarantee, self.constants
        )


def describe(model: DenseModel, graph: Graph, precision: str) -> Description:
    """The metadata for a model's export."""
    schema, inputs, outputs = model.schema, graph.inputs, graph.outputs
    units = {**_UNITS, **graph.postprocessing.units}
    return Description(
        VERSION,
        model.task,
        graph.head_only,
        precision,
        inputs,
        outputs,
        {name: units[name] for name in inputs | outputs},
        model.guarantee,
        {"threshold": 0.5} if schema.standardized else model.constants,
        schema,
        model.widths,
        representation_digest(model),
        () if graph.head_only else tuple(EXPORTS[model.task].feature_names(model)),
        *(tuple(float(str(value)) for value in each) for each in (model.centre, model.scale)),
    )


def with_digest(content: bytes) -> bytes:
    """A file's content with its SHA-256 filled in. That is of the whole file, with zeros in its own place."""
    return content.replace(_MARK + _BLANK, _MARK + hashlib.sha256(content).hexdigest().encode(), 1)


def read_export(path: Path) -> tuple[bytes, Description]:
    """An exported file's content and metadata. A runtime is handed no byte before the digest has matched."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}") from None
    before, mark, after = content.partition(_MARK)
    if not mark:
        raise InputError(
            f"{path} has no Wattveil metadata: it is damaged, or was not written by `wattveil export`"
        )
    if hashlib.sha256(before + mark + _BLANK + after[64:]).hexdigest().encode() != after[:64]:
        raise InputError(f"{path} is damaged, or was changed after its export: export it again")
    try:
        table, _ = json.JSONDecoder().raw_decode((mark + after).decode("latin-1"))
        check_format(path, table["version"], VERSION)
        description = converter.structure(table, Description)
        description.shell()
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({str(error)[:200]}): export it again") from None
    return content, description
