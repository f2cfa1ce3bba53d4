"""Images that come with no labels, and the signs that some lie where they were not looked for."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from phasebake.runtime.errors import InputError

from .labels import upright_size
from .layouts.files import image_files, some_files
from .layouts.masks import JPEG_SUFFIXES, beginnings

logger = logging.getLogger("phasebake")

_LABEL_SUFFIXES = (".png", ".tif", ".tiff", ".npy", ".txt", ".json")


def unlabelled_images(folder: Path, on_request: bool, report: bool = True) -> list[Path]:
    """`on_request`: the user has said that no labels are to be read."""
    files = image_files(folder, report)
    for path in files:
        upright_size(path)  # names a damaged file before any slow work
    if suspects := _like_labels(files):
        doubt = (
            f"{len(suspects)} of the {len(files)} images in {folder} look like labels, by their names or "
            f"their single channel: {some_files(suspects)}."
        )
        if not on_request:
            raise InputError(
                f"{doubt} Give --images the photos' own folder, and --labels that of the labels. "
                "If they are all photos, give --no-labels."
            )
        logger.warning("%s They are measured as photos.", doubt)
    if not on_request:
        beside = _folders_with_namesake(folder, files[0])
        logger.warning(
            "No labels were given or found for %s, so only flicker is measured. %s",
            folder,
            f"{' and '.join(map(str, beside))} may hold labels: if so, give --labels."
            if beside
            else "If you have labels, give --labels.",
        )
    return files


def _like_labels(files: Sequence[Path]) -> list[Path]:
    """Lossless files that are named after other images, or that have one channel among colour photos."""
    stems, plain = Counter(path.stem for path in files), set(filter(_has_one_channel, files))
    found = [
        path
        for path in files
        if path.suffix.lower() not in JPEG_SUFFIXES
        if stems[path.stem] > 1
        or any(start in stems for start in beginnings(path.stem))
        or (path in plain and len(plain) < len(files))
    ]
    # A few are chance, where a set of labels makes up a third of the files or more.
    return found if 4 * len(found) >= len(files) else []


def _has_one_channel(path: Path) -> bool:
    with Image.open(path) as image:
        return len(image.getbands()) == 1


def _folders_with_namesake(folder: Path, image: Path) -> list[Path]:
    names = [image.relative_to(folder).with_suffix(suffix) for suffix in _LABEL_SUFFIXES]
    others = (other for other in sorted(folder.parent.glob("*")) if other.name != folder.name)
    # Path.is_file would raise in a folder that may not be read.
    return [other for other in others if any(os.path.isfile(other / name) for name in names)]  # noqa: PTH113
