"""Pascal VOC's folders, which CVAT and LabelMe also write."""

from collections.abc import Collection
from pathlib import Path

from phasebake.common.listing import report_passed_over
from phasebake.common.text import composed
from phasebake.runtime.errors import InputError

from .files import by_stem, class_file_in, image_files, list_files, read_list, report_unlabelled, respelled
from .layout import Layout, Split
from .masks import LABEL_SUFFIXES, pair_by_key
from .paths import written_parts
from .splits import SERVING, choose_split, pairs_of_split, report_overlap, split_named

IMAGES, MASKS = "JPEGImages", "SegmentationClass"


def find_masks(images: Path, labels: Path | None) -> Path | None:
    """The folder of masks, if the paths are VOC's."""
    if labels and labels.name == MASKS:
        return labels
    root = labels or (images.parent if images.name == IMAGES else images)
    return root / MASKS if (root / MASKS).is_dir() else None


def read(images: Path, masks: Path, split: Split, masks_are_given: bool) -> Layout:
    """Where the user gave the folder of masks, all are taken unless the lists hold both splits."""
    root = masks.parent
    if images == root and (root / IMAGES).is_dir():
        images = root / IMAGES
    elif images == root and not masks_are_given:
        raise InputError(f"{root} has no {IMAGES}. Give it as --labels, and the images' folder as --images.")
    files = list_files(masks, LABEL_SUFFIXES, report=True)
    # LabelMe can write each mask in both forms.
    labels = by_stem((f for f in files if f.suffix != ".npy" or not f.with_suffix(".png").exists()), masks)
    photos = by_stem((f for f in image_files(images) if not f.is_relative_to(masks)), images)
    labels = respelled(labels, photos)
    lists = {path: split_named(path.stem) for path in sorted(root.glob("ImageSets/Segmentation/[!.]*.txt"))}
    has_both = all(set(names) & set(lists.values()) for names in SERVING.values())
    by_list = has_both or (bool(lists) and not masks_are_given)
    if by_list:
        chosen = choose_split(lists, split, f"To take every mask, give --labels {masks}.")
        listed = _listed(chosen, labels)
        labels = {key: labels[key] for key in listed if key in labels}
        if not labels:
            raise InputError(
                f"{chosen} lists none of the masks in {masks}. Write a name a line, with no suffix."
            )
        report_passed_over({Path(k): f"in {chosen.name}, with no mask" for k in listed if k not in labels})
    else:
        report_unlabelled(photos.values(), {photos.get(key, masks) for key in labels}, "no mask")
    training = next((path for name in SERVING["train"] for path in lists if lists[path] == name), None)
    if training and split == "val":
        report_overlap(training.parent, labels.keys() & _listed(training, labels))
    pairs = pair_by_key({key: path for key, path in photos.items() if key in labels}, labels, str(masks))
    if not by_list:
        pairs = pairs_of_split(pairs, images, split)
    return Layout("voc", pairs, class_file=class_file_in(root))


def _listed(path: Path, labels: Collection[str]) -> list[str]:
    names = (composed("/".join(written_parts(line))) for line in read_list(path, labels))
    return list(respelled(dict.fromkeys(names, path), labels))
