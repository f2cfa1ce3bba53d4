"""Write each traced attention node in the form that a target fuses."""

import onnx
from onnx import helper

from ...runtime.bundle.manifest import Target
from ..vit.layers import ATTENTION_DOMAIN
from .fuse_gelu import ORT_DOMAIN
from .shapes import shapes_in


def count_attention(model: onnx.ModelProto) -> int:
    return sum(node.domain == ATTENTION_DOMAIN for node in model.graph.node)


def lower_attention(graph: onnx.GraphProto, target: Target) -> None:
    nodes, shapes = list(graph.node), shapes_in(graph)
    del graph.node[:]
    for node in nodes:
        if node.domain != ATTENTION_DOMAIN:
            graph.node.append(node)
            continue
        heads = helper.get_node_attr_value(node, "heads")
        if target == "ort":
            fused = helper.make_node(
                "MultiHeadAttention",
                node.input,
                node.output,
                node.name,
                domain=ORT_DOMAIN,
                num_heads=heads,
                scale=1.0,
            )
            graph.node.append(fused)
        else:
            _append_plain_attention(graph, node, heads, shapes[node.output[0]])


def _append_plain_attention(
    graph: onnx.GraphProto, node: onnx.NodeProto, heads: int, shape: tuple[int, ...]
) -> None:
    """MatMul, Softmax, MatMul with nothing between them: the pattern that TensorRT fuses."""
    batch, tokens, width = shape

    def add(op: str, name: str, *inputs: str, **attributes: list[int] | int) -> str:
        output = f"{node.name}/{name}"
        graph.node.append(helper.make_node(op, inputs, [output], output, None, None, None, **attributes))
        return output

    def constant(name: str, values: list[int]) -> str:
        graph.initializer.append(
            helper.make_tensor(f"{node.name}/{name}", onnx.TensorProto.INT64, [len(values)], values)
        )
        return f"{node.name}/{name}"

    by_head = constant("by_head", [batch, tokens, heads, width // heads])
    layouts = {"query": [0, 2, 1, 3], "key": [0, 2, 3, 1], "value": [0, 2, 1, 3]}
    query, key, value = (
        add("Transpose", name, add("Reshape", f"{name}_heads", source, by_head), perm=layout)
        for source, (name, layout) in zip(node.input, layouts.items(), strict=True)
    )
    weights = add("Softmax", "weights", add("MatMul", "logits", query, key), axis=-1)
    mixed = add("Transpose", "by_token", add("MatMul", "mixed", weights, value), perm=[0, 2, 1, 3])
    graph.node.append(
        helper.make_node("Reshape", [mixed, constant("merged", list(shape))], node.output, node.name)
    )
