"""The classical way to match: RootSIFT at every fourth pixel, scored as `eval` scores descriptors."""

import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from phasebake.data.homography import ImagePair
from phasebake.evaluation import metrics
from phasebake.runtime import Result
from phasebake.runtime.images.loading import load_image

STRIDE = 4
KEYPOINT_SIZES = (4, 8, 12)


class Sift(NamedTuple):
    keypoint_size: int
    scores: dict[str, float]
    median_ms: float


def best_sift(pairs: Sequence[ImagePair]) -> Sift:
    """Its one setting is chosen on these same pairs, which favours it."""
    return max((_scored(pairs, size) for size in KEYPOINT_SIZES), key=lambda sift: sift.scores["match_5px"])


def _scored(pairs: Sequence[ImagePair], size: int) -> Sift:
    seconds = []

    @lru_cache(maxsize=2)
    def describe(path: Path) -> Result:
        grey = cv2.cvtColor(load_image(path), cv2.COLOR_RGB2GRAY)
        rows, columns = (-(-side // STRIDE) for side in grey.shape)
        down, across = grey.shape[0] / rows, grey.shape[1] / columns
        places = np.ndindex(rows, columns)
        points = [cv2.KeyPoint((x + 0.5) * across - 0.5, (y + 0.5) * down - 0.5, size, 0) for y, x in places]
        started = time.perf_counter()
        found = np.sqrt(cv2.SIFT.create().compute(grey, points)[1])  # the cosine does the rest of RootSIFT
        seconds.append(time.perf_counter() - started)
        return Result({"dense": found.T.reshape(-1, rows, columns)}, (down, across))

    statistics = [
        metrics.matching_statistics(describe(p.first), describe(p.second), p.homography) for p in pairs
    ]
    return Sift(size, metrics.matching_scores(np.sum(statistics, axis=0)), 1000 * float(np.median(seconds)))
