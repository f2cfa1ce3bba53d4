"""Labels that are shapes, and the mask that they make."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field

from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.errors import InputError

from .labels import upright_size
from .names import BACKGROUND, some

logger = logging.getLogger("phasebake")

Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Point = tuple[float, float]


class Patch(NamedTuple):
    """A shape's pixels within its own box."""

    top: int
    left: int
    covered: np.ndarray


class Sheet:
    """Where one image's shapes are drawn, one at a time. Each is lifted off before the next."""

    def __init__(self, size: Size) -> None:
        self.size = size

    @cached_property
    def image(self) -> Image.Image:
        return Image.new("1", (self.size[1], self.size[0]))

    @cached_property
    def draw(self) -> ImageDraw.ImageDraw:
        return ImageDraw.Draw(self.image)

    def lift(self, points: Sequence[Point] | np.ndarray, reach: float = 0) -> Patch | None:
        """What was drawn among the points, or up to `reach` from them."""
        corners = [np.min(points, axis=0) - reach - 2, np.max(points, axis=0) + reach + 2]
        left, top, right, bottom = np.clip(corners, 0, self.size[::-1]).astype(int).ravel().tolist()
        if left == right or top == bottom:
            return None
        covered = np.asarray(self.image.crop((left, top, right, bottom)))
        self.image.paste(0, (left, top, right, bottom))
        return Patch(top, left, covered)


class Shape(NamedTuple):
    name: str
    cover: Callable[[Sheet], Patch | None]


@dataclass(frozen=True)
class Drawing:
    """One image's shapes. Later ones cover earlier ones, unless their order means nothing."""

    size: Size
    shapes: list[Shape]
    ordered: bool = False
    size_is_stated: bool = False

    def mask(self, label_of: Mapping[str, int]) -> np.ndarray:
        sheet = Sheet(self.size)
        layers = [(label_of[shape.name], patch) for shape in self.shapes if (patch := shape.cover(sheet))]
        if not self.ordered:  # a small thing lies on a large one more often than under it
            layers.sort(key=lambda layer: -np.count_nonzero(layer[1].covered))
        canvas = np.full(self.size, label_of[BACKGROUND], np.int32)
        for label, (top, left, covered) in layers:
            canvas[top : top + covered.shape[0], left : left + covered.shape[1]][covered] = label
        return canvas


def box_corners(left: float, top: float, width: float, height: float) -> list[float]:
    return [left, top, left + width, top, left + width, top + height, left, top + height]


def check_boxes(boxes: Sequence[str], drawings: Iterable[Drawing], remedy: str) -> None:
    """`boxes` say where each shape is that only bounds its object."""
    if boxes and len(boxes) == sum(len(drawing.shapes) for drawing in drawings):
        raise InputError(f"{boxes[0]} is a box, as for detection, and no shape has an outline. {remedy}")
    if boxes:
        logger.warning(
            "%d of the shapes are boxes with no outline, and are filled as rectangles: %s.",
            *(len(boxes), some(boxes, 3)),
        )


def blank_drawing(image: Path, label: Path, height: int | None, width: int | None) -> Drawing:
    """Of the image's upright size, which must be the one that its label file states, if it does."""
    size = upright_size(image)
    if height and width and (height, width) != size:
        turned = " Shapes must be drawn on the image as its EXIF tag turns it." * ((width, height) == size)
        raise InputError(
            f"{image} is {format_size(size)}, but {label} says {format_size((height, width))}.{turned}"
        )
    return Drawing(size, [], size_is_stated=bool(height and width))
