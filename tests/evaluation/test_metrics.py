"""Each score against scikit-learn, SciPy or scikit-image."""

import numpy as np
import pytest
from scipy import ndimage, stats
from scipy.spatial.distance import cdist
from skimage.transform import ProjectiveTransform
from sklearn import metrics as sk

from phasebake.evaluation import metrics
from phasebake.runtime import Result

CLASSES = 6


def blobs(random, values):
    return random.choice(values, (4, 5)).repeat(9, axis=0).repeat(11, axis=1)


def near_another_class(truth, radius):
    band = np.zeros(truth.shape, bool)
    for value in np.unique(truth[truth >= 0]):
        others = (truth >= 0) & (truth != value)
        if others.any():
            band |= (truth == value) & (ndimage.distance_transform_edt(~others) <= radius)
    return band


@pytest.mark.parametrize("seed", range(4))
def test_miou_and_boundary_scores_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    # Class 4 is only ever predicted, and class 5 is nowhere.
    truths = np.stack([blobs(random, [-1, 0, 1, 2, 3]) for _ in range(3)])
    said = np.roll(truths, (2, -3), (1, 2)) % 5
    total = sum(metrics.segmentation_statistics(*pair, CLASSES) for pair in zip(said, truths, strict=True))
    masks = {"miou": truths >= 0} | {
        f"boundary_{r}px": np.stack([near_another_class(truth, r) for truth in truths]) for r in (3, 5)
    }
    expected = {
        name: 100 * sk.jaccard_score(truths[m], said[m], average="macro") for name, m in masks.items()
    }
    assert len(set(expected.values())) == 3
    assert metrics.segmentation_scores(total) == pytest.approx(expected)
    by_class = 100 * sk.jaccard_score(truths[truths >= 0], said[truths >= 0], average=None)
    np.testing.assert_allclose(metrics.class_ious(total), [*by_class, np.nan])


def test_an_image_of_one_class_has_no_boundary_score():
    flat = np.zeros((8, 8), np.int32)
    scores = metrics.segmentation_scores(metrics.segmentation_statistics(flat, flat, 2))
    assert scores["miou"] == 100
    assert np.isnan(scores["boundary_3px"])


def test_depth_scores_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    truths = random.uniform(0.5, 8, (3, 20, 30)) * (random.random((3, 20, 30)) > [[[0.1]], [[0.6]], [[1]]])
    said = np.where(truths > 0, truths * np.exp(random.normal(0, 0.3, truths.shape)), 99)
    known = [(truth[truth > 0], one[truth > 0]) for truth, one in zip(truths[:2], said, strict=False)]
    expected = {
        "rmse": np.mean([sk.root_mean_squared_error(*pair) for pair in known]),
        "abs_rel": np.mean([sk.mean_absolute_percentage_error(*pair) for pair in known]),
        "delta1": np.mean([np.mean(abs(np.log(true / one)) < np.log(1.25)) for true, one in known]),
    }
    total = sum(map(metrics.depth_statistics, said, truths))
    assert metrics.depth_scores(total) == pytest.approx(expected)


@pytest.mark.parametrize("inverse", [False, True])
def test_relative_depth_gets_its_scale_and_shift_back(inverse):
    truth = np.random.default_rng(0).uniform(1, 9, (10, 10))
    relative = 7 * (1 / truth if inverse else truth) + 3
    with_holes = np.where(truth > 2, truth, 0)
    np.testing.assert_allclose(metrics.to_metres(relative, with_holes, inverse), truth)


def test_the_interval_agrees_with_scipys_paired_bootstrap():
    random = np.random.default_rng(0)
    # Images differ far more than methods do, so an unpaired interval would be ten times as wide.
    before = random.normal(50, 10, 40)
    after = before + random.normal(1, 1, 40)
    rows = [np.c_[values, np.ones(40)] for values in (after, before)]

    def change(count):
        summary = lambda total: metrics.mean_scores(("score",), total)  # noqa: E731
        found = metrics.paired_changes(summary, rows[0][:count], rows[1][:count])["score"]
        return found.value, found.low, found.high

    interval = stats.bootstrap((after - before,), np.mean, method="percentile", rng=1).confidence_interval
    assert change(40) == pytest.approx((np.mean(after - before), *interval), abs=0.025)
    assert change(1) == (pytest.approx(after[0] - before[0]), None, None)


@pytest.mark.parametrize("factor", [1, -0.01], ids=["normalised", "negative-last-entry"])
def test_matching_agrees_with_a_brute_force_search(factor):
    random = np.random.default_rng(0)
    matrix = np.array([[1.05, 0.03, 4], [-0.02, 0.98, -1], [2e-4, 1e-4, 1]])
    first = ndimage.gaussian_filter(random.normal(size=(8, 25, 40)), (0, 2, 2)).astype(np.float32)
    second = np.roll(first, 1, axis=2)[:, :24] * random.uniform(0.5, 2, (24, 40)).astype(np.float32)

    # 1000 queries on 100x160 pixels lie 4 apart, which is at the centres of the cells.
    centres = np.array([(4 * x + 1.5, 4 * y + 1.5) for y, x in np.ndindex(25, 40)])
    nearest = cdist(first.reshape(8, -1).T, second.reshape(8, -1).T, "cosine").argmin(axis=1)
    targets = ProjectiveTransform(matrix)(centres)
    in_view = ((targets >= 0) & (targets <= (159, 95))).all(axis=1)
    errors = np.hypot(*(centres[nearest] - targets)[in_view].T)
    expected = [100 * np.mean(errors <= threshold) for threshold in (3, 5, 10)]

    found = metrics.matching_statistics(
        *(Result({"dense": one}, (4, 4)) for one in (first, second)), factor * matrix
    )
    assert 0 < expected[0] < expected[1] < 100
    assert found == pytest.approx([*expected, 1])
