"""Pascal VOC's folders, which CVAT and LabelMe also write."""

from pathlib import Path

from ....runtime.errors import InputError
from ....runtime.media.listing import report_passed_over
from .files import (
    by_stem,
    choose_split,
    class_file_in,
    image_files,
    list_files,
    read_list,
    report_unlabelled,
    written_parts,
)
from .layout import Layout, Split
from .masks import LABEL_SUFFIXES, pair_by_key

IMAGES, MASKS = "JPEGImages", "SegmentationClass"


def find_masks(images: Path, labels: Path | None) -> Path | None:
    """The folder of masks, if the paths are VOC's."""
    if labels and labels.name == MASKS:
        return labels
    root = labels or (images.parent if images.name == IMAGES else images)
    return root / MASKS if (root / MASKS).is_dir() else None


def read(images: Path, masks: Path, split: Split | None) -> Layout:
    """With no split, every mask is taken."""
    root = masks.parent
    if images == root and (root / IMAGES).is_dir():
        images = root / IMAGES
    elif images == root and split:
        raise InputError(f"{root} has no {IMAGES}. Give it as --labels, and the images' folder as --images.")
    files = list_files(masks, LABEL_SUFFIXES, report=True)
    # LabelMe can write each mask in both forms.
    labels = by_stem((f for f in files if f.suffix != ".npy" or not f.with_suffix(".png").exists()), masks)
    photos = by_stem((f for f in image_files(images) if not f.is_relative_to(masks)), images)
    lists = {path.stem.lower(): path for path in sorted(root.glob("ImageSets/Segmentation/[!.]*.txt"))}
    if split and lists:
        chosen = choose_split(lists, split, f"To take every mask, give --labels {masks}.")
        listed = ["/".join(written_parts(line)) for line in read_list(chosen)]
        labels = {key: labels[key] for key in listed if key in labels}
        if not labels:
            raise InputError(
                f"{chosen} lists none of the masks in {masks}. Write a name a line, with no suffix."
            )
        report_passed_over({Path(k): f"in {chosen.name}, with no mask" for k in listed if k not in labels})
    elif not labels:
        raise InputError(f"{masks} holds no masks.")
    else:
        report_unlabelled(photos.values(), {photos.get(key, masks) for key in labels}, "no mask")
    pairs = pair_by_key({key: path for key, path in photos.items() if key in labels}, labels, str(masks))
    return Layout("voc", pairs, class_file=class_file_in(root), class_file_is_optional=split is None)
