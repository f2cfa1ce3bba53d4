"""Make the linear layers that read one tensor one product, and split its result.

TensorRT would join them itself, and 10.13 on Thor is reported to do so wrongly. Our ViT has no such layers,
but a head or a user's module may. The weights are joined as the engine is built, so the file keeps one copy.
"""

from collections import defaultdict
from collections.abc import Hashable

import onnx_ir as ir

from .editing import add_integers
from .shapes import shape_of


def join_products(graph: ir.Graph) -> None:
    fixed: set[ir.Value | None] = {None, *graph.initializers.values()}
    groups: dict[Hashable, list[ir.Node]] = defaultdict(list)
    for node in graph:
        if fixed.issuperset(node.inputs):
            fixed.update(node.outputs)
        elif fixed.issuperset(node.inputs[1:]) and _is_linear(node):
            settings = ((name, attribute.value) for name, attribute in node.attributes.items())
            groups[(_origin(node.inputs[0]), node.op_type, len(node.inputs), *settings)].append(node)
    for group in groups.values():
        if len(group) > 1:
            _join(graph, group)
    graph.sort()


def _is_linear(node: ir.Node) -> bool:
    if node.op_type not in ("Gemm", "MatMul"):
        return False
    (weight, *bias), result = map(shape_of, node.inputs[1:]), shape_of(node.outputs[0])
    return len(weight) == 2 and bool(result) and all(result) and bias in ([], [result[-1:]])


def _origin(value: ir.Value | None) -> Hashable:
    """Each narrowed layer has a cast of its own."""
    maker = value and value.producer()
    return (maker.inputs[0], maker.attributes.get_int("to")) if maker and maker.op_type == "Cast" else value


def _join(graph: ir.Graph, group: list[ir.Node]) -> None:
    tape, first, results = ir.tape.Tape(graph), group[0], [node.outputs[0] for node in group]
    axes = (0 if first.attributes.get_int("transB") else 1, 0)
    factors = [
        tape.op("Concat", [node.inputs[slot] for node in group], {"axis": axes[slot - 1]})
        for slot in range(1, len(first.inputs))
    ]
    joined = tape.op(first.op_type, [first.inputs[0], *factors], first.attributes)
    widths = add_integers(graph, [shape_of(result)[-1] for result in results])
    split = ir.node("Split", [joined, widths], {"axis": -1}, num_outputs=len(group))
    ir.convenience.replace_nodes_and_values(graph, first, group, [split], results, split.outputs)
