"""Labels that are shapes, and the mask that they make."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field

from ...runtime.errors import InputError
from ...runtime.sizes import Size, format_size
from .class_table import MAX_CLASSES, ClassTable
from .labels import upright_size
from .names import BACKGROUND, find_name, loosely, means_void, some

Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Point = tuple[float, float]


class Shape(NamedTuple):
    name: str
    cover: Callable[[Size], Image.Image]
    """Its pixels in an image of that size, in mode 1."""


@dataclass(frozen=True)
class Drawing:
    """One image's shapes. Later ones cover earlier ones, unless their order means nothing."""

    size: Size
    shapes: Sequence[Shape]
    ordered: bool

    def mask(self, label_of: Mapping[str, int]) -> np.ndarray:
        layers = []
        for name, cover in self.shapes:
            covered = cover(self.size)
            if box := covered.getbbox():
                layers.append((label_of[name], box, covered.crop(box)))
        if not self.ordered:  # a small thing lies on a large one more often than under it
            layers.sort(key=lambda layer: -np.count_nonzero(layer[2]))
        canvas = Image.new("I", (self.size[1], self.size[0]), label_of[BACKGROUND])
        for layer in layers:
            canvas.paste(*layer)
        return np.asarray(canvas)


def blank(size: Size) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("1", (size[1], size[0]))
    return image, ImageDraw.Draw(image)


def checked_size(image: Path, label: Path, height: int | None, width: int | None) -> Size:
    """The image's upright size, which must be the one that its label file states, if it does."""
    size = upright_size(image)
    if height and width and (height, width) != size:
        turned = " Shapes must be drawn on the image as its EXIF tag turns it." * ((width, height) == size)
        raise InputError(
            f"{image} is {format_size(size)}, but {label} says {format_size((height, width))}.{turned}"
        )
    return size


def number_names(
    listed: Iterable[str], used: Mapping[str, Path], table: ClassTable | None, source: Path
) -> tuple[ClassTable, dict[str, int]]:
    """A table of the classes, and each name's label in it. `used` has a file for each name with a shape."""
    if table is None:
        spellings = {BACKGROUND: BACKGROUND}
        for name in listed:
            spellings.setdefault(loosely(name), name)
        names = [name for name in spellings.values() if not means_void(name)]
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
