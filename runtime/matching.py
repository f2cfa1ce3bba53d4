"""Match two images by their descriptors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .errors import InputError
from .result import Result, lengths_of

# Similarities are held for this many descriptors of each image at a time: 16 MB.
BLOCK = 2048
MAX_COMPARISONS = 30_000_000_000


class Matches(NamedTuple):
    """The most alike come first."""

    first: np.ndarray
    """N x 2: (x, y) in the first image."""
    second: np.ndarray
    scores: np.ndarray
    """The cosine of each pair."""


def match(first: Result, second: Result, *, points: ArrayLike | None = None, mutual: bool = True) -> Matches:
    """The pairs of descriptors that are each other's nearest, by cosine.

    `points` are the (x, y) to match in the first image, in place of all its descriptors. Without `mutual`,
    each keeps its nearest in the second, whether or not another is nearer to that.
    """
    candidates = _every_descriptor(second)
    queries = _every_descriptor(first) if points is None else first.at(points).reshape(-1, len(first.dense))
    _check_comparable(queries, candidates)
    nearest, scores, best_of_candidate = _search(queries, candidates)
    kept = np.argsort(-scores, kind="stable")
    if mutual:
        kept = kept[scores[kept] == best_of_candidate[nearest[kept]]]
        kept = kept[np.sort(np.unique(nearest[kept], return_index=True)[1])]  # of equals, the first
    starts = _places(first, kept) if points is None else np.reshape(points, (-1, 2))[kept].astype(np.float64)
    return Matches(starts, _places(second, nearest[kept]), scores[kept].clip(-1, 1))


def _every_descriptor(result: Result) -> np.ndarray:
    """N x C, and no copy."""
    dense = result.dense_on_host()
    return dense.reshape(len(dense), -1).T


def _check_comparable(queries: np.ndarray, candidates: np.ndarray) -> None:
    if queries.shape[1] != candidates.shape[1]:
        raise InputError(
            f"Descriptors of {queries.shape[1]} and {candidates.shape[1]} channels cannot be matched. "
            "Describe both images with one bundle."
        )
    if len(queries) * len(candidates) > MAX_COMPARISONS:
        raise InputError(
            f"Matching {len(queries):,} descriptors with {len(candidates):,} is past the limit of "
            f"{MAX_COMPARISONS:,} comparisons. Predict with native_grid=True, or give fewer points=."
        )


def _search(queries: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each query's nearest candidate and its cosine, then each candidate's best cosine."""
    nearest = np.zeros(len(queries), np.intp)
    scores, theirs = (np.full(len(side), -np.inf, np.float32) for side in (queries, candidates))
    for left in range(0, len(candidates), BLOCK):
        columns = slice(left, left + BLOCK)
        units = _unit_length(candidates[columns]).T
        for top in range(0, len(queries), BLOCK):
            rows = slice(top, top + BLOCK)
            cosines = _unit_length(queries[rows]) @ units
            places = cosines.argmax(axis=1)
            best = cosines[np.arange(len(places)), places]
            np.copyto(nearest[rows], left + places, where=best > scores[rows])
            np.maximum(scores[rows], best, out=scores[rows])
            np.maximum(theirs[columns], cosines.max(axis=0), out=theirs[columns])
    return nearest, scores, theirs


def _unit_length(descriptors: np.ndarray) -> np.ndarray:
    lengths = lengths_of(descriptors.T)
    if not np.isfinite(lengths).all():
        raise InputError("Descriptors that hold NaN or infinity cannot be matched.")
    return descriptors / lengths[:, None]


def _places(result: Result, cells: np.ndarray) -> np.ndarray:
    ys, xs = result.to_pixels(*np.divmod(cells, result.dense.shape[2]))
    return np.stack([xs, ys], axis=1)
