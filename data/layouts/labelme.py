"""LabelMe: a JSON file of shapes for each image."""

import base64
import filecmp
import io
import logging
import math
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from phasebake.runtime.errors import InputError
from phasebake.runtime.images.loading import DECODING_ERRORS

from ..documents import Entry, parse_as, read_json
from ..names import loosely, means_void, some
from ..shapes import Coordinate, Drawing, Patch, Shape, Sheet, blank_drawing
from .files import by_stem, list_files, report_unlabelled, respelled
from .layout import Layout, Pair
from .paths import ImageFinder

logger = logging.getLogger("phasebake")

# In pixels, as in LabelMe's own conversion to masks.
_LINE_WIDTH, _POINT_RADIUS = 10, 5
_FEWEST_POINTS = {
    "polygon": 3, "oriented_rectangle": 4, "rectangle": 2, "circle": 2, "mask": 2,
    "line": 2, "linestrip": 2, "point": 1,
}  # fmt: skip


class _Shape(Entry):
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
    photos, finder = by_stem(files, images), ImageFinder(files, images)
    documents = respelled(by_stem(list_files(labels, {".json"}), labels), photos)
    with_namesake = {image for key, image in photos.items() if key in documents}
    label_of: dict[Path, Path] = {}
    drawings: dict[Path, Drawing] = {}
    for key, path in documents.items():
        image, document = photos.get(key), read_json(path)
        if image is None and not (isinstance(document, dict) and "shapes" in document):
            continue  # such as a COCO file that was made from them
        content = parse_as(_File, document, path, "a LabelMe file")
        named = finder.as_written(content.image_path, [path.parent])
        if image is None:
            image = named if named and named.is_relative_to(images) else finder.find(content.image_path, path)
            if image is None or not image.is_relative_to(images):
                raise InputError(f"{path} labels {content.image_path!r}, which is not in {images}.")
        # Renaming or copying files leaves `imagePath` stale. It then names nothing, or another file's image.
        elif named and named not in with_namesake and not filecmp.cmp(named, image, shallow=False):
            raise InputError(
                f"{path} is named as {image} is, but its imagePath is {named}. "
                "Give --images the folder that was labelled, or correct imagePath."
            )
        if label_of.setdefault(image, path) != path:
            raise InputError(f"{label_of[image]} and {path} both label {image}. Remove one.")
        shapes = [Shape(shape.label, partial(_cover, shape, path)) for shape in content.shapes]
        blank = blank_drawing(image, path, content.height, content.width)
        drawings[image] = replace(blank, shapes=shapes, ordered=True)
    if not drawings:
        raise InputError(f"{labels} holds no LabelMe files.")
    report_unlabelled(files, drawings, "no LabelMe file")
    names = {shape.name for drawing in drawings.values() for shape in drawing.shapes}
    listed = tuple(sorted(names, key=lambda name: (loosely(name), name)))
    spellings = Counter(loosely(name) for name in listed if not means_void(name))
    if alike := [repr(name) for name in listed if spellings[loosely(name)] > 1]:
        logger.warning(
            "These names are spelled nearly alike: %s. Each is a class, unless --classes lists one for them.",
            some(alike, 8),
        )
    pairs = tuple(Pair(*pair) for pair in sorted(label_of.items()))
    return Layout("labelme", pairs, class_names=listed, drawings=drawings)


def _cover(shape: _Shape, path: Path, sheet: Sheet) -> Patch | None:
    kind, points = shape.shape_type or "polygon", shape.points
    if kind not in _FEWEST_POINTS:
        raise InputError(f"{path} has the shape_type {kind!r}, which is none of {', '.join(_FEWEST_POINTS)}.")
    if len(points) < _FEWEST_POINTS[kind]:
        raise InputError(f"{path}: a {kind} of {shape.label!r} has only {len(points)} points.")
    x, y = points[0]
    if kind in ("circle", "point"):
        radius = math.dist(*points[:2]) if kind == "circle" else _POINT_RADIUS
        sheet.draw.circle((x, y), radius, fill=1)
        return sheet.lift(points[:1], radius)
    if kind in ("line", "linestrip"):
        sheet.draw.line(points, fill=1, width=_LINE_WIDTH)
        return sheet.lift(points, _LINE_WIDTH)
    if kind == "mask":
        sheet.image.paste(bitmap := _bitmap(shape, path), (int(x), int(y)))
        return sheet.lift([(x, y), (x + bitmap.width, y + bitmap.height)])
    if kind == "rectangle":
        sheet.draw.rectangle([*np.min(points, axis=0).tolist(), *np.max(points, axis=0).tolist()], fill=1)
    else:
        sheet.draw.polygon(points, fill=1, outline=1)
    return sheet.lift(points)


def _bitmap(shape: _Shape, path: Path) -> Image.Image:
    try:
        with Image.open(io.BytesIO(base64.b64decode(shape.mask or "")), formats=["PNG"]) as stored:
            return Image.fromarray(np.asarray(stored.getchannel(0)) > 0)
    except (*DECODING_ERRORS, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: the mask of a {shape.label!r} is not a PNG in base64.") from error
