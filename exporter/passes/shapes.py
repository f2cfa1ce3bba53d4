"""Read the static shapes of a graph."""

import math

import onnx

Shapes = dict[str, tuple[int, ...]]


def shape_of(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)


def largest_tensor(model: onnx.ModelProto) -> int:
    return max(math.prod(shape_of(value)) for value in (*model.graph.value_info, *model.graph.output))


def shapes_in(graph: onnx.GraphProto) -> Shapes:
    return {value.name: shape_of(value) for value in graph.value_info}
