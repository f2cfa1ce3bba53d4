"""Labels that are shapes, and the mask that they make."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field

from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.errors import InputError

from .class_table import MAX_CLASSES, ClassTable
from .labels import upright_size
from .names import BACKGROUND, check_printable, find_name, means_void, some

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


def number_names(
    listed: Iterable[str], used: Mapping[str, Path], table: ClassTable | None, source: Path
) -> tuple[ClassTable, dict[str, int]]:
    """A table of the classes, and each name's label in it. `used` has a file for each name with a shape."""
    listed = list(dict.fromkeys(listed))
    for name, path in (dict.fromkeys(listed, source) | dict(used)).items():
        check_printable([name], path)
    if table is None:
        background = find_name(BACKGROUND, listed)
        others = (name for place, name in enumerate(listed) if place != background and not means_void(name))
        names = list(dict.fromkeys([BACKGROUND, *others]))
        if len(names) > MAX_CLASSES:
            raise InputError(f"{source} names {len(names)} classes, and the limit is {MAX_CLASSES}.")
        table = ClassTable(source, dict(enumerate(names)), {}, numbered=True)
    table = _with_background(table)
    named, label_of = dict(table.names), {}
    for name, path in ({BACKGROUND: source} | dict(used)).items():
        if (place := find_name(name, list(named.values()))) is not None:
            label_of[name] = list(named)[place]
        elif means_void(name):
            label_of[name] = max(named) + 1
            named[label_of[name]] = name
        else:
            raise InputError(
                f"{path} has the class {name!r}, which is not one of those in {table.path} "
                f"({some(list(table.names.values()), 12)})."
            )
    return replace(table, names=named, numbered=True), label_of


def _with_background(table: ClassTable) -> ClassTable:
    if find_name(BACKGROUND, list(table.names.values())) is not None:
        return table
    shift = int(0 in table.names)
    names = {0: BACKGROUND} | {label + shift: name for label, name in table.names.items()}
    return replace(table, names=names, colours={c: label + shift for c, label in table.colours.items()})
