"""COCO JSON: polygons and run-length masks."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Discriminator, Field, NonNegativeInt, Tag

from phasebake.common.listing import report_passed_over
from phasebake.runtime.base.extras import require
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.errors import InputError

from ..class_fields import are_distinct
from ..documents import Entry, parse_as, read_json
from ..names import some, told_apart
from ..shapes import Coordinate, Shape, blank_drawing, box_corners, check_boxes
from .coco_shapes import cover_polygons, cover_runs
from .files import report_unlabelled
from .layout import Layout, Pair, Split
from .paths import ImageFinder
from .splits import choose_split, nearest_split, pairs_of_split, split_below, split_mentioned, split_named

_GIVE_FILE = "Give --labels the COCO file to read."


class _Image(Entry):
    id: str
    file_name: str
    height: int | None = None
    width: int | None = None


class _Category(Entry):
    id: int
    name: str = Field(min_length=1)
    supercategory: str | None = None


class _Runs(Entry):
    size: tuple[int, int]
    counts: list[NonNegativeInt] | str


_Segmentation = Annotated[
    Annotated[_Runs, Tag("RLE")] | Annotated[list[list[Coordinate]], Tag("polygons")],
    Discriminator(lambda value: "RLE" if isinstance(value, dict) else "polygons"),
]


class _Annotation(Entry):
    image_id: str
    category_id: int
    segmentation: _Segmentation | None = None
    bbox: tuple[Coordinate, Coordinate, Coordinate, Coordinate] | Any = Field(
        None, union_mode="left_to_right"
    )
    """One that is not valid matters only where there is no outline."""


class _File(Entry):
    images: list[_Image] = Field(min_length=1)
    categories: list[_Category]
    annotations: list[_Annotation]


def files_in(folder: Path) -> list[Path]:
    places = (folder, folder / "annotations")
    found = sorted(path for place in places for path in place.glob("[!.]*.[jJ][sS][oO][nN]"))
    # COCO itself also has captions and keypoints.
    return [path for path in found if path.name.startswith("instances")] or found


def choose_file(folder: Path, images: Path, split: Split) -> Path:
    found = {path: split_mentioned(path.stem) for path in files_in(folder)}
    if len(found) != 1 and not any(found.values()):
        held = some([path.name for path in found], 5) or "no JSON file"
        raise InputError(f"{folder} holds {held}. {_GIVE_FILE}")
    asked = nearest_split(images.parts[-2 if images.name.lower() == "images" else -1 :])
    if list(found.values()) == [asked]:
        return next(iter(found))
    chosen = choose_split(found, split, _GIVE_FILE)
    if asked and asked != found[chosen] and asked in found.values() and not folder.is_relative_to(images):
        raise InputError(f"{images} is named for one split, and {chosen} for another. {_GIVE_FILE}")
    return chosen


def read(files: list[Path], folder: Path, path: Path, split: Split) -> Layout:
    """`split` is taken from a file that is not itself a split's."""
    require("eval", "Reading COCO labels", "pycocotools")
    content = parse_as(_File, read_json(path), path, "COCO JSON with instances")
    entries = {entry.id: entry for entry in content.images}
    if not all(are_distinct([one.id for one in listed]) for listed in (content.images, content.categories)):
        raise InputError(f"{path} gives two images, or two categories, the same id.")
    names = _class_names(content)
    own_split = split_mentioned(path.stem)
    if path.is_relative_to(folder):
        own_split = own_split or split_below(path, folder)
    finder = ImageFinder(files, folder, own_split or split_named(path.parent.name))
    found = _inside(_find_images(content.images, finder, folder, path), files, folder, path)
    report_unlabelled(finder.candidates, found, f"not in {path.name}")
    pairs = tuple(Pair(image, path) for image in sorted(found))
    pairs = pairs if own_split else pairs_of_split(pairs, folder, split)
    drawings = {i: blank_drawing(i, path, found[i].height, found[i].width) for i, _ in pairs}
    by_id = {found[image].id: drawing for image, drawing in drawings.items()}
    boxes: list[str] = []
    for annotation in content.annotations:
        if annotation.image_id not in entries:
            raise InputError(
                f"{path} has the image_id {annotation.image_id!r}, which its images do not list."
            )
        if annotation.category_id not in names:
            raise InputError(
                f"{path} has the category_id {annotation.category_id}, which its categories do not list."
            )
        if drawing := by_id.get(annotation.image_id):
            name = names[annotation.category_id]
            where = f"{path}: a {name!r} in {entries[annotation.image_id].file_name}"
            drawing.shapes.append(_shape(annotation, name, drawing.size, where, boxes))
    check_boxes(boxes, drawings.values(), "Export polygons or masks.")
    return Layout("coco", pairs, class_names=tuple(names.values()), drawings=drawings)


def _class_names(content: _File) -> dict[int, str]:
    # Roboflow lists the project as a category above the real ones, and one of those may have its name.
    used = {annotation.category_id for annotation in content.annotations}
    members = Counter(category.supercategory for category in content.categories)
    kept = [
        category
        for category in sorted(content.categories, key=lambda category: category.id)
        if category.id in used or members[category.name] <= (category.supercategory == category.name)
    ]
    return told_apart({c.id: c.name for c in kept}, {c.id: c.supercategory for c in kept})


def _find_images(entries: list[_Image], finder: ImageFinder, folder: Path, path: Path) -> dict[Path, _Image]:
    found: dict[Path, _Image] = {}
    missing = []
    for entry in entries:
        if (image := finder.find(entry.file_name, path)) is None:
            missing.append(entry.file_name)
        elif (first := found.setdefault(image, entry)) is not entry:
            raise InputError(f"{path} lists {first.file_name} and {entry.file_name}, and both are {image}.")
    if missing:
        raise InputError(
            f"{path} lists what --images lacks: {some(missing, 5)}. "
            f"Give the folder that these paths start from, in place of {folder}."
        )
    return found


def _inside(found: dict[Path, _Image], files: list[Path], folder: Path, path: Path) -> dict[Path, _Image]:
    inside = {image: found[image] for image in files if image in found}
    if not inside:
        raise InputError(
            f"{path} labels images in {next(iter(found)).parent}, and none in {folder}. "
            "Give --images that folder, or --labels another file."
        )
    report_passed_over(
        {image: f"in {path.name}, but not in {folder}" for image in found if image not in inside}
    )
    return inside


def _shape(annotation: _Annotation, name: str, size: Size, where: str, boxes: list[str]) -> Shape:
    outline = annotation.segmentation
    if isinstance(outline, _Runs):
        if outline.size != size:
            raise InputError(f"{where} is {format_size(outline.size)}, and the image {format_size(size)}.")
        return Shape(name, partial(cover_runs, outline.counts, where))
    if not outline or not any(outline):
        if not isinstance(annotation.bbox, tuple):
            raise InputError(f"{where} has no segmentation, and no valid box.")
        outline = [box_corners(*annotation.bbox)]
        boxes.append(where)
    return Shape(name, partial(cover_polygons, outline, where))
