"""Write the FP16 products whose sums must be FP32."""

import onnx_ir as ir
from onnxscript.rewriter import RewriteRule

from ..vit.layers import OWN_DOMAIN
from .editing import Op


def matmul_with_wide_sums(op: Op, left: ir.Value, right: ir.Value, name: str) -> ir.Value:
    """TensorRT reads casts around an FP16 product as its accumulator's type, and keeps the FP16 kernel."""
    factors = (op.Cast(factor, to=ir.DataType.FLOAT) for factor in (left, right))
    return op.Cast(op.MatMul(*factors, _outputs=[f"{name}/sums"]), to=ir.DataType.FLOAT16)


def _traced(op: Op, rows: ir.Value, weight: ir.Value, bias: ir.Value) -> ir.Value:
    return op.AffineWithWideSums(rows, weight, bias, _domain=OWN_DOMAIN)


def _between_casts(op: Op, rows: ir.Value, weight: ir.Value, bias: ir.Value) -> ir.Value:
    return op.Add(matmul_with_wide_sums(op, rows, weight, f"{rows.name}/{weight.name}"), bias)


# ONNX Runtime's CUDA provider sums in FP32 unasked.
ORT_WIDE_SUMS = RewriteRule(_traced, lambda op, rows, weight, bias: op.Gemm(rows, weight, bias))
PORTABLE_WIDE_SUMS = RewriteRule(_traced, _between_casts)
