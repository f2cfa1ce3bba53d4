"""YOLO segmentation: a text file of polygons for each image, and a list of their classes' names."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ....runtime.errors import InputError
from ....runtime.sizes import Size
from ..class_table import read_class_table
from ..documents import YAML_SUFFIXES, read_text, read_yaml
from ..labels import upright_size
from ..shapes import Drawing, Shape, blank
from .files import (
    ANY_SPLIT,
    SPLIT_NAMES,
    by_stem,
    class_file_in,
    image_files,
    list_files,
    read_list,
    some_files,
    written_parts,
)
from .layout import Layout, Pair, Split

logger = logging.getLogger("phasebake")

_SETTINGS_FILES = ("data.yaml", "data.yml", "dataset.yaml")
_NAME_FILES = (*_SETTINGS_FILES, "classes.txt")
# Tools let a polygon stick out of the image a little. Coordinates in pixels go far beyond.
_OVERHANG = 0.5


def settings_in(folder: Path) -> Path | None:
    return class_file_in(folder, _SETTINGS_FILES)


def read(
    files: list[Path], images: Path, labels: Path, names: Mapping[int, str] | None, settings: Path | None
) -> Layout:
    """`names` serve where no file of them comes with the labels."""
    photos = by_stem(files, images)
    texts = by_stem((f for f in list_files(labels, {".txt"}) if f.name != "classes.txt"), labels)
    if labels != images and (alone := [path for key, path in texts.items() if key not in photos]):
        raise InputError(f"Labels with no image: {some_files(alone)}.")
    found = {image: texts.get(key) for key, image in photos.items()}
    return _layout(found, labels, settings or _names_near(labels), names)


def read_split(settings: Path, split: Split) -> Layout:
    """The images that a data.yaml lists, each with its file in `labels` in place of `images`."""
    content = read_yaml(settings)
    listed = {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}
    entry = next((listed[name] for name in SPLIT_NAMES[split] if listed.get(name)), None)
    if entry is None:
        raise InputError(f"{settings} has no {split} split. Give --images the folder of images to read.")
    files = []
    for written in entry if isinstance(entry, list) else [entry]:
        place = _locate(str(written), settings, str(listed.get("path", "")))
        logger.info("The %s split is %s.", "training" if split == "train" else "validation", place)
        files += image_files(place) if place.is_dir() else [_locate(line, place) for line in read_list(place)]
    found = {image: _text_of(image, settings.parent) for image in sorted(files)}
    return _layout(found, settings.parent, settings, None)


def _locate(written: str, source: Path, root: str = "") -> Path:
    """Paths are often those of the machine that wrote them, so the longest end that is here serves."""
    parts = [part for part in written_parts(root) + written_parts(written) if part != ".."]
    ends = (source.parent.joinpath(*parts[start:]) for start in range(len(parts)))
    found = next((path for path in (*ends, source.parent / root / written) if path.exists()), None)
    if found is None:
        raise InputError(f"{source} names {written}, which is not in {source.parent}.")
    return found


def _text_of(image: Path, root: Path) -> Path | None:
    above = next((parent for parent in image.parents if parent.name == "images"), None)
    if above and not root.is_relative_to(above):
        image = above.with_name("labels") / image.relative_to(above)
    return text if (text := image.with_suffix(".txt")).is_file() else None


def _names_near(labels: Path) -> Path | None:
    found = class_file_in(labels, _NAME_FILES)
    return (
        _names_near(labels.parent) if not found and labels.name.lower() in {"labels", *ANY_SPLIT} else found
    )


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
    drawings = {
        image: Drawing(upright_size(image), _shapes(text, names, class_file) if text else [], ordered=False)
        for image, text in texts.items()
    }
    if bare := [image for image, text in texts.items() if not text]:
        logger.info("Images with no YOLO file are all background: %s.", some_files(bare))
    listed = tuple(names.get(number, "") for number in range(max(names) + 1))
    pairs = tuple(Pair(image, text or image) for image, text in texts.items())
    return Layout("yolo", pairs, class_names=listed, class_file=class_file, drawings=drawings)


def _shapes(path: Path, names: Mapping[int, str], class_file: Path | None) -> list[Shape]:
    shapes = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (fields := line.split()):
            continue
        where = f"{path}, line {number}"
        try:
            label, *coordinates = map(float, fields)
        except ValueError as error:
            raise InputError(f"{where}: write numbers such as 0.25, between spaces; {error}.") from None
        if len(coordinates) in (4, 5):
            raise InputError(f"{where} is a box, as for detection. Export polygons: YOLO segmentation.")
        if len(coordinates) < 6 or len(coordinates) % 2:
            raise InputError(f"{where} has {len(fields)} numbers, not a class and three or more points.")
        if outside := [value for value in coordinates if not -_OVERHANG <= value <= 1 + _OVERHANG]:
            raise InputError(f"{where} has the coordinate {outside[0]:g}. YOLO's run from 0 to 1.")
        if label not in names:
            among = f" in {class_file}" if class_file else ""
            raise InputError(f"{where} has the class {fields[0]}, which has no name{among}.")
        shapes.append(Shape(names[int(label)], partial(_cover, np.reshape(coordinates, (-1, 2)))))
    return shapes


def _cover(points: np.ndarray, size: Size) -> Image.Image:
    image, draw = blank(size)
    # A whole pixel that was written with few decimals must not fall into the one before it.
    draw.polygon((points * size[::-1]).round(2).ravel().tolist(), fill=1, outline=1)
    return image
