"""The scores that docs/reference/measuring.md defines.

Each image gives an array of statistics, and every score is a function of their sum over the images.
So a resampled data set is a weighted sum, and the bootstrap needs no second pass.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from phasebake.runtime.bundle.manifest import Record
from phasebake.runtime.matching import match
from phasebake.runtime.result import Result

BOUNDARY_RADII = (3, 5)
MATCH_RADII, MATCHED_POINTS = (3, 5, 10), 1000
NEAREST_DEPTH = 1e-3
BOOTSTRAP_SAMPLES, SAMPLES_AT_ONCE = 2000, 200

Summary = Callable[[np.ndarray], dict[str, Any]]
"""Summed statistics to named scores, over any leading axes. A score with nothing to measure is NaN."""


class Difference(Record):
    """`low` and `high` bound its 95% interval; one image gives none."""

    value: float
    low: float | None
    high: float | None


def boundary_bands(truth: np.ndarray) -> list[np.ndarray]:
    """For each of BOUNDARY_RADII, the pixels that near to one of another class. Void is negative."""
    height, width = truth.shape
    reach = max(BOUNDARY_RADII)
    truth = truth.astype(np.int16)
    padded = np.pad(truth, reach, constant_values=-1)
    labelled = padded >= 0
    bands = [np.zeros(truth.shape, bool) for _ in BOUNDARY_RADII]
    for top, left in np.ndindex(2 * reach + 1, 2 * reach + 1):
        distance = np.hypot(top - reach, left - reach)
        if distance > reach:
            continue
        window = np.s_[top : top + height, left : left + width]
        differs = (padded[window] != truth) & labelled[window]
        for band, radius in zip(bands, BOUNDARY_RADII, strict=True):
            if distance <= radius:
                band |= differs
    return [band & (truth >= 0) for band in bands]


def segmentation_statistics(predicted: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray:
    """[region, 2, class] intersections and unions: on the whole image, then in each boundary band."""
    regions = []
    for mask in (truth >= 0, *boundary_bands(truth)):
        said, true = predicted[mask], truth[mask]
        both = np.bincount(true[said == true], minlength=classes)
        regions.append(
            [both, np.bincount(said, minlength=classes) + np.bincount(true, minlength=classes) - both]
        )
    return np.array(regions, np.float64)


def class_ious(total: np.ndarray, region: int = 0) -> np.ndarray:
    """In percent; NaN for a class that is neither present nor predicted."""
    return _ratio(100 * total[..., region, 0, :], total[..., region, 1, :])


def segmentation_scores(total: np.ndarray) -> dict[str, Any]:
    names = ("miou", *(f"boundary_{radius}px" for radius in BOUNDARY_RADII))
    ious = {name: class_ious(total, region) for region, name in enumerate(names)}
    return {name: _ratio(np.nansum(x, axis=-1), np.isfinite(x).sum(axis=-1)) for name, x in ious.items()}


def depth_statistics(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The image's RMSE, AbsRel and delta1, then 1; or zeros if it has no known depth."""
    known = truth > 0
    if not known.any():
        return np.zeros(4)
    said, true = np.maximum(predicted[known], NEAREST_DEPTH).astype(np.float64), truth[known]
    error, ratio = said - true, np.maximum(said / true, true / said)
    return np.array([np.sqrt(np.mean(error**2)), np.mean(np.abs(error) / true), np.mean(ratio < 1.25), 1])


def depth_scores(total: np.ndarray) -> dict[str, Any]:
    return mean_scores(("rmse", "abs_rel", "delta1"), total)


def matching_statistics(first: Result, second: Result, homography: np.ndarray) -> np.ndarray:
    """The percentage of points matched within each of MATCH_RADII, then 1; or zeros if none is in view."""
    own, other = (np.round(np.multiply(one.dense.shape[1:], one.cell_size))[::-1] for one in (first, second))
    # A spacing that is no whole number of pixels cannot fall in step with the patch grid.
    spacing = max(1.0, np.sqrt(own.prod() / MATCHED_POINTS))
    points = np.stack(np.meshgrid(*(np.arange(spacing / 2, side, spacing) - 0.5 for side in own)), axis=-1)
    expected = _projected(points, homography)
    in_view = ((expected >= 0) & (expected <= other - 1)).all(axis=-1)
    if not in_view.any():
        return np.zeros(len(MATCH_RADII) + 1)
    found = match(first, second, points=points[in_view], mutual=False)
    distances = np.linalg.norm(found.second - _projected(found.first, homography), axis=1)
    return np.array([*(100 * np.mean(distances <= radius) for radius in MATCH_RADII), 1])


def matching_scores(total: np.ndarray) -> dict[str, Any]:
    return mean_scores(tuple(f"match_{radius}px" for radius in MATCH_RADII), total)


def mean_scores(names: tuple[str, ...], total: np.ndarray) -> dict[str, Any]:
    """Means over the images, whose count is the last statistic."""
    return {name: _ratio(total[..., index], total[..., -1]) for index, name in enumerate(names)}


def to_metres(relative: np.ndarray, truth: np.ndarray, inverse: bool) -> np.ndarray:
    """Give a relative map the least-squares scale and shift, in inverse depth where it is inverse."""
    known = truth > 0
    if not known.any():
        return relative
    true = truth[known].astype(np.float64)
    design = np.stack([relative[known].astype(np.float64), np.ones(len(true))], axis=1)
    scale, shift = np.linalg.lstsq(design, 1 / true if inverse else true, rcond=None)[0]
    fitted = scale * relative.astype(np.float64) + shift
    # An inverse depth near zero would be infinitely far, and one such pixel would decide the RMSE.
    return 1 / np.maximum(fitted, 1 / true.max()) if inverse else fitted


def paired_changes(summary: Summary, statistics: np.ndarray, baseline: np.ndarray) -> dict[str, Difference]:
    """Each score that both have, minus the baseline's. The bootstrap draws the same images for both."""

    def differences(weights: np.ndarray) -> dict[str, Any]:
        ours, theirs = (summary(np.tensordot(weights, rows, axes=1)) for rows in (statistics, baseline))
        return {name: ours[name] - theirs[name] for name in ours}

    return _bootstrap(differences, len(statistics))


def intervals(summary: Summary, statistics: np.ndarray) -> dict[str, tuple[float, float]]:
    """Of each score itself, where there is one."""
    found = _bootstrap(lambda weights: summary(np.tensordot(weights, statistics, axes=1)), len(statistics))
    return {name: (x.low, x.high) for name, x in found.items() if x.low is not None and x.high is not None}


def _bootstrap(of_weights: Callable[[np.ndarray], dict[str, Any]], count: int) -> dict[str, Difference]:
    random = np.random.default_rng(0)

    def times_drawn() -> np.ndarray:
        times = np.zeros((SAMPLES_AT_ONCE, count))
        np.add.at(times, (np.arange(SAMPLES_AT_ONCE)[:, None], random.integers(count, size=times.shape)), 1)
        return times

    draws = [of_weights(times_drawn()) for _ in range(BOOTSTRAP_SAMPLES // SAMPLES_AT_ONCE)]
    found = {}
    for name, value in of_weights(np.ones(count)).items():
        if not np.isnan(value):
            drawn = np.concatenate([draw[name] for draw in draws])
            low, high = np.nanpercentile(drawn, [2.5, 97.5]) if count > 1 else (None, None)
            found[name] = Difference(value=value, low=low, high=high)
    return found


def _projected(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    projected = points @ homography[:, :2].T + homography[:, 2]
    with np.errstate(divide="ignore", invalid="ignore"):
        return projected[..., :2] / projected[..., 2:]


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)
