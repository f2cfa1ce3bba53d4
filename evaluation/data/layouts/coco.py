"""COCO JSON: polygons and run-length masks."""

import re
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Discriminator, Field, NonNegativeInt, Tag

from ....runtime.errors import InputError
from ....runtime.extras import require
from ....runtime.sizes import Size, format_size
from ..documents import parse_as, read_json
from ..names import some
from ..shapes import Coordinate, Drawing, Shape, blank, checked_size
from .files import ANY_SPLIT, ImageFinder, choose_split, report_unlabelled
from .layout import Layout, Pair, Split


class _Entry(BaseModel):
    # Ids are numbers from most tools, and text from some.
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)


class _Image(_Entry):
    id: str
    file_name: str
    height: int | None = None
    width: int | None = None


class _Category(_Entry):
    id: int
    name: str = Field(min_length=1)
    supercategory: str | None = None


class _Runs(_Entry):
    size: tuple[int, int]
    counts: list[NonNegativeInt] | str


_Segmentation = Annotated[
    Annotated[_Runs, Tag("RLE")] | Annotated[list[list[Coordinate]], Tag("polygons")],
    Discriminator(lambda value: "RLE" if isinstance(value, dict) else "polygons"),
]


class _Annotation(_Entry):
    image_id: str
    category_id: int
    segmentation: _Segmentation | None = None


class _File(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def files_in(folder: Path) -> list[Path]:
    found = sorted(path for place in (folder, folder / "annotations") for path in place.glob("[!.]*.json"))
    # COCO itself also has captions and keypoints.
    return [path for path in found if path.name.startswith("instances")] or found


def choose_file(folder: Path, split: Split) -> Path:
    found = files_in(folder)
    if len(found) == 1:
        return found[0]
    splits = [(word, f) for f in found for word in re.findall("[a-z]+", f.stem.lower()) if word in ANY_SPLIT]
    if not splits or len(dict(splits)) < len(splits):
        held = some([path.name for path in found], 5) or "no JSON file"
        raise InputError(f"{folder} holds {held}. Give --labels the COCO file to read.")
    return choose_split(dict(splits), split, "Give --labels the COCO file to read.")


def read(files: list[Path], path: Path) -> Layout:
    require("eval", "Reading COCO labels", "pycocotools")
    content = parse_as(_File, read_json(path), path, "COCO JSON with instances")
    names = {category.id: category.name for category in sorted(content.categories, key=lambda c: c.id)}
    entries = {entry.id: entry for entry in content.images}
    if len(names) < len(content.categories) or len(entries) < len(content.images):
        raise InputError(f"{path} gives two images, or two categories, the same id.")
    images = _find_images(content.images, files, path)
    sizes = {id_: checked_size(images[id_], path, e.height, e.width) for id_, e in entries.items()}
    shapes: dict[str, list[Shape]] = {id_: [] for id_ in entries}
    for annotation in content.annotations:
        if annotation.image_id not in entries:
            raise InputError(f"{path} has the image_id {annotation.image_id}, which its images do not list.")
        if annotation.category_id not in names:
            raise InputError(
                f"{path} has the category_id {annotation.category_id}, which its categories do not list."
            )
        name = names[annotation.category_id]
        where = f"{path}: a {name!r} in {entries[annotation.image_id].file_name}"
        if not annotation.segmentation:
            raise InputError(f"{where} has no segmentation. Boxes, as for detection, give no masks.")
        shapes[annotation.image_id].append(Shape(name, partial(_cover, annotation.segmentation, where)))
    # Roboflow lists the project as a category, above the real ones.
    used = {annotation.category_id for annotation in content.annotations}
    groups = {other.supercategory for other in content.categories if other.supercategory != other.name}
    listed = tuple(name for id_, name in names.items() if id_ in used or name not in groups)
    drawings = {images[id_]: Drawing(sizes[id_], shapes[id_], ordered=False) for id_ in entries}
    report_unlabelled(files, drawings, f"not in {path.name}")
    pairs = tuple(Pair(image, path) for image in sorted(drawings))
    return Layout("coco", pairs, class_names=listed, drawings=drawings)


def _find_images(entries: list[_Image], files: list[Path], path: Path) -> dict[str, Path]:
    finder, missing = ImageFinder(files), []
    found: dict[Path, _Image] = {}
    for entry in entries:
        if (image := finder.find(entry.file_name, path)) is None:
            missing.append(entry.file_name)
        elif (first := found.setdefault(image, entry)) is not entry:
            raise InputError(f"{path} lists {first.file_name} and {entry.file_name}, and both are {image}.")
    if missing or not found:
        raise InputError(
            f"{path} lists " + (f"what --images lacks: {some(missing, 5)}." if missing else "no image.")
        )
    return {entry.id: image for image, entry in found.items()}


def _cover(segmentation: _Runs | list[list[float]], where: str, size: Size) -> Image.Image:
    coco: Any = import_module("pycocotools.mask")
    if isinstance(segmentation, list):
        if any(len(polygon) % 2 for polygon in segmentation):
            raise InputError(f"{where} has a polygon with an odd number of coordinates.")
        # Fewer than three points have no area, and pycocotools would take two for a box.
        if not (polygons := [polygon for polygon in segmentation if len(polygon) >= 6]):
            return blank(size)[0]
        runs = coco.merge(coco.frPyObjects(polygons, *size))
    elif segmentation.size != size:
        raise InputError(f"{where} is {format_size(segmentation.size)}, and the image {format_size(size)}.")
    else:
        runs = segmentation.model_dump()
    damaged = InputError(f"{where} has run lengths that do not fill the image.")
    if isinstance(runs["counts"], list):
        if sum(runs["counts"]) != size[0] * size[1]:
            raise damaged
        runs = coco.frPyObjects(runs, *size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about its own use of NumPy
        try:
            pixels = coco.decode(runs)
        except ValueError:
            raise damaged from None
    if np.count_nonzero(pixels) != coco.area(runs):  # runs that stop short leave the rest unset
        raise damaged
    return Image.fromarray(pixels > 0)
