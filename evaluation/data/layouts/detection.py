"""Tell from `--images` and `--labels` which layout they are in."""

import re
from collections.abc import Mapping
from pathlib import Path

from ....runtime.errors import InputError
from ..documents import YAML_SUFFIXES
from . import coco, labelme, masks, voc, yolo
from .files import ANY_SPLIT, choose_split, existing_folder, image_files, list_files, stem_in
from .layout import Layout, Split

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
    images, labels, settings = existing_folder(images), labels and labels.expanduser().absolute(), None
    if labels and labels.is_file():
        if name in ("auto", "coco") and labels.suffix.lower() == ".json":
            return coco.read(image_files(images), labels)
        if name not in ("auto", "yolo") or labels.suffix.lower() not in YAML_SUFFIXES:
            raise InputError(f"--labels takes a folder, COCO's JSON file or YOLO's YAML file; got {labels}.")
        name, settings, labels = "yolo", labels, None
    elif labels and not labels.is_dir():
        raise InputError(f"There is no folder or file {labels}.")
    given = None if labels == images else labels

    if name in ("auto", "voc") and (found := voc.find_masks(images, given)):
        return voc.read(images, found, None if given == found else split)
    if name == "voc":
        raise InputError(f"There is no folder {voc.MASKS} in {labels or images}.")
    settings = settings or (yolo.settings_in(images) if name in ("auto", "yolo") and not given else None)
    if settings and settings.parent == images:
        return yolo.read_split(settings, split)
    if name in ("auto", "cityscapes") and (images / "leftImg8bit").is_dir():
        labels = labels / "gtFine" / split if labels and (labels / "gtFine").is_dir() else labels
        images = images / "leftImg8bit" / split
    elif name in ("auto", "ade20k") and _is_like_ade20k(images, bool(given) or name == "ade20k"):
        images, labels = images / "images" / masks.ADE20K_SPLITS[split], given
    elif not given and name in ("auto", "coco") and any(images.glob("annotations/*.json")):
        # The splits can have images of one name, such as the frames of two videos.
        own = len(coco.files_in(images)) > 1 and _has(images, "images")
        folder = _inside_root(images / "images", split) if own else images
        return coco.read(image_files(folder), coco.choose_file(images, split))
    elif not given and images.name != "leftImg8bit" and not _is_like_ade20k(images.parent, False):
        images, labels = _inside_root(images, split), None

    files = image_files(images)
    if name == "cityscapes" or (name == "auto" and all(f.stem.endswith("_leftImg8bit") for f in files)):
        return masks.cityscapes(files, labels or _needed_twin(images, "leftImg8bit", "gtFine"))
    if name == "ade20k" or (name == "auto" and all(re.fullmatch(r"ADE_[a-z]+_\d+", f.stem) for f in files)):
        return masks.ade20k(files, images, labels or _needed_twin(images, "images", "annotations"))
    labels = labels or _labels_near(images)
    name = _kind(files, images, labels) if name == "auto" else name
    if name == "coco":
        return coco.read(files, coco.choose_file(labels, split))
    if name == "labelme":
        return labelme.read(files, images, labels)
    if name == "yolo":
        return yolo.read(files, images, labels, yolo_names, settings)
    return masks.folder(files, images, labels)


def _has(folder: Path, *parts: str) -> bool:
    return folder.joinpath(*parts).is_dir()


def _is_like_ade20k(root: Path, labels_elsewhere: bool) -> bool:
    return any(
        _has(root, "images", split) and (labels_elsewhere or _has(root, "annotations", split))
        for split in masks.ADE20K_SPLITS.values()
    )


def _inside_root(folder: Path, split: Split) -> Path:
    """The split's images, below any folders such as train/images or images/train."""
    splits = {
        f.name.lower(): f for f in sorted(folder.iterdir()) if f.is_dir() and f.name.lower() in ANY_SPLIT
    }
    if splits:
        return _inside_root(choose_split(splits, split, "Give --images the folder to read."), split)
    if _has(folder, "images") and any(_has(folder, name) for name in _LABEL_FOLDERS):
        return _inside_root(folder / "images", split)
    return folder


def _labels_near(images: Path) -> Path:
    """The folder that mirrors `images` or `images/SPLIT`, or else that of the images themselves."""
    twins = (_twin(images, "images", name) for name in _LABEL_FOLDERS if "images" in images.parts[-2:])
    return next((twin for twin in twins if twin and twin.is_dir()), images)


def _twin(images: Path, part: str, replacement: str) -> Path | None:
    above = next((parent for parent in (images, *images.parents) if parent.name == part), None)
    return above and above.with_name(replacement) / images.relative_to(above)


def _needed_twin(images: Path, part: str, replacement: str) -> Path:
    if twin := _twin(images, part, replacement):
        return twin
    raise InputError(f"Give --labels: {images} is not inside a folder named {part}.")


def _kind(files: list[Path], images: Path, labels: Path) -> str:
    """Masks in a folder of their own win over any other files that lie among them."""
    held = list_files(labels, masks.LABEL_SUFFIXES | {".json", ".txt"})
    if labels != images:
        own = {
            f.suffix.lower() for f in held if not (f.is_relative_to(images) and images.is_relative_to(labels))
        }
        if own & (masks.LABEL_SUFFIXES - masks.JPEG_SUFFIXES):
            return "folder"
    stems = {stem_in(images, path) for path in files}
    named_alike = {path.suffix.lower() for path in held if stem_in(labels, path) in stems}
    if ".json" in named_alike:
        return "labelme"
    if ".txt" in named_alike:
        return "yolo"
    return "coco" if coco.files_in(labels) else "folder"
