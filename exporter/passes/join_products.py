"""Make the linear layers that read one tensor one product, and split its result.

TensorRT would join them itself, and 10.13 on Thor is reported to do so wrongly. Our ViT has no such layers,
but a head or a user's module may. The weights are joined as the engine is built, so the file keeps one copy.
"""

from collections import defaultdict
from collections.abc import Hashable

import onnx
from onnx import TensorProto, helper

from .shapes import Shapes, declared, shapes_in


def join_products(graph: onnx.GraphProto) -> None:
    shapes = shapes_in(graph) | {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    fixed = {"", *(tensor.name for tensor in graph.initializer)}
    # Each narrowed layer has a cast of its own.
    casts = {n.output[0]: (n.input[0], _setting(n, "to")) for n in graph.node if n.op_type == "Cast"}
    of_weights, others = [], []
    groups: dict[Hashable, list[onnx.NodeProto]] = defaultdict(list)
    for node in graph.node:
        if fixed.issuperset(node.input):
            fixed.update(node.output)
            of_weights.append(node)
            continue
        others.append(node)
        if _is_linear(node, fixed, shapes):
            settings = (attribute.SerializeToString() for attribute in node.attribute)
            kind = (casts.get(node.input[0], node.input[0]), node.op_type, len(node.input), *settings)
            groups[kind].append(node)

    replacements: dict[str, list[onnx.NodeProto]] = {}
    for group in (group for group in groups.values() if len(group) > 1):
        replacements |= {node.output[0]: [] for node in group}
        replacements[group[0].output[0]] = _joined(graph, group, shapes)
    if not replacements:
        return
    # The first layer now needs the weights of the last.
    nodes = of_weights + [new for node in others for new in replacements.get(node.output[0], [node])]
    read = {value.name for value in graph.output} | {name for node in nodes for name in node.input}
    del graph.node[:]
    graph.node.extend(node for node in nodes if read.intersection(node.output))


def _is_linear(node: onnx.NodeProto, fixed: set[str], shapes: Shapes) -> bool:
    if node.op_type not in ("Gemm", "MatMul") or not fixed.issuperset(node.input[1:]):
        return False
    weight, *bias = (shapes.get(name, ()) for name in node.input[1:])
    result = shapes.get(node.output[0], ())
    return len(weight) == 2 and bool(result) and all(result) and bias in ([], [result[-1:]])


def _joined(graph: onnx.GraphProto, group: list[onnx.NodeProto], shapes: Shapes) -> list[onnx.NodeProto]:
    first, outputs = group[0], [node.output[0] for node in group]
    name, widths = f"{outputs[0]}/joined", [shapes[output][-1] for output in outputs]
    factors = [f"{name}/{part}" for part in ("weight", "bias")[: len(first.input) - 1]]
    axes = (0 if _setting(first, "transB") else 1, 0)
    nodes = [
        helper.make_node("Concat", [node.input[slot + 1] for node in group], [factor], axis=axes[slot])
        for slot, factor in enumerate(factors)
    ]
    nodes.append(helper.make_node(first.op_type, [first.input[0], *factors], [name], first.name))
    nodes[-1].attribute.extend(first.attribute)
    element_type = next(v.type.tensor_type.elem_type for v in graph.value_info if v.name == outputs[0])
    graph.value_info.append(declared(name, element_type, (*shapes[outputs[0]][:-1], sum(widths))))
    graph.initializer.append(helper.make_tensor(f"{name}/widths", TensorProto.INT64, [len(widths)], widths))
    return [*nodes, helper.make_node("Split", [name, f"{name}/widths"], outputs, axis=-1)]


def _setting(node: onnx.NodeProto, name: str) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), 0)
