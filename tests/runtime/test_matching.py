import tracemalloc

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

from phasebake.runtime import InputError, Predictor, Result, match


def described(shape, cell=(4, 4), seed=0):
    return Result({"dense": np.random.default_rng(seed).normal(size=shape).astype(np.float32)}, cell)


def test_points_are_read_bilinearly_in_the_images_pixels():
    result = described((3, 10, 20), (6, 4))
    points = np.random.default_rng(1).uniform(-0.5, (79.5, 59.5), (2, 25, 2))
    cells = (points[..., 1] + 0.5) / 6 - 0.5, (points[..., 0] + 0.5) / 4 - 0.5
    expected = [ndimage.map_coordinates(plane, cells, order=1, mode="nearest") for plane in result.dense]
    np.testing.assert_allclose(result.at(points), np.stack(expected, axis=-1), atol=1e-5)
    y, x = result.to_pixels(3, 17)
    assert np.array_equal(result.at((x, y)), result.dense[:, 3, 17])
    assert (result.at([]).shape, result.at(points).dtype) == ((0, 3), np.float32)


@pytest.mark.parametrize("native_grid", [False, True])
def test_every_pixel_of_a_resized_image_has_a_place(ramp_bundle, native_grid):
    """That model gives back the colour, so on a ramp each descriptor says where it is."""
    ys, xs = np.mgrid[:171, :250]
    with Predictor.load(ramp_bundle, backend="ort-cpu") as predictor:
        result = predictor(np.dstack([xs, ys, xs]).astype(np.uint8), native_grid=native_grid)
    found = result.at(np.dstack([xs, ys]))
    np.testing.assert_allclose(found[50:-50, 50:-50, :2], np.dstack([xs, ys])[50:-50, 50:-50], atol=0.6)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([(10, 70)], r"\(10, 70\) is outside"),
        ([(0, 0), (-1, 0)], r"\(-1, 0\) is outside"),
        ((np.nan, 0), "is outside"),
        ([(1, 2, 3)], r"shape \(1, 3\)"),
        ([(1, 2), (3,)], "pairs of numbers"),
    ],
)
def test_what_is_no_point_of_the_image_is_refused(points, message):
    with pytest.raises(InputError, match=message):
        described((3, 10, 20), (6, 4)).at(points)


def test_matches_are_those_of_a_brute_force_search_across_blocks():
    first, second = described((8, 45, 50), (4, 3), 0), described((8, 60, 41), (2, 5), 1)
    cosines = 1 - cdist(*(one.dense.reshape(8, -1).T for one in (first, second)), "cosine")
    there, back = cosines.argmax(axis=1), cosines.argmax(axis=0)
    mutual = sorted(np.flatnonzero(back[there] == np.arange(len(there))), key=lambda i: -cosines[i, there[i]])
    found = match(first, second)
    assert 100 < len(mutual) < len(there)
    np.testing.assert_allclose(found.scores, cosines[mutual, there[mutual]], atol=1e-5)
    assert set(map(tuple, np.hstack(found[:2]))) == {
        (i % 50 * 3 + 1, i // 50 * 4 + 1.5, there[i] % 41 * 5 + 2, there[i] // 41 * 2 + 0.5) for i in mutual
    }
    assert len(match(first, second, mutual=False).scores) == len(there)


def test_given_points_are_followed_into_a_moved_image():
    first, points = described((16, 20, 30)), np.array([(9.5, 5.5), (42.3, 61.0), (70, 13)])
    second = Result({"dense": np.roll(first.dense, (1, 2), axis=(1, 2))}, first.cell_size)
    found = match(first, second, points=points)
    assert sorted(map(tuple, found.first)) == list(map(tuple, points))
    np.testing.assert_allclose(found.second - found.first, [(8, 4)] * 3, atol=1)
    assert [len(part) for part in match(first, second, points=[])] == [0, 0, 0]


def test_equal_descriptors_and_zeros_are_matched_once():
    for value in (0, 1):
        flat = Result({"dense": np.full((4, 3, 3), value, np.float32)})
        assert match(flat, flat).scores.tolist() == [value]


def test_memory_does_not_grow_with_the_count_of_pairs():
    first, second = described((4, 100, 100)), described((4, 100, 100), seed=1)
    tracemalloc.start()
    match(first, second)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # all the cosines would take 400 MB


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (described((5, 2, 2)), "4 and 5 channels"),
        (described((4, 500, 500)), "native_grid=True"),
        (Result({"dense": np.full((4, 1, 1), np.nan, np.float32)}), "NaN"),
        (Result({"dense": object()}), "GPU memory"),
        (Result({"labels": np.zeros((2, 2))}), "has no dense"),
    ],
)
def test_what_cannot_be_matched_is_refused(second, message):
    with pytest.raises(InputError, match=message):
        match(described((4, 400, 400)), second)
