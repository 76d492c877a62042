"""A graph as an ONNX file."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from wattveil_export.description import KEY, Description, with_digest
from wattveil_export.graph import Graph
from wattveil_protocol import RELEASE
from wattveil_protocol.arrays import Floats

# Old enough for any onnxruntime that a Pi may have.
_OPSET, _IR_VERSION = 13, 7


def onnx_bytes(graph: Graph, description: Description) -> bytes:
    """The content of a graph's ONNX file."""
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def add(operator: str, *operands: str | Floats | float, name: str = "", **attributes: Any) -> str:
        made, names = name or f"{operator.lower()}_{len(nodes)}", []
        for at, each in enumerate(operands):
            names.append(each if isinstance(each, str) else f"{made}_operand_{at}")
            if not isinstance(each, str):
                constants.append(numpy_helper.from_array(np.asarray(each, np.float32), names[-1]))
        nodes.append(helper.make_node(operator, names, [made], **attributes))
        return made

    values = next(iter(graph.inputs))
    if not graph.head_only:
        values = add("Mul", add("Sub", values, graph.centre), graph.gain)
    if graph.limit:
        values = add("Clip", values, -graph.limit, graph.limit)
    for left, layer in zip(range(len(graph.layers), 0, -1), graph.layers, strict=True):
        values = add("Gemm", values, layer.matrix, layer.bias, transB=1)
        if left > 1:
            values = add("Relu", values, name="representation" if left == 2 else "")
    graph.postprocessing.onnx(add, values, *graph.postprocessing.inputs)
    inputs, outputs = (
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", width])
            for name, width in each.items()
        ]
        for each in (graph.inputs, graph.outputs)
    )
    model = helper.make_model(
        helper.make_graph(nodes, description.task, inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="wattveil",
        producer_version=RELEASE,
        doc_string=description.guarantee.statement,
    )
    helper.set_model_props(model, {KEY: description.text()})
    onnx.checker.check_model(model, full_check=True)
    return with_digest(model.SerializeToString())
