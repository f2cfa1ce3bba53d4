"""The pixels of COCO's polygons and run lengths. Runs go down the columns, and begin outside the shape."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.errors import InputError

from ..shapes import Patch, Sheet

# In pixels. pycocotools takes 80 bytes for each, and crashes where it cannot have them.
LONGEST_OUTLINE = 2_000_000
_LONGEST_NUMBER = 7  # characters, which hold 35 bits


def cover_polygons(polygons: Sequence[Sequence[float]], where: str, sheet: Sheet) -> Patch | None:
    coco: Any = import_module("pycocotools.mask")
    spans = [np.empty((0, 2), np.int64)]
    for polygon in polygons:
        if len(polygon) % 2:
            raise InputError(f"{where} has a polygon with an odd number of coordinates.")
        points = _near_image(np.reshape(polygon, (-1, 2)), sheet.size)
        if np.abs(points - np.roll(points, 1, axis=0)).max(axis=1).sum() > LONGEST_OUTLINE:
            raise InputError(f"{where} has an outline of over {LONGEST_OUTLINE:,} pixels. Simplify it.")
        if len(points) >= 3:  # fewer have no area, and pycocotools would take two for a box
            (runs,) = coco.frPyObjects([points.ravel().tolist()], *sheet.size)
            spans.append(_spans(_unpacked(runs["counts"])))
    return _patch(np.concatenate(spans), sheet.size[0])


def cover_runs(counts: Sequence[int] | str, where: str, sheet: Sheet) -> Patch | None:
    lengths = _unpacked(counts.encode(errors="replace")).tolist() if isinstance(counts, str) else counts
    if sum(lengths) != sheet.size[0] * sheet.size[1] or min(lengths) < 0:
        raise InputError(f"{where} has run lengths that do not fill the image.")
    return _patch(_spans(np.array(lengths)), sheet.size[0])


def _near_image(points: np.ndarray, size: Size) -> np.ndarray:
    """The polygon, cut off where it lies farther out than the image is long."""
    for axis, side in enumerate(size[::-1]):
        for sign, limit in ((-1, side), (1, 2 * side)):
            beyond = sign * points[:, axis] - limit
            if (beyond > 0).any():
                following, next_beyond = np.roll(points, -1, axis=0), np.roll(beyond, -1)
                crosses = (beyond > 0) != (next_beyond > 0)
                share = beyond / np.where(crosses, beyond - next_beyond, 1)
                crossings = points + share[:, None] * (following - points)
                points = np.stack([points, crossings], axis=1)[np.stack([beyond <= 0, crosses], axis=1)]
    return points


def _unpacked(text: bytes) -> np.ndarray:
    """The lengths in COCO's compressed form, or none if it is damaged. pycocotools gives only whole masks."""
    # A character holds five bits of a signed number, the lowest first, and a sixth that says more follow.
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes < 32) + 1
    widths = np.diff(ends, prepend=0)
    if not len(ends) or ends[-1] != len(codes) or (codes >> 6).any() or widths.max() > _LONGEST_NUMBER:
        return np.empty(0, np.int64)
    starts = ends - widths
    numbers = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - starts.repeat(widths)), starts)
    numbers -= (codes[ends - 1] >> 4) << 5 * widths
    for first in (1, 2):  # from the fourth on, a number is the change from the one two before it
        numbers[first::2] = numbers[first::2].cumsum()
    return numbers


def _spans(lengths: np.ndarray) -> np.ndarray:
    """[n, 2]: the first and last pixel of each run inside the shape."""
    spans = lengths.cumsum()[: len(lengths) // 2 * 2].reshape(-1, 2) - [0, 1]
    return spans[spans[:, 0] <= spans[:, 1]]


def _patch(spans: np.ndarray, height: int) -> Patch | None:
    if not len(spans):
        return None
    columns, rows = np.divmod(spans, height)
    wraps = (columns[:, 0] != columns[:, 1]).any()
    top, bottom = (0, height) if wraps else (int(rows.min()), int(rows.max()) + 1)
    left, right = int(columns.min()), int(columns.max()) + 1
    places = (columns - left) * (bottom - top) + rows - top
    changes = np.zeros((right - left) * (bottom - top) + 1, np.int32)
    np.add.at(changes, places[:, 0], 1)
    np.add.at(changes, places[:, 1] + 1, -1)
    return Patch(top, left, (changes.cumsum(out=changes)[:-1] > 0).reshape(right - left, -1).T)
