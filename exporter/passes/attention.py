"""Write each traced attention node in the form that a target fuses."""

import onnx
from onnx import TensorProto, helper

from phasebake.runtime.bundle.manifest import Target

from ..vit.layers import OWN_DOMAIN
from .fuse_gelu import ORT_DOMAIN
from .products import matmul_with_wide_sums
from .shapes import Shapes, declared, reshape_target, shapes_in


def count_attention(model: onnx.ModelProto) -> int:
    return sum(map(_is_attention, model.graph.node))


def lower_attention(graph: onnx.GraphProto, target: Target) -> None:
    nodes, shapes = list(graph.node), shapes_in(graph)
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    del graph.node[:]
    for node in nodes:
        if not _is_attention(node):
            graph.node.append(node)
            continue
        query_type, _, value_type = (types[name] for name in node.input)
        narrow = None if value_type == query_type else value_type
        if target == "ort":
            _append_fused_attention(graph, node, narrow)
        else:
            _append_plain_attention(graph, node, narrow, shapes, types)


def _is_attention(node: onnx.NodeProto) -> bool:
    return (node.domain, node.op_type) == (OWN_DOMAIN, "Attention")


def _append_fused_attention(graph: onnx.GraphProto, node: onnx.NodeProto, narrow: int | None) -> None:
    """`narrow` is the values' type where the logits are FP32. This operator takes one type."""
    (query, key, value), (output,), heads = node.input, node.output, helper.get_node_attr_value(node, "heads")
    if narrow:
        value, output = f"{node.name}/value", f"{node.name}/mixed"
        graph.node.append(helper.make_node("Cast", [node.input[2]], [value], value, to=TensorProto.FLOAT))
    graph.node.append(
        helper.make_node(
            "MultiHeadAttention",
            [query, key, value],
            [output],
            node.name,
            domain=ORT_DOMAIN,
            num_heads=heads,
            scale=1.0,
        )
    )
    if narrow:
        graph.value_info.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, None))
        graph.node.append(helper.make_node("Cast", [output], node.output, output, to=narrow))


def _append_plain_attention(
    graph: onnx.GraphProto, node: onnx.NodeProto, narrow: int | None, shapes: Shapes, types: dict[str, int]
) -> None:
    """MatMul, Softmax, MatMul with nothing between them: the pattern that TensorRT fuses."""
    heads, wide_sums = (helper.get_node_attr_value(node, name) for name in ("heads", "wide_sums"))

    def add(op: str, name: str, *inputs: str, **attributes: list[int] | int) -> str:
        output = f"{node.name}/{name}"
        graph.node.append(helper.make_node(op, inputs, [output], output, None, None, None, **attributes))
        return output

    def product(name: str, left: str, right: str, wide_sums: bool) -> str:
        if not wide_sums:
            return add("MatMul", name, left, right)
        graph.node.extend(matmul_with_wide_sums(left, right, f"{node.name}/{name}"))
        return f"{node.name}/{name}"

    def constant(name: str, values: list[int]) -> str:
        graph.initializer.append(
            helper.make_tensor(f"{node.name}/{name}", TensorProto.INT64, [len(values)], values)
        )
        return f"{node.name}/{name}"

    def by_head(name: str, source: str) -> str:
        batch, tokens, width = shapes[source]
        shape = (batch, tokens, heads, width // heads)
        output = add("Reshape", f"{name}_heads", source, constant(f"{name}_shape", reshape_target(shape)))
        graph.value_info.append(declared(output, types[source], shape))
        return output

    layouts = {"query": [0, 2, 1, 3], "key": [0, 2, 3, 1], "value": [0, 2, 1, 3]}
    query, key, value = (
        add("Transpose", name, by_head(name, source), perm=layout)
        for source, (name, layout) in zip(node.input, layouts.items(), strict=True)
    )
    weights = add("Softmax", "weights", product("logits", query, key, wide_sums and not narrow), axis=-1)
    if narrow:
        weights = add("Cast", "narrow_weights", weights, to=narrow)
    mixed = add("Transpose", "by_token", product("mixed", weights, value, wide_sums), perm=[0, 2, 1, 3])
    merged = constant("merged", reshape_target(shapes[node.output[0]]))
    graph.node.append(helper.make_node("Reshape", [mixed, merged], node.output, node.name))
