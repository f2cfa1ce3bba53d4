"""Scale a frame and turn it into RGB, in one pass over its bytes."""

import math
from functools import lru_cache

import numpy as np

from ..base.pixels import RGB, PixelForm
from ..base.sizes import Size
from ..images.frames import ROUND_UP, Frame
from .bands import Band, across, cut_into_bands, down

# Outputs in a band. With more, most of a product is zeros; with fewer, the calls cost more than they do.
ROWS, COLUMNS = 4, 8
# Rows that are read at a time: few enough to stay in the CPU's cache.
STRIP = 144


def triangle(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    """[target, taps] places and weights of Pillow's bilinear filter, which widens as it shrinks."""
    step = source / target
    reach, centres = max(step, 1.0), (np.arange(target)[:, None] + 0.5) * step - 0.5
    taps = np.floor(centres - reach).astype(np.intp) + 1 + np.arange(math.ceil(2 * reach))
    weights = (1 - np.abs(taps - centres) / reach).clip(0) * ((taps >= 0) & (taps < source))
    return taps.clip(0, source - 1), weights / weights.sum(axis=1, keepdims=True)


def scale(frame: Frame, size: Size) -> np.ndarray:
    """uint8 RGB of that size. Each plane is scaled, and only then is the colour clipped."""
    if size == frame.size and frame.has_channels_of(RGB):
        return frame.packed(RGB)
    height, width = size
    # A reversed view, as `frame[..., ::-1]` is, is read far faster the other way round.
    planes = dict((c[::-1], p[..., ::-1]) if p.strides[2] < 0 else (c, p) for c, p in frame.planes.items())
    offset = np.tile(frame.form.to_rgb("".join(planes))[1] + ROUND_UP, width).astype(np.float32)
    result = np.empty((height, 3 * width), np.uint8)
    step = max(1, STRIP * height // max(height, frame.size[0]) // ROWS)
    for band in range(0, math.ceil(height / ROWS), step):
        total = offset
        for channels, plane in planes.items():
            rows = _rows(len(plane), height)[band : band + step]
            term = _strip(plane, rows, _columns(plane.shape[1], width, channels, frame.form), frame.form)
            total = np.add(term, total, out=term)
        np.copyto(result[band * ROWS : (band + step) * ROWS], total.clip(0, 255, out=total), casting="unsafe")
    return result.reshape(height, width, 3)


def _strip(plane: np.ndarray, rows: list[Band], columns: list[Band], form: PixelForm) -> np.ndarray:
    """What a plane adds to the RGB of those bands' rows."""
    lines = plane[rows[0].sources.start : rows[-1].sources.stop]
    narrow = across(columns, lines.reshape(len(lines), -1).astype(np.float32))
    if "r" in form.channels[0]:
        # RGB is scaled as Pillow scales it. Any other order or rounding moves 0.4% of a ViT's labels.
        np.floor(np.add(narrow, ROUND_UP, out=narrow), out=narrow)
    strip = np.empty((rows[-1].targets.stop - rows[0].targets.start, narrow.shape[1]), np.float32)
    down(rows, narrow, strip)
    return strip


@lru_cache(maxsize=16)
def _rows(source: int, target: int) -> list[Band]:
    return cut_into_bands(*triangle(source, target), ROWS)


@lru_cache(maxsize=16)
def _columns(source: int, target: int, channels: str, form: PixelForm) -> list[Band]:
    """Along a row's interleaved channels, with the conversion to RGB folded in."""
    (taps, weights), (to_rgb, _), count = triangle(source, target), form.to_rgb(channels), len(channels)
    places = np.repeat((taps[:, :, None] * count + np.arange(count)).reshape(target, -1), 3, axis=0)
    mixed = weights[:, None, :, None] * to_rgb.T[:, None, :]
    return cut_into_bands(places, mixed.reshape(places.shape), 3 * COLUMNS)
