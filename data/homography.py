"""Image sequences related by homographies, in the HPatches and Oxford layouts."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phasebake.common.listing import IMAGE_SUFFIXES
from phasebake.runtime.errors import InputError

from .layouts import NoLabels
from .layouts.files import existing_folder

# HPatches, then Oxford: the homography's name, and the stem of image N.
_NAMINGS = ((r"H_1_(\d+)", "{}"), (r"H1to(\d+)p", "img{}"))


class ImagePair(NamedTuple):
    sequence: str
    first: Path
    second: Path
    homography: np.ndarray
    """From the first image's (x, y) to the second's. Pixel centres are whole numbers."""


def find_pairs(root: Path) -> list[ImagePair]:
    """`root` is one sequence's folder, or a folder of them."""
    root = existing_folder(root)
    folders = [root, *sorted(f for f in root.iterdir() if f.is_dir() and not f.name.startswith("."))]
    pairs = [pair for folder in folders for pair in _sequence(folder)]
    if not pairs:
        raise NoLabels(
            f"{root} holds no homography sequence. Descriptors are scored on folders of 1.ppm, 2.ppm and "
            "H_1_2 (HPatches), or of img1.ppm, img2.ppm and H1to2p (Oxford).",
            root,
        )
    return pairs


def read_homography(path: Path) -> np.ndarray:
    try:
        matrix = np.array(path.read_text(encoding="utf-8-sig").split(), np.float64).reshape(3, 3)
    except ValueError as error:
        raise InputError(f"{path} must hold a 3x3 matrix: nine numbers between spaces ({error}).") from error
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 3:
        raise InputError(f"The matrix in {path} cannot be inverted, so it is not a homography.")
    return matrix


def _sequence(folder: Path) -> list[ImagePair]:
    files = sorted(f for f in folder.iterdir() if f.is_file())
    images = {f.stem: f for f in files if f.suffix.lower() in IMAGE_SUFFIXES}
    for pattern, stem in _NAMINGS:
        found = {int(m[1]): f for f in files if (m := re.fullmatch(pattern + r"(\.txt)?", f.name))}
        if not found:
            continue
        for number, path in found.items():
            if absent := [name for name in map(stem.format, (1, number)) if name not in images]:
                raise InputError(f"{path} has no image named {absent[0]} beside it.")
        paired = {stem.format(number) for number in (1, *found)}
        if alone := [n for n in images if re.fullmatch(stem.format(r"\d+"), n) and n not in paired]:
            raise InputError(f"{images[alone[0]]} has no homography beside it.")
        return [
            ImagePair(folder.name, images[stem.format(1)], images[stem.format(n)], read_homography(found[n]))
            for n in sorted(found)
        ]
    return []
