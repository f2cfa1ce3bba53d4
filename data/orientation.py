"""Labels may have been drawn on a photo as it is stored, or as its EXIF tag turns it."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL import ExifTags, Image

from phasebake.runtime.images.loading import DECODING_ERRORS

from .layouts import Layout
from .names import some

logger = logging.getLogger("phasebake")

_TAGGED_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF")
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
        tag, square = _header(image)
        drawing = layout.drawings.get(image)
        size_confirms = not square and (drawing is None or drawing.size_is_stated)
        in_doubt = tag in _KEEPING_SIDES or (tag in _SWAPPING_SIDES and not size_confirms)
        if in_doubt and (drawing.shapes if drawing else _header(label)[0] != tag):
            yield image


def _header(path: Path) -> tuple[object, bool]:
    """The orientation tag, and whether the image is square."""
    unreadable = (*DECODING_ERRORS, Image.DecompressionBombError)
    with suppress(*unreadable), Image.open(path, formats=_TAGGED_FORMATS) as image:
        # A PNG's own method would decode every pixel.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation), image.width == image.height
    return None, False
