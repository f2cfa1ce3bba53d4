"""Read and write the shapes of a graph. They are static, but for lengths in proportion to the batch."""

import math
import re
from collections.abc import Sequence

import onnx_ir as ir

BATCH = "batch"


class PerImage(int):
    """A length that is this many for each image of the batch."""

    @property
    def name(self) -> str:
        return BATCH if self == 1 else f"{self}*{BATCH}"


def shape_of(value: ir.Value | None) -> tuple[int, ...]:
    """An unknown length is 0, and an unknown shape is empty."""

    def length(dim: int | ir.SymbolicDim) -> int:
        if isinstance(dim, int):
            return dim
        named = re.fullmatch(rf"(?:(\d+)\*)?{BATCH}", dim.value or "")
        return PerImage(named[1] or 1) if named else 0

    return tuple(map(length, value.shape or ())) if value else ()


def set_shape(value: ir.Value, shape: Sequence[int | None]) -> None:
    value.shape = ir.Shape([length.name if isinstance(length, PerImage) else length for length in shape])


def shape_with(shape: Sequence[int], images: int) -> tuple[int, ...]:
    return tuple(length * images if isinstance(length, PerImage) else length for length in shape)


def reshape_target(shape: Sequence[int]) -> list[int]:
    return [-1 if isinstance(length, PerImage) else length for length in shape]


def largest_tensor(model: ir.Model, images: int) -> int:
    values = (*model.graph.initializers.values(), *(value for node in model.graph for value in node.outputs))
    return max(math.prod(shape_with(shape_of(value), images)) for value in values)
