"""Run a transformer's batch one view at a time, so that a CPU keeps each view's activations in its cache.

From the first attention's residual stream on, every operator that treats the views alike is repeated for each
view. The weights stay shared. Any other operator gets the views joined again. Where the batch varies, a part
is one phase of all the images.
"""

import onnx
from onnx import TensorProto, helper

from .fuse_gelu import is_plain_gemm
from .shapes import Shapes, declared, reshape_target, shapes_in

# With fewer tokens a view fits the cache anyway, and larger products are the faster.
FEWEST_TOKENS = 256
_ROUNDING = frozenset({"QuantizeLinear", "DequantizeLinear"})
_ELEMENTWISE = _ROUNDING | {
    "Add",
    "BiasGelu",
    "Cast",
    "Div",
    "Erf",
    "Mul",
    "Pow",
    "Relu",
    "Sigmoid",
    "Sub",
    "Tanh",
}


def run_view_by_view(graph: onnx.GraphProto) -> None:
    nodes, shapes = list(graph.node), shapes_in(graph)
    makers = {name: node for node in nodes for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in nodes:
        if node.op_type in _ROUNDING and node.input[0] in constants:  # an INT8 weight
            constants[node.output[0]] = constants[node.input[0]]
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    # Each stream that starts a transformer, with its number of views: `--phase-chunk` makes several.
    starts: dict[str, int] = {}
    for node in (node for node in nodes if node.op_type == "MultiHeadAttention"):
        views, tokens, _ = shapes[node.output[0]]
        while node.op_type != "LayerNormalization":
            node = makers[node.input[0]]
        if views > 1 and tokens >= FEWEST_TOKENS:
            starts[node.input[0]] = views

    parts: dict[str, list[str]] = {}
    unjoined: set[str] = set()
    del graph.node[:]

    def new_parts(name: str, views: int) -> list[str]:
        parts[name] = [f"{name}/view{view}" for view in range(views)]
        graph.value_info.extend(declared(p, types[name], _part(shapes[name], views)) for p in parts[name])
        return parts[name]

    def join(name: str) -> None:
        if name in unjoined:
            unjoined.remove(name)
            graph.node.append(helper.make_node("Concat", parts[name], [name], axis=0))

    for node in nodes:
        views = next((len(parts[name]) for name in node.input if name in parts), 0)
        if views and _treats_views_alike(node, views, parts, shapes, constants):
            inputs = [parts.get(name, [name] * views) for name in node.input]
            if node.op_type == "Reshape":
                name = f"{node.output[0]}/view_shape"
                shape = reshape_target(_part(shapes[node.output[0]], views))
                graph.initializer.append(helper.make_tensor(name, TensorProto.INT64, [len(shape)], shape))
                inputs[1] = [name] * views
            outputs = [new_parts(name, views) for name in node.output]
            unjoined.update(node.output)
            for view in range(views):
                one = helper.make_node(
                    node.op_type, [i[view] for i in inputs], [o[view] for o in outputs], domain=node.domain
                )
                one.attribute.extend(node.attribute)
                graph.node.append(one)
            continue
        for name in node.input:
            join(name)
        graph.node.append(node)
        for name in (name for name in node.output if name in starts):
            split = new_parts(name, starts[name])
            graph.node.append(helper.make_node("Split", [name], split, axis=0, num_outputs=len(split)))
    for output in graph.output:
        join(output.name)


def _part(shape: tuple[int, ...], views: int) -> tuple[int, ...]:
    return type(shape[0])(shape[0] // views), *shape[1:]


def _treats_views_alike(
    node: onnx.NodeProto,
    views: int,
    parts: dict[str, list[str]],
    shapes: Shapes,
    constants: dict[str, TensorProto],
) -> bool:
    shape = shapes.get(node.output[0])
    others = [name for name in node.input if name not in parts]
    if not shape or not all(shape) or shape[0] % views or not all(name in constants for name in others):
        return False
    split = [name for name in node.input if name in parts]
    if any(len(parts[name]) != views for name in split):
        return False
    if node.op_type == "Reshape":
        return True
    if any((len(shapes[name]), shapes[name][0]) != (len(shape), shape[0]) for name in split):
        return False
    if node.op_type in _ELEMENTWISE:
        return all(len(constants[name].dims) < len(shape) for name in others)
    if node.op_type == "MatMul" or is_plain_gemm(node):
        return split == node.input[:1] and all(len(constants[name].dims) <= 2 for name in node.input[1:2])
    if node.op_type in ("Split", "Concat", "LayerNormalization"):
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), None)
        return axis is not None and axis % len(shape) != 0 and (node.op_type != "Concat" or not others)
    return node.op_type == "MultiHeadAttention" and not others
