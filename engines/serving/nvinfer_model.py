"""A graph as DeepStream's nvinfer takes it."""

from importlib import import_module
from typing import Any

from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph, class_count

PROBABILITIES = "probabilities"
_PRODUCTS = ("Gemm", "MatMul", "Conv", "ConvTranspose", "Einsum")


def parsed_classes(bundle: Bundle, graph: Graph) -> int:
    """0 where nvinfer's own parser cannot serve: it reads a plane for each class, at the input's size."""
    manifest = bundle.manifest
    parsable = manifest.model.task == "segmentation" and manifest.output_stride == 1
    return class_count(graph.channels) if parsable and graph.channels else 0


def end_in_probabilities(model: Any, graph: Graph) -> None:
    """The parser takes one output, and gives no class where all values are under a threshold of 0 or more."""
    helper, nodes, logits = import_module("onnx.helper"), model.graph.node, "dense"
    if graph.channels == 1:
        logits = "dense/both"
        nodes.append(helper.make_node("Sub", ["dense", "dense"], ["dense/zero"]))
        nodes.append(helper.make_node("Concat", ["dense/zero", "dense"], [logits], axis=1))
    nodes.append(helper.make_node("Softmax", [logits], [PROBABILITIES], axis=1))
    del model.graph.output[1:]  # the dense map is the first
    (output,) = model.graph.output
    output.name = PROBABILITIES
    output.type.tensor_type.shape.dim[1].dim_value = class_count(graph.channels or 0)
    _drop_dead_nodes(model.graph)


def products_spoiled_by_tf32(model: Any, graph: Graph) -> int:
    """TF32 has FP32's range and FP16's digits.

    So it is exact for factors that were FP16, and fine enough for an FP16 graph's weighted means.
    """
    onnx, inner = import_module("onnx"), model.graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*inner.input, *inner.output, *inner.value_info)}
    constants = {tensor.name: tensor for tensor in inner.initializer}
    types |= {name: tensor.data_type for name, tensor in constants.items()}
    casts = (node for node in inner.node if node.op_type == "Cast")
    widened = {node.output[0] for node in casts if types.get(node.input[0]) == onnx.TensorProto.FLOAT16}

    def is_spoiled(factors: list[str]) -> bool:
        if all(types.get(name) != onnx.TensorProto.FLOAT or name in widened for name in factors):
            return False
        weights = (onnx.numpy_helper.to_array(constants[name]) for name in factors if name in constants)
        return graph.floats.exact or not any((values >= 0).all() for values in weights)

    return sum(is_spoiled(node.input[:2]) for node in inner.node if node.op_type in _PRODUCTS)


def _drop_dead_nodes(graph: Any) -> None:
    """TensorRT parses them too, and refuses the uint8 of labels that are no longer an output."""
    needed = {output.name for output in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.intersection(node.output):
            needed.update(node.input)
        else:
            del graph.node[index]
    for entries in (graph.initializer, graph.value_info):
        for index in reversed([index for index, entry in enumerate(entries) if entry.name not in needed]):
            del entries[index]
