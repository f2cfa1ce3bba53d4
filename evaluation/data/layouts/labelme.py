"""LabelMe: a JSON file of shapes for each image."""

import base64
import io
import math
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from ....runtime.errors import InputError
from ....runtime.media.images import DECODING_ERRORS
from ....runtime.sizes import Size
from ..documents import parse_as, read_json
from ..names import loosely
from ..shapes import Coordinate, Drawing, Shape, blank, checked_size
from .files import ImageFinder, by_stem, list_files, report_unlabelled, stem_in
from .layout import Layout, Pair

# In pixels, as in LabelMe's own conversion to masks.
_LINE_WIDTH, _POINT_RADIUS = 10, 5
_FEWEST_POINTS = {
    "polygon": 3, "oriented_rectangle": 4, "rectangle": 2, "circle": 2, "mask": 2,
    "line": 2, "linestrip": 2, "point": 1,
}  # fmt: skip


class _Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    label: str = Field(min_length=1)
    points: list[tuple[Coordinate, Coordinate]]
    shape_type: str | None = None
    mask: str | None = None


class _File(BaseModel):
    shapes: list[_Shape]
    image_path: str = Field("", alias="imagePath")
    height: int | None = Field(None, alias="imageHeight")
    width: int | None = Field(None, alias="imageWidth")


def read(files: list[Path], images: Path, labels: Path) -> Layout:
    photos, finder = by_stem(files, images), ImageFinder(files)
    label_of: dict[Path, Path] = {}
    drawings: dict[Path, Drawing] = {}
    for path in list_files(labels, {".json"}):
        # The name comes first, since `imagePath` goes stale when files are renamed.
        image, document = photos.get(stem_in(labels, path)), read_json(path)
        if image is None and not (isinstance(document, dict) and "shapes" in document):
            continue  # such as a COCO file that was made from them
        content = parse_as(_File, document, path, "a LabelMe file")
        if not (image := image or finder.find(content.image_path, path)):
            raise InputError(f"{path} labels {content.image_path!r}, which is not in {images}.")
        if label_of.setdefault(image, path) != path:
            raise InputError(f"{label_of[image]} and {path} both label {image}. Remove one.")
        shapes = [Shape(shape.label, partial(_cover, shape, path)) for shape in content.shapes]
        size = checked_size(image, path, content.height, content.width)
        drawings[image] = Drawing(size, shapes, ordered=True)
    if not drawings:
        raise InputError(f"{labels} holds no LabelMe files.")
    report_unlabelled(files, drawings, "no LabelMe file")
    names = {shape.name for drawing in drawings.values() for shape in drawing.shapes}
    listed = tuple(sorted(names, key=lambda name: (loosely(name), name)))
    pairs = tuple(Pair(*pair) for pair in sorted(label_of.items()))
    return Layout("labelme", pairs, class_names=listed, drawings=drawings)


def _cover(shape: _Shape, path: Path, size: Size) -> Image.Image:
    kind, points = shape.shape_type or "polygon", shape.points
    if kind not in _FEWEST_POINTS:
        raise InputError(f"{path} has the shape_type {kind!r}, which is none of {', '.join(_FEWEST_POINTS)}.")
    if len(points) < _FEWEST_POINTS[kind]:
        raise InputError(f"{path}: a {kind} of {shape.label!r} has only {len(points)} points.")
    image, draw = blank(size)
    x, y = points[0]
    if kind == "rectangle":
        draw.rectangle([*np.min(points, axis=0).tolist(), *np.max(points, axis=0).tolist()], fill=1)
    elif kind in ("circle", "point"):
        draw.circle((x, y), math.dist(*points[:2]) if kind == "circle" else _POINT_RADIUS, fill=1)
    elif kind in ("line", "linestrip"):
        draw.line(points, fill=1, width=_LINE_WIDTH)
    elif kind == "mask":
        image.paste(_bitmap(shape, path), (int(x), int(y)))
    else:
        draw.polygon(points, fill=1, outline=1)
    return image


def _bitmap(shape: _Shape, path: Path) -> Image.Image:
    try:
        with Image.open(io.BytesIO(base64.b64decode(shape.mask or "")), formats=["PNG"]) as stored:
            return Image.fromarray(np.asarray(stored.getchannel(0)) > 0)
    except (*DECODING_ERRORS, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: the mask of a {shape.label!r} is not a PNG in base64.") from error
