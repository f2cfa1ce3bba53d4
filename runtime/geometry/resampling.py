"""Read maps at fractional positions, bilinearly."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .bands import Band, across, cut_into_bands, down

# Values handled at a time: few enough to stay in the CPU's cache.
BLOCK = 1 << 18
BAND = 16


@dataclass(frozen=True)
class Axis:
    """Each output is `(1 - share) * source[low] + share * source[high]`. The outputs are in order."""

    low: np.ndarray
    high: np.ndarray
    share: np.ndarray

    @classmethod
    def at(cls, centres: np.ndarray, length: int) -> "Axis":
        """Centres are counted from the edge of `length` samples, so the first sample's is 0.5."""
        # Rounded, so that a centre that only float error moves off a sample lands on it.
        positions = np.clip(np.round(centres - 0.5, 6), 0, length - 1)
        low = np.floor(positions).astype(np.intp)
        return cls(low, np.ceil(positions).astype(np.intp), (positions - low).astype(np.float32))

    def __len__(self) -> int:
        return len(self.low)

    @cached_property
    def crop(self) -> slice | None:
        """The slice that does the same, if one does."""
        if self.share.any() or (np.diff(self.low) != 1).any():
            return None
        return slice(int(self.low[0]), int(self.low[-1]) + 1)

    @cached_property
    def bands(self) -> list[Band]:
        weights = np.stack([1 - self.share, self.share], axis=1)
        return cut_into_bands(np.stack([self.low, self.high], axis=1), weights, BAND)

    @cached_property
    def runs(self) -> np.ndarray:
        """[length, runs] outputs. A run lies between two samples, and a short one repeats its last."""
        starts = np.flatnonzero(np.diff(self.low, prepend=-1))
        counts = np.diff(starts, append=len(self))
        # The first sample also serves the outputs before it. Its long run is cut, so that it pads no other.
        length = int(counts[1:].max(initial=1))
        firsts = np.union1d(starts, np.arange(0, counts[0], length))
        return np.minimum(firsts + np.arange(length)[:, None], np.append(firsts[1:], len(self)) - 1)


def resample(maps: np.ndarray, rows: Axis, columns: Axis) -> np.ndarray:
    """A new float32 [..., rows, columns] array."""
    if rows.crop and columns.crop:
        return maps[..., rows.crop, columns.crop].copy()
    planes = maps.reshape(-1, *maps.shape[-2:])[:, rows.low[0] : rows.high[-1] + 1]
    height, width = planes.shape[1:]
    result = np.empty((len(planes), len(rows), len(columns)), np.float32)
    step = max(1, BLOCK // (height * len(columns)))
    for first in range(0, len(planes), step):
        wide = across(columns.bands, planes[first : first + step].reshape(-1, width))
        down(rows.bands, wide.reshape(-1, height, len(columns)), result[first : first + step])
    return result.reshape(*maps.shape[:-2], len(rows), len(columns))


def argmax_labels(planes: Iterable[np.ndarray], classes: int) -> np.ndarray:
    """`argmax(axis=0)` a plane at a time, where NumPy's own would first transpose the whole map.

    One logit gives label 1 where it is positive.
    """
    remaining = iter(planes)
    if classes == 1:
        return (next(remaining) > 0).astype(np.uint8)
    best = next(remaining).copy()
    labels = np.zeros(best.shape, np.uint8 if classes <= 256 else np.int32)
    for index, plane in enumerate(remaining, 1):
        np.copyto(labels, labels.dtype.type(index), where=plane > best)
        np.maximum(best, plane, out=best)
    return labels


def resample_labels(labels: np.ndarray, logits: np.ndarray | None, rows: Axis, columns: Axis) -> np.ndarray:
    """The argmax of the resampled logits or, with none, the weighted vote of the four nearest labels.

    A class that wins at all four neighbours wins between them, so only class borders cost anything.
    """
    if rows.crop and columns.crop:
        return labels[rows.crop, columns.crop].copy()
    # NumPy takes whole rows far faster than single elements.
    result = np.ascontiguousarray(np.ascontiguousarray(labels.T).take(columns.low, 0).T).take(rows.low, 0)
    right = np.pad(labels, ((0, 0), (0, 1)), "edge")
    both = np.pad(right, ((0, 1), (0, 0)), "edge")
    mixed = (labels != right[:, 1:]) | (labels != both[1:, :-1]) | (labels != both[1:, 1:])
    tops, lefts = rows.low[rows.runs[0]], columns.low[columns.runs[0]]
    cells = np.flatnonzero(mixed.take(tops, 0).take(lefts, 1))
    if logits is not None:
        logits = np.concatenate([np.zeros_like(logits), logits]) if len(logits) == 1 else logits
        logits = np.ascontiguousarray(logits).reshape(len(logits), -1)
    step = max(1, BLOCK // max(len(rows.runs) * len(columns.runs), 64 if logits is None else len(logits)))
    for first in range(0, len(cells), step):
        row, column = np.divmod(cells[first : first + step], len(lefts))
        ys, xs = rows.runs.take(row, 1), columns.runs.take(column, 1)
        corners = _corners(tops[row], lefts[column], labels.shape)
        near = labels.take(corners)
        shares = rows.share[ys], columns.share[xs]
        if logits is None:
            classes, ranks = np.unique(near, return_inverse=True)
            votes = (near == classes[:, None, None]).astype(np.float32)
            winners = classes.take(_winners(votes, ranks.reshape(near.shape), *shares))
        else:
            winners = _winners(logits.take(corners, 1), near, *shares)
        result.ravel()[(ys * len(columns))[:, None] + xs] = winners
    return result


def _corners(top: np.ndarray, left: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """[4, n] flat places."""
    bottom, right = np.minimum(top + 1, shape[0] - 1), np.minimum(left + 1, shape[1] - 1)
    return np.stack([row * shape[1] + column for row in (top, bottom) for column in (left, right)])


def _winners(scores: np.ndarray, near: np.ndarray, lower: np.ndarray, further: np.ndarray) -> np.ndarray:
    """[y, x, n]: the best class inside n cells, at [y, n] and [x, n] shares of the way down and across.

    `scores` are [classes, 4, n] at the corners, where `near` win. Two of those are compared first. Only a
    class that beats their mean at some corner can beat them both.
    """

    def inside(values: np.ndarray, which: np.ndarray | slice) -> np.ndarray:
        top, bottom = values[::2, None] + (values[1::2] - values[::2])[:, None] * further[:, which]
        return top + (bottom - top) * lower[:, None, which]

    def of(classes: np.ndarray, which: np.ndarray) -> np.ndarray:
        """[4, n]. Flat places are read several times as fast as a pair of indices."""
        return scores.take(classes.astype(np.intp) * (4 * count) + which + np.arange(4)[:, None] * count)

    count, pair = scores.shape[2], np.stack([near.min(axis=0), near.max(axis=0)])
    cells = np.arange(count)
    first, second = of(pair[0], cells), of(pair[1], cells)
    lead = inside(second - first, slice(None))
    winners = pair[0] + (lead > 0) * (pair[1] - pair[0])
    rivals = np.logical_or.reduce(scores > (first + second) / 2, axis=1)
    rivals.put(pair.astype(np.intp) * count + cells, False)
    which = np.flatnonzero(rivals.any(axis=0))
    rivals, lead = rivals[:, which], np.maximum(lead[..., which], 0)
    while len(which):  # few cells have one, and fewer two
        rival = rivals.argmax(axis=0)
        ahead = inside(of(rival, which) - first.take(which, 1), which)
        winners[..., which] = np.where(ahead > lead, rival, winners[..., which])
        rivals[rival, np.arange(len(which))] = False
        more = rivals.any(axis=0)
        which, rivals, lead = which[more], rivals[:, more], np.maximum(ahead, lead)[..., more]
    return winners
