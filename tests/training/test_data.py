"""The size, the labels and the held-out images that training takes from the data."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from phasebake.data.datasets import VOID, DepthData, Example
from phasebake.exporter.method.variant import Variant
from phasebake.training.data import labelled_indices, own_size
from phasebake.training.examples import framed
from phasebake.training.tuning.tune import MOST_HELD_OUT, MOST_TRAINING, split_for_search
from tests.support.scenes import save

THUMBNAIL, USUAL = (28, 42), (56, 84)


def depth_data(root, maps, **settings):
    for index, millimetres in enumerate(maps):
        save(root / f"images/{index}.png", np.zeros((*millimetres.shape, 3), np.uint8))
        save(root / f"depth/{index}.png", millimetres.astype(np.uint16))
    return DepthData(root / "images", root / "depth", **settings)


@pytest.mark.parametrize(
    ("sizes", "size"),
    [
        ([THUMBNAIL, *[USUAL] * 5], USUAL),
        ([(200, 300), (100, 20), *[USUAL] * 3], USUAL),
        ([THUMBNAIL, THUMBNAIL, (50, 80), (60, 90), (70, 100)], (50, 80)),
        ([THUMBNAIL, USUAL], USUAL),
        ([THUMBNAIL, (1024, 2048), (1024, 2048)], (512, 1024)),
    ],
)
def test_the_size_is_that_of_most_images_or_else_their_median(sizes, size, tmp_path):
    assert own_size(depth_data(tmp_path, (np.full(one, 1000) for one in sizes))) == size


def test_a_turned_photo_counts_at_its_upright_size(tmp_path):
    data = depth_data(tmp_path, [np.full(THUMBNAIL, 1000), *[np.full(USUAL, 1000)] * 2])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for pair in data.pairs[1:]:
        Image.new("RGB", USUAL).save(pair.image, exif=exif)
    assert own_size(data) == USUAL


def test_an_image_counts_as_labelled_by_one_pixel_in_range(tmp_path):
    known, unknown, too_far = (np.full(USUAL, millimetres) for millimetres in (1000, 0, 9000))
    one_pixel = np.pad([[1000]], [(0, side - 1) for side in USUAL])
    data = depth_data(tmp_path, [known, unknown, too_far, one_pixel], depth_range=(0.5, 5))
    assert labelled_indices(data) == [0, 3]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(4, 2000), st.floats(0.01, 0.99))
def test_whole_runs_are_held_out(count, share):
    training, held = split_for_search(range(count), share)
    assert 2 <= len(set(training)) == len(training) <= MOST_TRAINING
    assert 2 <= len(set(held)) == len(held) <= MOST_HELD_OUT
    assert set(held) <= set(range(count)) - set(training)
    runs = 1 + sum(after != before + 1 for before, after in pairwise(held))
    assert runs <= min(4, max(1, len(held) // 3))


def on_view(target, size, scale=1):
    example = Example(np.zeros((*target.shape, 3), np.uint8), target.astype(np.int32))
    image, view = framed(example, target != VOID, Variant(((0, 0),), size, 14, scale=scale))
    assert image.shape == (*size, 3)
    return view


@pytest.mark.parametrize(("size", "scale"), [((40, 60), 1), ((20, 30), 2), ((80, 120), 0.5)])
def test_labels_lie_under_their_pixels_and_padding_has_none(size, scale):
    numbered = np.arange(400).reshape(20, 20)
    view = on_view(numbered, size, scale)
    assert (view[:, :40] == numbered.repeat(2, 0).repeat(2, 1)).all() and (view[:, 40:] == VOID).all()


def test_shrinking_keeps_sparse_labels():
    target = np.full((400, 600), VOID)
    target[[0, 123, 399], [0, 456, 599]] = 0, 1, 2
    view = on_view(target, (40, 60))
    assert np.argwhere(view != VOID).tolist() == [[0, 0], [12, 45], [39, 59]] and view[12, 45] == 1
