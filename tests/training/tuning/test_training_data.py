"""The size and the held-out images that `tune` and `fit-fusion` take from the data."""

import math

import numpy as np
import pytest
from PIL import ExifTags, Image

from phasebake.data.datasets import DepthData
from phasebake.exporter.method.variant import Variant
from phasebake.runtime.errors import InputError
from phasebake.training.data import labelled_indices, own_size
from phasebake.training.fusions.held_out import split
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


def test_only_images_with_pixels_to_score_are_held_out(tmp_path):
    known, unknown, too_far = (np.full(USUAL, millimetres) for millimetres in (1000, 0, 9000))
    between_the_scored = np.where(np.arange(math.prod(USUAL)).reshape(USUAL) == 0, 1000, 0)
    maps = [known, unknown, too_far, between_the_scored, known, unknown]
    data, variant = depth_data(tmp_path, maps, depth_range=(0.5, 5)), Variant(((0, 0),), USUAL, 14)
    assert labelled_indices(data) == [0, 3, 4]
    assert split(data, variant, 0.2) == ([0, 1, 2, 3, 5], [4])
    with pytest.raises(InputError, match="leaves none to train on: 2 of the 6"):
        split(data, variant, 0.8)


def test_a_fusions_held_out_images_are_spread_evenly(tmp_path):
    data = depth_data(tmp_path, [np.full(USUAL, 1000)] * 10)
    assert split(data, Variant(((0, 0),), USUAL, 14), 0.2) == ([0, 1, 3, 4, 5, 6, 8, 9], [2, 7])
