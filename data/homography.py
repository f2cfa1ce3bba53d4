"""Image sequences related by homographies, in the HPatches and Oxford layouts, and matching on them."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phasebake.common.listing import IMAGE_SUFFIXES
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.errors import InputError
from phasebake.runtime.geometry.resampling import Axis, resample

from .layouts.files import existing_folder

THRESHOLDS = (3, 5, 10)
QUERY_COUNT = 1000
_QUERIES_AT_ONCE = 256
# HPatches, then Oxford: the homography's name, and the stem of image N.
_NAMINGS = ((r"H_1_(\d+)", "{}"), (r"H1to(\d+)p", "img{}"))


class ImagePair(NamedTuple):
    sequence: str
    first: Path
    second: Path
    homography: np.ndarray
    """From the first image's (x, y) to the second's. Pixel centres are whole numbers."""


class Described(NamedTuple):
    descriptors: np.ndarray
    """D x h x w, covering the image."""
    size: Size


def find_pairs(root: Path) -> list[ImagePair]:
    """`root` is one sequence's folder, or a folder of them."""
    root = existing_folder(root)
    folders = [root, *sorted(f for f in root.iterdir() if f.is_dir() and not f.name.startswith("."))]
    pairs = [pair for folder in folders for pair in _sequence(folder)]
    if not pairs:
        raise InputError(
            f"{root} holds no homography sequence. Descriptors are scored on folders of 1.ppm, 2.ppm and "
            "H_1_2 (HPatches), or of img1.ppm, img2.ppm and H1to2p (Oxford)."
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


def matching_statistics(first: Described, second: Described, homography: np.ndarray) -> np.ndarray:
    """The share of queries matched within each of THRESHOLDS, then 1; or zeros if none is in view."""
    # A spacing that is no whole number of pixels cannot fall in step with the patch grid.
    spacing = max(1.0, math.sqrt(math.prod(first.size) / QUERY_COUNT))
    ys, xs = (np.arange(spacing / 2, side, spacing) for side in first.size)
    axes = (
        Axis.at(centres * length / side, length)
        for centres, length, side in zip((ys, xs), first.descriptors.shape[1:], first.size, strict=True)
    )
    queries = resample(first.descriptors, *axes).reshape(len(first.descriptors), -1).T
    points = np.stack(np.meshgrid(xs - 0.5, ys - 0.5), axis=-1).reshape(-1, 2)
    projected = np.c_[points, np.ones(len(points))] @ homography.T
    with np.errstate(divide="ignore", invalid="ignore"):
        expected = projected[:, :2] / projected[:, 2:]
    in_view = ((expected >= 0) & (expected <= np.array(second.size[::-1]) - 1)).all(axis=1)
    if not in_view.any():
        return np.zeros(len(THRESHOLDS) + 1)
    distances = np.linalg.norm(_nearest(queries[in_view], second) - expected[in_view], axis=1)
    return np.array([*(100 * np.mean(distances <= threshold) for threshold in THRESHOLDS), 1])


def _nearest(queries: np.ndarray, image: Described) -> np.ndarray:
    """The (x, y) of each query's most similar descriptor, by cosine."""
    width, *grid = image.descriptors.shape
    candidates = image.descriptors.reshape(width, -1)
    candidates = candidates / np.maximum(np.linalg.norm(candidates, axis=0), 1e-12)
    chunks = np.array_split(queries, math.ceil(len(queries) / _QUERIES_AT_ONCE))
    best = np.concatenate([(chunk @ candidates).argmax(axis=1) for chunk in chunks])
    cells = np.stack(np.unravel_index(best, grid), axis=1)
    return ((cells + 0.5) * image.size / grid - 0.5)[:, ::-1]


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
