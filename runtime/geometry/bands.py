"""A resampling along one axis, as small matrix products, which NumPy's BLAS does in SIMD on any CPU."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# OpenBLAS gives a larger product to threads, which then spin on the cores that the model needs.
LARGEST_PRODUCT = 1 << 19


class Band(NamedTuple):
    """`result[targets] = weights @ values[sources]`"""

    targets: slice
    sources: slice
    weights: np.ndarray


def cut_into_bands(taps: np.ndarray, weights: np.ndarray, height: int) -> list[Band]:
    """Output i is the sum of `weights[i] * values[taps[i]]`. Each band makes `height` outputs."""
    starts = np.arange(0, len(taps), height)
    firsts = np.minimum.reduceat(taps.min(axis=1), starts)
    ends = np.maximum.reduceat(taps.max(axis=1), starts) + 1
    outputs = np.arange(len(taps))[:, None]
    dense = np.zeros((len(taps), (ends - firsts).max()), np.float32)
    np.add.at(dense, (outputs, taps - firsts[outputs // height]), weights.astype(np.float32))
    return [
        Band(
            slice(top, min(top + height, len(taps))),
            slice(first, end),
            dense[top : top + height, : end - first],
        )
        for top, first, end in zip(starts.tolist(), firsts.tolist(), ends.tolist(), strict=True)
    ]


def down(bands: list[Band], values: np.ndarray, result: np.ndarray) -> None:
    """From float32 [..., h, w] to [..., H, w]. Both start where the first band does."""
    top, first = bands[0].targets.start, bands[0].sources.start
    for part in _parts(values.shape[-1], bands):
        for targets, sources, weights in bands:
            rows = values[..., sources.start - first : sources.stop - first, part]
            np.matmul(weights, rows, out=result[..., targets.start - top : targets.stop - top, part])


def across(bands: list[Band], values: np.ndarray) -> np.ndarray:
    """From float32 [n, w] to [n, W]."""
    result = np.empty((len(values), bands[-1].targets.stop), np.float32)
    for part in _parts(len(values), bands):
        for targets, sources, weights in bands:
            np.matmul(values[part, sources], weights.T, out=result[part, targets])
    return result


def _parts(length: int, bands: list[Band]) -> Iterator[slice]:
    count = length * max(band.weights.size for band in bands) // LARGEST_PRODUCT + 1
    step = max(1, length // count + (length % count > 0))
    return (slice(start, start + step) for start in range(0, length, step))
