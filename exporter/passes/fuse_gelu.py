"""Turn each Gemm and the five operators of its GELU into MatMul and ONNX Runtime's BiasGelu.

ONNX Runtime's own fusion does not match the order of the products that torch.onnx writes, and onnxscript's
misses the constant as FP16 rounds it.
"""

import onnx_ir as ir
from onnxscript.rewriter import RewriteRule, pattern

from .editing import ORT_DOMAIN, Op, is_plain_gemm


def _traced(op: Op, rows: ir.Value, weight: ir.Value, bias: ir.Value) -> ir.Value:
    x = op.Gemm(rows, weight, bias, _outputs=["x"])
    return x * (0.5 * (op.Erf(x / pattern.Constant(2**0.5, rel_tol=1e-3)) + 1.0))


def _fused(op: Op, rows: ir.Value, weight: ir.Value, bias: ir.Value, x: ir.Value) -> ir.Value:
    product = op.MatMul(rows, weight)
    product.type, product.shape = x.type, x.shape
    return op.BiasGelu(product, bias, _domain=ORT_DOMAIN)


FUSE_GELU = RewriteRule(_traced, _fused, lambda _context, x, **_: is_plain_gemm(x.producer()))
