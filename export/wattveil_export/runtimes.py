"""Runs an exported file in onnxruntime, LiteRT or tflite-runtime. Each is imported only when it is needed."""

import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from wattveil_edge.learning.predictions import Runtime
from wattveil_export.description import EXPORT_SUFFIXES, read_export
from wattveil_protocol.arrays import Floats
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import DenseModel
from wattveil_protocol.storage.model_file import load_model

# From a graph's inputs to its outputs, each in the graph's order.
Interpreter: TypeAlias = Callable[[Sequence[Floats]], list[Floats]]
_INTERPRETERS = ("ai_edge_litert", "tflite_runtime")


def open_model(path: Path) -> tuple[DenseModel, Runtime | None]:
    """The model in a file of any format. An export's has no weights, and comes with the runtime that does."""
    if path.suffix.lower() not in EXPORT_SUFFIXES:
        return load_model(path), None
    content, description = read_export(path)
    if description.head_only:
        raise InputError(f"{path} is only a head: export the model without --head-only")
    run = runtime_for(content)
    return description.shell(), lambda *inputs: run(inputs)[0]


def runtime_for(content: bytes) -> Interpreter:
    """Loads an ONNX or TFLite file into its runtime."""
    return _tflite(content) if content[4:8] == b"TFL3" else _onnx(content)


def _onnx(content: bytes) -> Interpreter:
    if not importlib.util.find_spec("onnxruntime"):
        raise InputError("an ONNX file needs its runtime: run pip install onnxruntime")
    # Its official builds send usage events to their maker, unless this is set before the import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))


def _tflite(content: bytes) -> Interpreter:
    package = next(filter(importlib.util.find_spec, _INTERPRETERS), None)
    if package is None:
        raise InputError(
            "a TFLite file needs a runtime: run pip install ai-edge-litert or, where that has no wheel, "
            'pip install ".[tflite]" in the checkout'
        )
    module = importlib.import_module(f"{package}.interpreter")
    # The default delegate would announce itself on standard error.
    resolver = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = module.Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    sources, targets = (
        [each["index"] for each in details]
        for details in (interpreter.get_input_details(), interpreter.get_output_details())
    )
    rows = 0

    def run(inputs: Sequence[Floats]) -> list[Floats]:
        nonlocal rows
        if rows != len(inputs[0]):
            rows = len(inputs[0])
            for index, values in zip(sources, inputs, strict=True):
                interpreter.resize_tensor_input(index, values.shape)
            interpreter.allocate_tensors()
        for index, values in zip(sources, inputs, strict=True):
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in targets]

    return run
