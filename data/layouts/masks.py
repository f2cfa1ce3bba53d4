"""Masks and depth maps that are named as their images are: in plain folders, Cityscapes and ADE20K."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from phasebake.common.listing import IMAGE_SUFFIXES
from phasebake.common.text import folded
from phasebake.runtime.errors import InputError

from ..class_table import read_class_table
from ..names import loosely
from .files import by_key, by_stem, class_file_in, list_files, respelled, some_files, stem_in
from .layout import Layout, NoLabels, Pair

LABEL_SUFFIXES = IMAGE_SUFFIXES | {".npy"}
JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".jpe"})

# The 19 evaluated classes by their `labelIds` value, in the order of their train ids. Ids run to 33.
CITYSCAPES_CLASSES = {
    7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light",
    20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car",
    27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle",
}  # fmt: skip
ADE20K_CLASSES = 150
ADE20K_SPLITS = {"train": "training", "val": "validation"}

# Where an ending such as _L or _mask can begin. One of digits is a frame's number.
_ENDING = re.compile(r"[-_. ](?=[^\W\d_][^/]*$)")


def folder(files: list[Path], images: Path, labels: Path) -> Layout:
    if images == labels:
        return Layout("folder", _pair_in_one_folder(images), class_file=class_file_in(images))
    return Layout("folder", _pair_by_stem(files, images, labels))


def cityscapes(files: list[Path], images: Path, labels: Path) -> Layout:
    ending = "_gtFine_labelIds"
    label_files = [f for f in list_files(labels, {".png"}) if f.stem.endswith(ending)]
    # Cityscapes' own names hold their city, so its folders need not be alike on both sides.
    nested = len({folded(f.stem) for f in files}) < len(files)
    pairs = pair_by_key(
        by_key(files, lambda f: (stem_in(images, f) if nested else f.stem).removesuffix("_leftImg8bit")),
        by_key(label_files, lambda f: (stem_in(labels, f) if nested else f.stem).removesuffix(ending)),
        f"NAME{ending}.png in {labels}",
    )
    if class_file := _own_classes(labels):
        return Layout("cityscapes", pairs, class_file=class_file)
    return Layout("cityscapes", pairs, tuple(CITYSCAPES_CLASSES), tuple(CITYSCAPES_CLASSES.values()))


def _own_classes(labels: Path) -> Path | None:
    """CVAT writes any classes in Cityscapes' folders, and lists them beside `gtFine`."""
    above = (labels, *labels.parents)
    depth = next((n + 2 for n, place in enumerate(above) if place.name == "gtFine"), 1)
    found = next(filter(None, map(class_file_in, above[:depth])), None)
    if found and found.name != "label_colors.txt":  # a list of the evaluated classes gives no ids
        names = {loosely(name) for name in read_class_table(found).names.values()}
        return None if names == set(map(loosely, CITYSCAPES_CLASSES.values())) else found
    return found


def ade20k(files: list[Path], images: Path, labels: Path) -> Layout:
    names = None
    table = images.parent.parent / "objectInfo150.txt"
    if table.is_file():
        rows = table.read_text(encoding="utf-8-sig", errors="replace").strip().splitlines()[1:]
        if len(rows) == ADE20K_CLASSES:
            names = tuple(row.split("\t")[-1].split(",")[0].strip() for row in rows)
    return Layout("ade20k", _pair_by_stem(files, images, labels), tuple(range(1, ADE20K_CLASSES + 1)), names)


def pair_by_key(images: Mapping[str, Path], labels: Mapping[str, Path], expected: str) -> tuple[Pair, ...]:
    labels, faults = respelled(labels, images), []
    if alone := [path for key, path in images.items() if key not in labels]:
        faults.append(f"Images with no label ({expected}): {some_files(alone)}.")
    if alone := [path for key, path in labels.items() if key not in images]:
        faults.append(f"Labels with no image: {some_files(alone)}.")
    if faults or not images:
        raise InputError(" ".join(faults) or f"There are no labels ({expected}).")
    return tuple(Pair(path, labels[key]) for key, path in images.items())


def _beginnings(name: str) -> list[str]:
    """The name less each ending that it may have."""
    return [name[: found.start()] for found in _ENDING.finditer(name)]


def _pair_by_stem(files: list[Path], images: Path, labels: Path) -> tuple[Pair, ...]:
    # One folder may lie inside the other.
    label_files = list_files(labels, LABEL_SUFFIXES, report=True)
    if labels.is_relative_to(images):
        files = [f for f in files if not f.is_relative_to(labels)]
    elif images.is_relative_to(labels):
        label_files = [f for f in label_files if not f.is_relative_to(images)]
    return _pair_despite_endings(by_stem(files, images), by_stem(label_files, labels), labels)


def _pair_in_one_folder(both: Path) -> tuple[Pair, ...]:
    files = list_files(both, LABEL_SUFFIXES)
    stems = {path: stem_in(both, path) for path in files}
    exact = [path for path in files if path.suffix.lower() not in JPEG_SUFFIXES]
    ending = _commonest_ending([stems[path] for path in exact], set(stems.values()))
    masks = {path for path in exact if _ends_in(ending, stems[path])}
    photos = [path for path in files if path not in masks]
    # With no ending, any PNG may be a mask. But JPEG and PNG photos also share a folder, under other names.
    names = [
        {folded(name) for p in kind for name in (stems[p], *_beginnings(stems[p]))}
        for kind in (masks, photos)
    ]
    if not names[0] & names[1]:
        raise NoLabels(
            f"Give --labels. {both} holds no labels beside its images: no masks such as NAME_mask.png, "
            "and no COCO, LabelMe or YOLO files.",
            both,
        )
    return _pair_despite_endings(by_stem(photos, both), by_stem(sorted(masks), both), both)


def _pair_despite_endings(images: dict[str, Path], labels: dict[str, Path], place: Path) -> tuple[Pair, ...]:
    ending = ""
    if not images.keys() & respelled(labels, images).keys():
        if not (ending := _commonest_ending(labels, images)):  # as in 1_sat.jpg and 1_mask.png
            starts = {start for key in labels for start in _beginnings(key)}
            images = _without(_commonest_ending(images, starts | labels.keys()), images)
            ending = _commonest_ending(labels, images)
        labels = _without(ending, labels)
    expected = f"NAME{ending}" if ending else "a file of the same name"
    return pair_by_key(images, labels, f"{expected} in {place}")


def _commonest_ending(longer: Collection[str], shorter: Collection[str]) -> str:
    known = set(map(folded, shorter))
    counts = Counter(
        key[len(start) :] for key in longer for start in _beginnings(key) if folded(start) in known
    )
    return max(counts, key=counts.__getitem__, default="")


def _ends_in(ending: str, key: str) -> bool:
    return key.lower().endswith(ending.lower())


def _without(ending: str, files: dict[str, Path]) -> dict[str, Path]:
    keys = {path: key[: len(key) - len(ending) * _ends_in(ending, key)] for key, path in files.items()}
    return by_key(keys, keys.__getitem__)
