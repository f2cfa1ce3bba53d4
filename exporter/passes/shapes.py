"""Read and write the shapes of a graph. They are static, but for lengths in proportion to the batch."""

import math
import re
from collections.abc import Sequence

import onnx
from onnx import helper

BATCH = "batch"

Shapes = dict[str, tuple[int, ...]]
"""An unknown length is 0."""


class PerImage(int):
    """A length that is this many for each image of the batch."""

    @property
    def name(self) -> str:
        return BATCH if self == 1 else f"{self}*{BATCH}"


def shape_of(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    def length(dim: onnx.TensorShapeProto.Dimension) -> int:
        named = re.fullmatch(rf"(?:(\d+)\*)?{BATCH}", dim.dim_param)
        return PerImage(named[1] or 1) if named else dim.dim_value

    return tuple(map(length, value.type.tensor_type.shape.dim))


def declared(name: str, element_type: int, shape: Sequence[int]) -> onnx.ValueInfoProto:
    """The inverse of `shape_of`."""
    dims = [length.name if isinstance(length, PerImage) else length for length in shape]
    return helper.make_tensor_value_info(name, element_type, dims)


def shape_with(shape: Sequence[int], images: int) -> tuple[int, ...]:
    return tuple(length * images if isinstance(length, PerImage) else length for length in shape)


def reshape_target(shape: Sequence[int]) -> list[int]:
    return [-1 if isinstance(length, PerImage) else length for length in shape]


def largest_tensor(model: onnx.ModelProto, images: int) -> int:
    values = (*model.graph.value_info, *model.graph.output)
    return max(math.prod(shape_with(shape_of(value), images)) for value in values)


def shapes_in(graph: onnx.GraphProto) -> Shapes:
    return {value.name: shape_of(value) for value in graph.value_info}
