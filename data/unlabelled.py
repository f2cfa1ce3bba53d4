"""Images that come with no labels, and the signs that some lie where they were not looked for."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from phasebake.common.listing import report_passed_over
from phasebake.runtime.errors import InputError
from phasebake.runtime.images.bit_depth import WHOLE
from phasebake.runtime.images.loading import load_image

from .labels import upright_size
from .layouts.files import image_files, some_files
from .layouts.masks import JPEG_SUFFIXES

logger = logging.getLogger("phasebake")

_MOST_COLOURS_OF_A_MASK = 32
_LABEL_FOLDER = re.compile("label|mask|annot|truth|depth|^(ann|gt|seg)$", re.IGNORECASE)


def unlabelled_images(folder: Path, task: str, on_request: bool, report: bool = True) -> list[Path]:
    """`on_request`: the user has said that no labels are to be read."""
    files = image_files(folder, report)
    labels = _like_labels(files)
    if on_request:
        report_passed_over(dict.fromkeys(labels, "it looks like a label"))
        return sorted(set(files) - set(labels))
    if labels:
        raise InputError(
            f"{len(labels)} of the {len(files)} images in {folder} look like masks or depth maps: "
            f"{some_files(labels)}. Give --images the photos' own folder, and --labels that of any labels. "
            "To leave those files out, give --no-labels."
        )
    remedy = _remedy(folder, task)
    logger.warning("No labels were given or found for %s, so only flicker is measured. %s", folder, remedy)
    return files


def _like_labels(files: Sequence[Path]) -> list[Path]:
    """Lossless files with few colours, or grey ones among colour photos. A damaged file is an error."""
    flat, grey = set(), set()
    for path in files:
        if path.suffix.lower() in JPEG_SUFFIXES:
            upright_size(path)
            continue
        pixels = load_image(path, WHOLE).reshape(-1, 3)
        colours = np.unique(pixels[:: max(1, len(pixels) // 4096)], axis=0)
        if len(colours) <= _MOST_COLOURS_OF_A_MASK:
            flat.add(path)
        elif (colours == colours[:, :1]).all():
            grey.add(path)
    found = flat | grey if len(flat | grey) < len(files) else flat
    # A few are chance, where a set of labels makes up a third of the files or more, but never all.
    return sorted(found) if len(files) <= 4 * len(found) < 4 * len(files) else []


def _remedy(folder: Path, task: str) -> str:
    if task == "descriptors":
        return "Matching is scored on folders of images with their homographies, as HPatches has them."
    if task == "dense":
        return "This bundle's maps have no stated meaning to score."
    # Unlike Path's own, this test passes over a folder that may not be read.
    near = (path for above in folder.parents[:2] for path in sorted(above.glob("*")) if os.path.isdir(path))  # noqa: PTH112
    named = [
        str(path) for path in near if _LABEL_FOLDER.search(path.name) and not folder.is_relative_to(path)
    ]
    hint = f"{' or '.join(named[:3])} may hold some: if so" if named else "If you have some"
    return f"{hint}, give --labels."
