"""Labels may have been drawn on a photo as it is stored, or as its EXIF tag turns it."""

import logging
from collections.abc import Iterator
from pathlib import Path

from .labels import read_header
from .layouts import Layout
from .names import some

logger = logging.getLogger("phasebake")

_KEEPING_SIDES, _SWAPPING_SIDES = (2, 3, 4), (5, 6, 7, 8)


def report_doubtful_turns(layout: Layout) -> None:
    if names := [image.name for image in _doubtful(layout)]:
        logger.warning(
            "An EXIF tag turns or flips %d of the images, and their labels cannot show whether they were "
            "drawn that way: %s. They are laid on the turned images. If your tool showed the images as "
            "stored, remove their orientation tags.",
            *(len(names), some(names, 5)),
        )


def _doubtful(layout: Layout) -> Iterator[Path]:
    for image, label in layout.pairs:
        sides, tag = read_header(image)
        drawing = layout.drawings.get(image)
        size_confirms = len(sides) == 2 and (drawing is None or drawing.size_is_stated)
        in_doubt = tag in _KEEPING_SIDES or (tag in _SWAPPING_SIDES and not size_confirms)
        if in_doubt and (drawing.shapes if drawing else read_header(label)[1] != tag):
            yield image
