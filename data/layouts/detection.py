"""Tell from `--images` and `--labels` which layout they are in."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from phasebake.common.listing import IMAGE_SUFFIXES
from phasebake.common.text import folded
from phasebake.runtime.errors import InputError

from ..documents import YAML_SUFFIXES
from . import coco, labelme, masks, voc, yolo
from .files import class_file_in, existing_folder, image_files, list_files, stem_in
from .layout import Layout, Split
from .paths import Disk, tidy
from .splits import GIVE_FOLDER, choose_split, pairs_of_split, split_folders
from .yolo_settings import SETTINGS_FILES, listed_images

LAYOUT_NAMES = ("auto", "folder", "coco", "yolo", "labelme", "voc", "cityscapes", "ade20k")
_LABEL_FOLDERS = ("labels", "masks")


def find_layout(
    images: Path,
    labels: Path | None,
    split: Split,
    name: str = "auto",
    yolo_names: Mapping[int, str] | None = None,
) -> Layout:
    """`split` is the one taken where the paths are those of a whole data set."""
    if name not in LAYOUT_NAMES:
        raise InputError(f"--layout must be one of {', '.join(LAYOUT_NAMES)}; got {name!r}.")
    images, labels, settings = existing_folder(images), labels and tidy(labels), None
    if labels and labels.is_file():
        if name in ("auto", "coco") and labels.suffix.lower() == ".json":
            return coco.read(image_files(images), images, labels, split)
        if name not in ("auto", "yolo") or labels.suffix.lower() not in YAML_SUFFIXES:
            raise InputError(f"--labels takes a folder, COCO's JSON file or YOLO's YAML file; got {labels}.")
        name, settings, labels = "yolo", labels, None
    elif labels and not labels.is_dir():
        raise InputError(f"There is no folder or file {labels}.")
    given = None if labels == images else labels

    if name in ("auto", "voc") and (found := voc.find_masks(images, given)):
        return voc.read(images, found, split, masks_are_given=given == found)
    if name == "voc":
        raise InputError(f"There is no folder {voc.MASKS} in {labels or images}.")
    settings = settings or (_settings_near(images, given) if name in ("auto", "yolo") else None)
    if settings and (listed := listed_images(settings, images, split)):
        return yolo.read_listed(listed, settings)
    if name in ("auto", "cityscapes") and (photos := _cityscapes_photos(images)):
        images = _inside_root(photos, split)
        if labels and (labels / "gtFine").is_dir():
            labels = labels / "gtFine" / images.relative_to(photos)
    elif name in ("auto", "ade20k") and _is_like_ade20k(images, bool(given) or name == "ade20k"):
        images, labels = images / "images" / masks.ADE20K_SPLITS[split], given
    elif not given and name in ("auto", "coco") and coco.files_in(images / "annotations"):
        return coco.read(image_files(images), images, coco.choose_file(images, images, split), split)
    elif not given:
        images, labels = _inside_root(images, split), None

    files = image_files(images)
    if name == "cityscapes" or (name == "auto" and all(f.stem.endswith("_leftImg8bit") for f in files)):
        found = masks.cityscapes(files, images, labels or _needed_twin(images, "leftImg8bit", "gtFine"))
    elif name == "ade20k" or (name == "auto" and all(re.fullmatch(r"ADE_[a-z]+_\d+", f.stem) for f in files)):
        found = masks.ade20k(files, images, labels or _needed_twin(images, "images", "annotations"))
    else:
        labels = labels or _labels_near(images)
        name = _kind(files, images, labels) if name == "auto" else name
        if name == "coco":
            return coco.read(files, images, coco.choose_file(labels, images, split), split)
        if name == "labelme":
            found = labelme.read(files, images, labels)
        elif name == "yolo":
            found = yolo.read(files, images, labels, yolo_names, settings)
        else:
            found = masks.folder(files, images, labels)
    return replace(found, pairs=pairs_of_split(found.pairs, images, split))


def _settings_near(images: Path, given: Path | None) -> Path | None:
    """A root's data.yaml, which also holds for its `images` and `labels`."""
    if not given and (found := class_file_in(images, SETTINGS_FILES)):
        return found
    found = folded(images.name) == "images" and class_file_in(images.parent, SETTINGS_FILES)
    if not found or given not in (None, labels := _labels_near(images)):
        return None
    return found if _kind(list_files(images, IMAGE_SUFFIXES), images, labels) == "yolo" else None


def _cityscapes_photos(root: Path) -> Path | None:
    return next((f for f in (root / "leftImg8bit", root / "imgsFine/leftImg8bit") if f.is_dir()), None)


def _is_like_ade20k(root: Path, labels_elsewhere: bool) -> bool:
    return any(
        (root / "images" / split).is_dir() and (labels_elsewhere or (root / "annotations" / split).is_dir())
        for split in masks.ADE20K_SPLITS.values()
    )


def _inside_root(folder: Path, split: Split) -> Path:
    """The split's images, below any folders such as train/images or images/train."""
    if splits := split_folders(folder):
        return _inside_root(choose_split(splits, split, GIVE_FOLDER), split)
    images = Disk().follow(folder, ["images"])
    if images and images.is_dir() and _labels_near(images) != images:
        return _inside_root(images, split)
    return folder


def _labels_near(images: Path) -> Path:
    """The folder that mirrors `images` or `images/SPLIT`, or else that of the images themselves."""
    names = _LABEL_FOLDERS if "images" in map(folded, images.parts[-2:]) else ()
    return next(filter(None, (Disk().twin(images, "images", name) for name in names)), images)


def _needed_twin(images: Path, part: str, replacement: str) -> Path:
    # CVAT puts leftImg8bit inside a folder of its own.
    for other in (replacement, f"../{replacement}"):
        if twin := Disk().twin(images, part, other):
            return twin
    raise InputError(f"Give --labels: there is no folder like {images} with {replacement} for {part}.")


def _kind(files: list[Path], images: Path, labels: Path) -> str:
    """Masks in a folder of their own win over any other files that lie among them."""
    held = list_files(labels, masks.LABEL_SUFFIXES | {".json", ".txt"})
    if labels != images:
        own = {
            f.suffix.lower() for f in held if not (f.is_relative_to(images) and images.is_relative_to(labels))
        }
        if own & (masks.LABEL_SUFFIXES - masks.JPEG_SUFFIXES):
            return "folder"
    stems = {folded(stem_in(images, path)) for path in files}
    named_alike = {path.suffix.lower() for path in held if folded(stem_in(labels, path)) in stems}
    if ".json" in named_alike:
        return "labelme"
    if ".txt" in named_alike:
        return "yolo"
    if coco.files_in(labels):
        return "coco"
    # Files of YOLO's that no image is named as are still to be reported as such.
    texts = (path for path in held if path.suffix.lower() == ".txt")
    return "yolo" if any(yolo.is_label(path, False) for path in texts) else "folder"
