"""From a traced graph to a target's: attention in the form that it fuses, and its own tuning."""

import math

import onnx
from onnx import helper

from ...runtime.bundle.manifest import Target
from ...runtime.bundle.precisions import Precision
from ..vit.layers import ATTENTION_DOMAIN
from .fuse_gelu import ORT_DOMAIN, fuse_gelu
from .unpack_qkv import unpack_qkv
from .view_by_view import run_view_by_view


def count_attention(model: onnx.ModelProto) -> int:
    return sum(node.domain == ATTENTION_DOMAIN for node in model.graph.node)


def lower(traced: onnx.ModelProto, target: Target, precision: Precision) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(traced)
    graph = model.graph
    shapes = {value.name: shape_of(value) for value in graph.value_info}
    del graph.node[:]
    for node in traced.graph.node:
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
    del model.opset_import[:]
    model.opset_import.extend(opset for opset in traced.opset_import if opset.domain != ATTENTION_DOMAIN)
    if target == "ort":
        model.opset_import.append(helper.make_opsetid(ORT_DOMAIN, 1))
        tune_for_onnxruntime(graph, on_cpu=precision.exact)
    return onnx.shape_inference.infer_shapes(model)


def tune_for_onnxruntime(graph: onnx.GraphProto, on_cpu: bool) -> None:
    fuse_gelu(graph)
    if on_cpu:
        run_view_by_view(graph, {value.name: shape_of(value) for value in graph.value_info})
        unpack_qkv(graph)
    # ONNX Runtime warns of every constant that nothing reads.
    used = {name for node in graph.node for name in (*node.input, *node.output)}
    for entries in (graph.initializer, graph.value_info):
        for index in reversed([index for index, entry in enumerate(entries) if entry.name not in used]):
            del entries[index]


def shape_of(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)


def largest_tensor(model: onnx.ModelProto) -> int:
    return max(math.prod(shape_of(value)) for value in (*model.graph.value_info, *model.graph.output))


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
