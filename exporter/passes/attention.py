"""Write each traced attention node in the form that a target fuses.

Where the logits are FP32, the values may be narrower than the queries and keys.
"""

import onnx_ir as ir
from onnxscript.rewriter import RewriteRule

from ..vit.layers import OWN_DOMAIN
from .editing import ORT_DOMAIN, Op, reshaped
from .products import matmul_with_wide_sums
from .shapes import set_shape, shape_of


def count_attention(model: ir.Model) -> int:
    return sum((node.domain, node.op_type) == (OWN_DOMAIN, "Attention") for node in model.graph)


def _traced(
    op: Op, query: ir.Value, key: ir.Value, value: ir.Value, heads: ir.Attr, wide_sums: ir.Attr
) -> ir.Value:
    return op.Attention(query, key, value, heads=heads, wide_sums=wide_sums, _domain=OWN_DOMAIN)


def _one_operator(
    op: Op, query: ir.Value, key: ir.Value, value: ir.Value, heads: ir.Attr, wide_sums: ir.Attr
) -> ir.Value:
    """It takes one type."""
    narrow = value.dtype != query.dtype
    widened = op.Cast(value, to=query.dtype) if narrow else value
    mixed = op.MultiHeadAttention(query, key, widened, num_heads=heads.value, scale=1.0, _domain=ORT_DOMAIN)
    mixed.dtype = query.dtype  # ONNX infers nothing for this operator
    return op.Cast(mixed, to=value.dtype) if narrow else mixed


def _plain_operators(
    op: Op, query: ir.Value, key: ir.Value, value: ir.Value, heads: ir.Attr, wide_sums: ir.Attr
) -> ir.Value:
    """MatMul, Softmax, MatMul with nothing between them: the pattern that TensorRT fuses."""
    narrow = value.dtype != query.dtype

    def by_head(source: ir.Value, *layout: int) -> ir.Value:
        batch, tokens, width = shape_of(source)
        shape = (batch, tokens, heads.value, width // heads.value)
        split = reshaped(op, source, shape)
        split.type = source.type
        set_shape(split, shape)  # inference would lose the batch's name
        return op.Transpose(split, perm=layout)

    def product(name: str, left: ir.Value, right: ir.Value, wide: bool) -> ir.Value:
        return (
            matmul_with_wide_sums(op, left, right, f"{query.name}/{name}") if wide else op.MatMul(left, right)
        )

    queries, keys, values = by_head(query, 0, 2, 1, 3), by_head(key, 0, 2, 3, 1), by_head(value, 0, 2, 1, 3)
    weights = op.Softmax(product("logits", queries, keys, wide_sums.value and not narrow), axis=-1)
    if narrow:
        weights = op.Cast(weights, to=value.dtype)
    mixed = product("mixed", weights, values, wide_sums.value)
    return reshaped(op, op.Transpose(mixed, perm=[0, 2, 1, 3]), shape_of(query))


ORT_ATTENTION = RewriteRule(_traced, _one_operator)
PORTABLE_ATTENTION = RewriteRule(_traced, _plain_operators)
