"""Where two frames of a fixed camera differ."""

import math

import numpy as np
from PIL import Image

from ..base.sizes import Size

# Frames are compared as the means of cells this wide, which averages sensor and codec noise away.
CELL = 4
# A cell has changed when a channel's mean moves by more than this many of 255 levels.
THRESHOLD = 10
# A frame is a cut when more than this share of its cells has changed.
CUT_SHARE = 0.5


def cell_means(frame: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(frame).reduce(CELL), np.int16)


def changed_cells(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(first - second).max(axis=2) > THRESHOLD


def is_cut(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape != second.shape or bool(changed_cells(first, second).mean() > CUT_SHARE)


def stillness(changed: np.ndarray, reach: float, size: Size) -> np.ndarray:
    """float32 of `size`: 0 within `reach` pixels of a changed cell, rising to 1 over the next cell."""
    radius = math.ceil(reach / CELL) + 1
    for _ in range(2):  # a square dilation, one axis at a time
        padded = np.pad(changed, ((radius, radius), (0, 0)))
        changed = np.lib.stride_tricks.sliding_window_view(padded, 2 * radius + 1, axis=0).any(axis=-1).T
    still = Image.fromarray((~changed).astype(np.float32))
    return np.asarray(still.resize((size[1], size[0]), Image.Resampling.BILINEAR))
