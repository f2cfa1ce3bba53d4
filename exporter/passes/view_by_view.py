"""Run a transformer's batch one view at a time, so that a CPU keeps each view's activations in its cache.

From the first attention's residual stream on, every operator that treats the views alike is repeated for each
view. The weights stay shared. Any other operator gets the views joined again. Where the batch varies, a part
is one phase of all the images.
"""

from collections.abc import Sequence

import onnx_ir as ir

from .editing import add_integers, is_plain_gemm, is_weight
from .shapes import reshape_target, set_shape, shape_of

# With fewer tokens a view fits the cache anyway, and larger products are the faster.
FEWEST_TOKENS = 256
_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Pow", "Erf", "BiasGelu", "Relu", "Sigmoid", "Tanh"}
_CONVERSIONS = {"Cast", "QuantizeLinear", "DequantizeLinear"}

_Parts = dict[ir.Value | None, Sequence[ir.Value]]


def run_view_by_view(graph: ir.Graph) -> None:
    """It leaves a join after every repeated operator. Most are unused."""
    starts, tape = _first_streams(graph), ir.tape.Tape(graph)
    parts: _Parts = {}
    for node in list(graph):
        views = next((len(parts[value]) for value in node.inputs if value in parts), 0)
        if views and _treats_views_alike(node, views, parts):
            _repeat(graph, node, views, parts)
            continue
        for stream in (value for value in node.outputs if value in starts):
            settings = {"axis": 0, "num_outputs": starts[stream]}
            parts[stream] = tape.op_multi_out("Split", [stream], settings, num_outputs=starts[stream])
            _describe(parts[stream], stream)
    graph.sort()


def _first_streams(graph: ir.Graph) -> dict[ir.Value | None, int]:
    """What each attention's LayerNorm reads, with its number of views."""
    starts = {}
    for node in (node for node in graph if node.op_type == "MultiHeadAttention"):
        views, tokens, _ = shape_of(node.outputs[0])
        while node.op_type != "LayerNormalization":
            node = node.predecessors()[0]
        if views > 1 and tokens >= FEWEST_TOKENS:
            starts[node.inputs[0]] = views
    return starts


def _repeat(graph: ir.Graph, node: ir.Node, views: int, parts: _Parts) -> None:
    inputs = [parts.get(value, [value] * views) for value in node.inputs]
    if node.op_type == "Reshape":
        inputs[1] = [add_integers(graph, reshape_target(_part_shape(node.outputs[0], views)))] * views
    copies = [
        ir.node(node.op_type, own, node.attributes, domain=node.domain, num_outputs=len(node.outputs))
        for own in zip(*inputs, strict=True)
    ]
    joins = []
    for whole, *pieces in zip(node.outputs, *(copy.outputs for copy in copies), strict=True):
        _describe(pieces, whole)
        joins.append(ir.node("Concat", pieces, {"axis": 0}))
        parts[joins[-1].outputs[0]] = pieces
    joined = [join.outputs[0] for join in joins]
    ir.convenience.replace_nodes_and_values(graph, node, [node], copies + joins, node.outputs, joined)


def _describe(pieces: Sequence[ir.Value], whole: ir.Value) -> None:
    for view, piece in enumerate(pieces):
        piece.name, piece.type = f"{whole.name}/view{view}", whole.type
        set_shape(piece, _part_shape(whole, len(pieces)))


def _part_shape(whole: ir.Value, views: int) -> tuple[int, ...]:
    first, *others = shape_of(whole)
    return type(first)(first // views), *others


def _treats_views_alike(node: ir.Node, views: int, parts: _Parts) -> bool:
    shape = shape_of(node.outputs[0])
    split = [value for value in node.inputs if value in parts]
    others = [value for value in node.inputs if value not in parts]
    if not shape or not all(shape) or shape[0] % views or not all(map(is_weight, others)):
        return False
    if any(len(parts[value]) != views for value in split):
        return False
    if node.op_type == "Reshape":
        return True
    if any((len(own), own[0]) != (len(shape), shape[0]) for own in map(shape_of, split)):
        return False
    if node.op_type in _ELEMENTWISE | _CONVERSIONS:
        return all(len(shape_of(value)) < len(shape) for value in others)
    if node.op_type == "MatMul" or is_plain_gemm(node):
        return split == [node.inputs[0]] and len(shape_of(node.inputs[1])) <= 2
    if node.op_type in ("Split", "Concat", "LayerNormalization"):
        axis = node.attributes.get_int("axis", 0)
        return axis % len(shape) != 0 and (node.op_type != "Concat" or not others)
    return node.op_type == "MultiHeadAttention" and not others
