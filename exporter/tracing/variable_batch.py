"""Take the arithmetic on shapes out of a graph that was traced with a variable batch.

torch computes each Reshape's target at run time. Here it becomes a constant with a -1, so that the runtimes
see the patterns that they fuse in a fixed graph.
"""

import numpy as np
import onnx_ir as ir

from phasebake.runtime.errors import InputError

from ..passes.editing import add_integers
from ..passes.shapes import PerImage, reshape_target, set_shape

_FIXED_INSTEAD = "Export it with --batch instead of --max-batch"
FIXES_ITS_BATCH = (
    f"The model fixes its batch when it is traced, as a loop over images does. {_FIXED_INSTEAD}."
)


def split_evenly(graph: ir.Graph) -> None:
    """torch makes a sequence of the chunks of a variable length, and TensorRT has no sequences."""
    symbol = _batch_symbol(graph)
    for node in [node for node in graph if node.op_type == "SplitToSequence"]:
        source, axis = node.inputs[0], node.attributes.get_int("axis", 0)
        if source is None or source.shape is None or isinstance(source.shape[axis], int):
            continue
        takers = list(node.outputs[0].consumers())
        whole = _length(source.shape[axis], symbol)
        shapes = [taker.outputs[0].shape for taker in takers]
        lengths = {None if shape is None else _length(shape[axis], symbol) for shape in shapes}
        part = lengths.pop()
        if lengths or not isinstance(whole, PerImage) or not isinstance(part, PerImage) or whole % part:
            raise InputError(f"The model cuts its batch into unequal parts. {_FIXED_INSTEAD}.")
        count = whole // part
        split = ir.node("Split", [source], {"axis": axis, "num_outputs": count}, num_outputs=count)
        graph.insert_before(node, split)
        for output in split.outputs:
            output.type, output.shape = source.type, takers[0].outputs[0].shape
        for taker in takers:
            taker.outputs[0].replace_all_uses_with(split.outputs[int(_constant(taker.inputs[1]).item())])
        graph.remove([*takers, node], safe=True)


def simplify_batch(graph: ir.Graph) -> None:
    (image,), symbol = graph.inputs, _batch_symbol(graph)
    values = (image, *(value for node in graph for value in node.outputs))
    shapes = {v: [_length(dim, symbol) for dim in v.shape] for v in values if v.shape is not None}
    for value, shape in shapes.items():
        set_shape(value, shape)
    for node in list(graph):
        shape = shapes.get(node.outputs[0], [None])
        known = [length for length in shape if length]
        if len(known) < len(shape):
            continue
        if node.op_type == "Reshape" and reshape_target(known).count(-1) == 1:
            node.replace_input_with(1, add_integers(graph, reshape_target(known)))
        elif node.op_type == "Slice" and _takes_all(node):
            node.op_type = "Identity"
            node.resize_inputs(1)
    graph.sort()


def _batch_symbol(graph: ir.Graph) -> str:
    (image,) = graph.inputs
    if image.shape is None or isinstance(image.shape[0], int):
        raise InputError(FIXES_ITS_BATCH)
    return str(image.shape[0])


def _length(dim: int | ir.SymbolicDim, symbol: str) -> int | None:
    if isinstance(dim, int):
        return dim
    if dim.value is None:
        return None
    one, *more = (dim.evaluate({symbol: images}) for images in (1, 2, 7))
    return PerImage(one) if isinstance(one, int) and more == [2 * one, 7 * one] else None


def _constant(value: ir.Value | None) -> np.ndarray:
    """Empty if it is computed."""
    tensor = value and ir.convenience.get_const_tensor(value)
    return np.empty(0) if tensor is None else tensor.numpy()


def _takes_all(node: ir.Node) -> bool:
    """`x[:]` is traced where the length is not known."""
    source, steps = node.inputs[0], node.inputs[4:]
    forwards = all(_constant(step).tolist() == [1] for step in steps)
    return source is not None and source.shape == node.outputs[0].shape and forwards


def measure_after_cast(graph: ir.Graph) -> None:
    """TensorRT promises nothing for a uint8 tensor but a cast."""
    users = list(graph.inputs[0].consumers())
    if cast := next((node for node in users if node.op_type == "Cast"), None):
        for node in (node for node in users if node.op_type == "Shape"):
            node.replace_input_with(0, cast.outputs[0])
        graph.sort()
