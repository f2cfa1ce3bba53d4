"""Write each traced attention node in the form that a target fuses."""

import onnx
from onnx import helper

from ...runtime.bundle.manifest import Target
from ..vit.layers import ATTENTION_DOMAIN
from .fuse_gelu import ORT_DOMAIN
from .shapes import Shapes, shapes_in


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
            _append_plain_attention(graph, node, heads, shapes)


def _append_plain_attention(graph: onnx.GraphProto, node: onnx.NodeProto, heads: int, shapes: Shapes) -> None:
    """MatMul, Softmax, MatMul with nothing between them: the pattern that TensorRT fuses."""

    def add(op: str, name: str, *inputs: str, **attributes: list[int] | int) -> str:
        output = f"{node.name}/{name}"
        graph.node.append(helper.make_node(op, inputs, [output], output, None, None, None, **attributes))
        return output

    def constant(name: str, values: list[int]) -> str:
        graph.initializer.append(
            helper.make_tensor(f"{node.name}/{name}", onnx.TensorProto.INT64, [len(values)], values)
        )
        return f"{node.name}/{name}"

    def by_head(name: str, source: str) -> str:
        batch, tokens, width = shapes[source]
        return add(
            "Reshape",
            f"{name}_heads",
            source,
            constant(f"{name}_shape", [batch, tokens, heads, width // heads]),
        )

    layouts = {"query": [0, 2, 1, 3], "key": [0, 2, 3, 1], "value": [0, 2, 1, 3]}
    query, key, value = (
        add("Transpose", name, by_head(name, source), perm=layout)
        for source, (name, layout) in zip(node.input, layouts.items(), strict=True)
    )
    weights = add("Softmax", "weights", add("MatMul", "logits", query, key), axis=-1)
    mixed = add("Transpose", "by_token", add("MatMul", "mixed", weights, value), perm=[0, 2, 1, 3])
    merged = constant("merged", list(shapes[node.output[0]]))
    graph.node.append(helper.make_node("Reshape", [mixed, merged], node.output, node.name))
