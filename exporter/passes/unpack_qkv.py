"""Give a CPU's attention three products, and its gated MLP two, in place of one that is then split.

That saves a copy of the results. The weights are split when the graph loads, so the file holds one copy.
"""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import RewriteRule

from .editing import Op, dequantizer_of, is_plain_gemm, is_weight, reshaped
from .shapes import shape_of


def _qkv(op: Op, rows: ir.Value, weight: ir.Value, bias: ir.Value, target: ir.Value) -> ir.Value:
    packed = op.Gemm(rows, weight, bias, _outputs=["packed"])
    return op.Split(op.Reshape(packed, target), _outputs=["part", None, None])


def _gated(op: Op, rows: ir.Value, weight: ir.Value, bias: ir.Value) -> ir.Value:
    return op.Split(op.Gemm(rows, weight, bias, _outputs=["packed"]), _outputs=["part", None])


def _is_cut_by_columns(
    _context: Any, weight: ir.Value, bias: ir.Value, packed: ir.Value, part: Any, **_: Any
) -> bool:
    """And into equal parts."""
    split, shape = part.producer(), shape_of(part)
    if not (is_plain_gemm(packed.producer()) and is_weight(weight) and shape and all(shape)):
        return False
    columns = (len(split.outputs) * shape[-1],)
    return (
        split.attributes.get_int("axis", 0) in (-1, len(shape) - 1)
        and all(shape_of(other) == shape for other in split.outputs)
        and shape_of(packed)[1:] == shape_of(bias) == columns
    )


def _products(
    op: Op, rows: ir.Value, weight: ir.Value, bias: ir.Value, part: Any, **bound: Any
) -> list[ir.Value]:
    count = len(part.producer().outputs)

    def parts_of(whole: ir.Value | None) -> list[ir.Value]:
        if dequantizer := dequantizer_of(whole):
            pieces = zip(*map(parts_of, dequantizer.inputs), strict=True)
            return [op.DequantizeLinear(*inputs, **dequantizer.attributes) for inputs in pieces]
        return op.Split(whole, axis=-1, num_outputs=count, _outputs=count)

    products = [op.Gemm(rows, *factors) for factors in zip(parts_of(weight), parts_of(bias), strict=True)]
    return [reshaped(op, product, shape_of(part)) for product in products] if "target" in bound else products


UNPACK_QKV = [RewriteRule(packed, _products, _is_cut_by_columns) for packed in (_qkv, _gated)]
