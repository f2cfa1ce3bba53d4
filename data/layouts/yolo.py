"""YOLO segmentation: a text file of polygons for each image, and a list of their classes' names."""

import logging
import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from phasebake.common.listing import IMAGE_SUFFIXES
from phasebake.runtime.errors import InputError

from ..class_table import read_class_table
from ..documents import YAML_SUFFIXES, read_text, read_yaml
from ..labels import upright_size
from ..names import told_apart
from ..shapes import Drawing, Patch, Shape, Sheet, box_corners, check_boxes
from .files import by_key, by_stem, class_file_in, list_files, respelled, some_files, stem_in
from .layout import Layout, Pair
from .paths import Disk
from .splits import split_named
from .yolo_settings import SETTINGS_FILES

logger = logging.getLogger("phasebake")

_NAME_FILES = (*SETTINGS_FILES, "classes.txt")
# Tools let a polygon stick out of the image a little. Coordinates in pixels go far beyond.
_OVERHANG = 0.5
# A class and four coordinates, which no list of names or README begins with.
_FIRST_SHAPE = re.compile(rb"\W*\d[.\d]*(?:[ \t,;]+[-+.\deE]+){4}")


def read(
    files: list[Path], images: Path, labels: Path, names: Mapping[int, str] | None, settings: Path | None
) -> Layout:
    """`names` serve where no file of them comes with the labels."""
    return _layout(_pair(files, images, labels), labels, settings or _names_near(labels), names)


def read_listed(folder_of: Mapping[Path, Path], settings: Path) -> Layout:
    """Images that a data.yaml lists. Their files are in `labels` in place of `images`, or beside them."""
    disk, texts = Disk(), {}
    for folder in dict.fromkeys(folder_of.values()):
        labels = disk.twin(folder, "images", "labels") or folder
        texts |= _pair(list_files(folder, IMAGE_SUFFIXES), folder, labels)
    if strays := [image for image in folder_of if image not in texts]:
        raise InputError(f"{settings} lists what is hidden, or no image: {some_files(strays)}.")
    return _layout({image: texts[image] for image in folder_of}, settings.parent, settings, None)


def _pair(files: list[Path], images: Path, labels: Path) -> dict[Path, Path | None]:
    photos, disk = by_stem(files, images), Disk()
    # One folder may hold several data sets, each with its own `images` and `labels`.
    folders = {image.parent for image in files} if images == labels else ()
    homes = {disk.twin(folder, "images", "labels"): folder for folder in folders}
    found = [
        path for path in list_files(labels, {".txt"}) if path.name != "classes.txt" or "classes" in photos
    ]
    texts = by_key(found, lambda path: stem_in(labels, homes.get(path.parent, path.parent) / path.name))
    texts = respelled(texts, photos)
    if alone := [
        path for key, path in texts.items() if key not in photos and is_label(path, labels != images)
    ]:
        raise InputError(f"Labels with no image in {images}: {some_files(alone)}. Rename or remove them.")
    return {image: texts.get(key) for key, image in photos.items()}


def is_label(path: Path, among_labels: bool) -> bool:
    """Of a text file that no image is named as. An empty one is a label only in a folder of labels."""
    with path.open("rb") as file:
        start = file.read(1024).replace(b"\0", b"").removeprefix(BOM_UTF8)
    return bool(_FIRST_SHAPE.match(start)) if start.strip() else among_labels


def _names_near(labels: Path) -> Path | None:
    found = class_file_in(labels, _NAME_FILES)
    is_inner = labels.name.lower() == "labels" or split_named(labels.name)
    return _names_near(labels.parent) if not found and is_inner else found


def _layout(
    texts: Mapping[Path, Path | None], place: Path, class_file: Path | None, names: Mapping[int, str] | None
) -> Layout:
    if not any(texts.values()):
        raise InputError(f"{place} holds no YOLO file that is named as an image is.")
    if class_file:
        names = read_class_table(class_file, fewest=1).names
        if class_file.suffix.lower() in YAML_SUFFIXES and "kpt_shape" in read_yaml(class_file):
            raise InputError(f"{class_file} is of a set of poses, whose keypoints give no masks.")
    elif not names:
        raise InputError(f"No data.yaml or classes.txt names the YOLO classes in {place}. Give --classes.")
    names = told_apart(names)
    boxes: list[str] = []
    drawings = {
        image: Drawing(upright_size(image), _shapes(text, names, class_file, boxes) if text else [])
        for image, text in texts.items()
    }
    check_boxes(boxes, drawings.values(), "Export polygons: YOLO segmentation.")
    if bare := [image for image, text in texts.items() if not text]:
        logger.info("Images with no YOLO file are all background: %s.", some_files(bare))
    listed = tuple(names.get(number, "") for number in range(max(names) + 1))
    pairs = tuple(Pair(image, text or image) for image, text in texts.items())
    return Layout("yolo", pairs, class_names=listed, class_file=class_file, drawings=drawings)


def _shapes(path: Path, names: Mapping[int, str], class_file: Path | None, boxes: list[str]) -> list[Shape]:
    """`boxes` gains the lines that are boxes."""
    shapes = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (fields := line.split()):
            continue
        where = f"{path}, line {number}"
        try:
            label, *coordinates = map(float, fields)
        except ValueError as error:
            raise InputError(f"{where}: write numbers such as 0.25, between spaces; {error}.") from None
        if len(coordinates) in (4, 5):  # a centre and a size, and perhaps a confidence
            x, y, width, height = coordinates[:4]
            coordinates = box_corners(x - width / 2, y - height / 2, width, height)
            boxes.append(where)
        if len(coordinates) < 6 or len(coordinates) % 2:
            raise InputError(f"{where} has {len(fields)} numbers, not a class and three or more points.")
        if outside := [value for value in coordinates if not -_OVERHANG <= value <= 1 + _OVERHANG]:
            raise InputError(f"{where} has the coordinate {outside[0]:g}. YOLO's run from 0 to 1.")
        if label not in names:
            among = f" in {class_file}" if class_file else ""
            raise InputError(f"{where} has the class {fields[0]}, which has no name{among}.")
        shapes.append(Shape(names[int(label)], partial(_cover, np.reshape(coordinates, (-1, 2)))))
    return shapes


def _cover(shares: np.ndarray, sheet: Sheet) -> Patch | None:
    # A whole pixel that was written with few decimals must not fall into the one before it.
    points = (shares * sheet.size[::-1]).round(2)
    sheet.draw.polygon(points.ravel().tolist(), fill=1, outline=1)
    return sheet.lift(points)
