"""Scale a frame and turn it into RGB, in one pass over its bytes."""

import math
from functools import lru_cache

import numpy as np

from ..base.pixels import RGB, PixelForm
from ..base.sizes import Size
from ..images.frames import Frame
from .bands import Band, across, cut_into_bands, down

# Outputs in a band. With more, most of a product is zeros; with fewer, the calls cost more than they do.
ROWS, COLUMNS = 4, 8
# Rows that are finished at a time, while they are in the CPU's cache.
STRIP = 24 * ROWS


def triangle(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    """[target, taps] places and weights of Pillow's bilinear filter, which widens as it shrinks."""
    step = source / target
    reach, centres = max(step, 1.0), (np.arange(target)[:, None] + 0.5) * step - 0.5
    taps = np.floor(centres - reach).astype(np.intp) + 1 + np.arange(math.ceil(2 * reach))
    weights = (1 - np.abs(taps - centres) / reach).clip(0) * ((taps >= 0) & (taps < source))
    return taps.clip(0, source - 1), weights / weights.sum(axis=1, keepdims=True)


def scale(frame: Frame, size: Size) -> np.ndarray:
    """uint8 RGB of that size. Each plane is scaled, and only then are the colours converted."""
    if size == frame.size and frame.has_channels_of(RGB):
        return frame.packed(RGB)
    height, width = size
    # A reversed view, as `frame[..., ::-1]` is, is read far faster the other way round.
    planes = dict((c[::-1], p[..., ::-1]) if p.strides[2] < 0 else (c, p) for c, p in frame.planes.items())
    flat = {channels: plane.reshape(len(plane), -1) for channels, plane in planes.items()}
    offset = np.tile(frame.form.to_rgb("".join(planes))[1] + 0.5, width).astype(np.float32)
    result = np.empty((height, 3 * width), np.uint8)
    for top in range(0, height, STRIP):
        strip, total = result[top : top + STRIP], offset
        for channels, values in flat.items():
            rows = _rows(len(values), height)[top // ROWS : (top + STRIP) // ROWS]
            short, term = (np.empty((len(strip), n), np.float32) for n in (values.shape[1], 3 * width))
            down(rows, values, short)
            across(_columns(planes[channels].shape[1], width, channels, frame.form), short, term)
            total = np.add(term, total, out=term)
        np.copyto(strip, total.clip(0, 255, out=total), casting="unsafe")
    return result.reshape(height, width, 3)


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
