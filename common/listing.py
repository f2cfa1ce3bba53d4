"""Which of a folder's files are read, and a count of those that are not."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from phasebake.runtime.errors import InputError
from phasebake.runtime.images.loading import HEIC, HEIC_SUFFIXES

from .text import printable

logger = logging.getLogger("phasebake")

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".tif", ".tiff", ".webp", ".avif", ".gif", ".bmp"}
    | {".ppm", ".pgm", ".pbm", ".pnm"}
)
_NAMES_SHOWN = 5


def why_passed_over(path: Path, suffixes: Collection[str]) -> str | None:
    if path.name.startswith("."):
        return "hidden"
    if path.is_dir():
        return "a subfolder"
    if path.suffix.lower() in suffixes:
        return None
    return HEIC if path.suffix.lower() in HEIC_SUFFIXES else "another kind of file"


def report_passed_over(reasons: Mapping[Path, str]) -> None:
    for reason in dict.fromkeys(reasons.values()):
        names = [printable(path.name) for path, own in reasons.items() if own == reason]
        more = ", ..." if len(names) > _NAMES_SHOWN else ""
        logger.warning("Passed over %d (%s): %s%s", len(names), reason, ", ".join(names[:_NAMES_SHOWN]), more)


def list_images(path: Path) -> list[Path]:
    """The file itself, or a folder's images in order of name."""
    if not path.is_dir():
        return [path]
    reasons = {file: why_passed_over(file, IMAGE_SUFFIXES) for file in sorted(path.iterdir())}
    report_passed_over({file: reason for file, reason in reasons.items() if reason})
    if all(reasons.values()):
        raise InputError(f"{path} holds no images.")
    return [file for file, reason in reasons.items() if not reason]
