"""What the passes share, beyond onnx-ir and onnxscript's rewriter."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from .shapes import reshape_target

ORT_DOMAIN = "com.microsoft"

Op = Any
"""The rewriter's maker of patterns or of nodes, with a method for each operator."""


def reshaped(op: Op, value: ir.Value, shape: Sequence[int]) -> ir.Value:
    return op.Reshape(value, op.Constant(value_ints=reshape_target(shape)))


def add_integers(graph: ir.Graph, values: Sequence[int]) -> ir.Value:
    """The constant is appended, so the graph must be sorted afterwards."""
    return ir.tape.Tape(graph).op("Constant", [], {"value_ints": list(values)})


def is_plain_gemm(node: ir.Node | None) -> bool:
    """Whether a node is `x @ weight + bias`."""
    if node is None or node.op_type != "Gemm" or len(node.inputs) != 3:
        return False
    usual = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    return all(attribute.value == usual[name] for name, attribute in node.attributes.items())


def dequantizer_of(value: ir.Value | None) -> ir.Node | None:
    maker = value and value.producer()
    return maker if maker and maker.op_type == "DequantizeLinear" else None


def is_weight(value: ir.Value | None) -> bool:
    """Whether it is stored, as it is or in INT8."""
    stored = dequantizer.inputs[0] if (dequantizer := dequantizer_of(value)) else value
    return stored is not None and stored.is_initializer()
