"""Results lie on the input's own grid, whether it is resized or tiled."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from phasebake.runtime import InputError, Predictor
from phasebake.runtime.bundle.manifest import TensorSpec
from phasebake.runtime.geometry.framing import Framing, nearest_size
from phasebake.runtime.geometry.resampling import Axis, argmax_labels, resample, resample_labels
from phasebake.runtime.geometry.tiling import tile
from scripts.benchmarks.synthetic import tiny

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def ramp(size):
    """Red is the column and green the row."""
    ys, xs = np.indices(size)
    return np.dstack([xs, ys, xs]).astype(np.uint8)


def interpolate(maps, size):
    return F.interpolate(torch.tensor(maps, dtype=torch.float32)[None], size, mode="bilinear")[0].numpy()


class Echo:
    """A session whose logits are the pixels themselves, at a stride, repeated to make up the classes."""

    def __init__(self, size, stride=1, batch=1, classes=3, outputs=("dense", "labels")):
        self.shape, self.classes = tuple(-(-side // stride) for side in size), classes
        specs = {
            "dense": {"dtype": "float32", "shape": (batch, classes, *self.shape), "layout": "NCHW"},
            "labels": {"dtype": "uint8", "shape": (batch, *self.shape), "layout": "NHW"},
        }
        tensors = [TensorSpec(name=name, **specs[name]) for name in outputs]
        self.graph = SimpleNamespace(size=size, batch=batch, variable_batch=False, outputs=tensors)

    def run(self, images, names):
        assert images.shape == (self.graph.batch, *self.graph.size, 3)
        dense = np.stack([interpolate(image.transpose(2, 0, 1), self.shape) for image in images])
        maps = {"dense": dense[:, np.arange(self.classes) % 3], "labels": dense.argmax(1).astype(np.uint8)}
        return {name: maps[name] for name in names}


@seeded
@given(*[st.integers(1, 40)] * 4)
def test_resampling_is_pytorch_s_bilinear_and_labels_are_its_argmax(height, width, rows, columns):
    logits = np.random.default_rng(0).normal(size=(4, height, width)).astype(np.float32)
    axes = [Axis.at((np.arange(n) + 0.5) * held / n, held) for n, held in ((rows, height), (columns, width))]
    resampled = resample(logits, *axes)
    np.testing.assert_allclose(resampled, interpolate(logits, (rows, columns)), atol=1e-4)
    labels = resample_labels(argmax_labels(logits, 4), logits, *axes)
    np.testing.assert_allclose(np.take_along_axis(resampled, labels[None], 0)[0], resampled.max(0), atol=1e-5)


def test_labels_without_logits_take_a_vote_and_invent_no_class():
    labels = np.random.default_rng(0).choice(np.array([3, 200], np.uint8), (9, 11))
    axes = [Axis.at((np.arange(3 * held) + 0.5) / 3, held) for held in labels.shape]
    expected = np.where(interpolate(labels[None] == 200, (27, 33))[0] > 0.5, 200, 3)
    np.testing.assert_array_equal(resample_labels(labels, None, *axes), expected)


def test_labels_widen_past_256_classes():
    assert argmax_labels(np.arange(300, dtype=np.float32).reshape(300, 1, 1), 300).tolist() == [[299]]


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ((512, 512), (512, 512)),
        ((250, 260), (256, 256)),
        ((3000, 4000), (384, 512)),
        ((1920, 1080), (512, 288)),
    ],
)
def test_the_nearest_size_goes_by_scale_and_shape(image, expected):
    assert nearest_size(image, [(256, 256), (512, 512), (384, 512), (512, 288)]) == expected


def test_resize_keeps_the_aspect_ratio_and_reflects_the_bottom_and_right():
    assert Framing((300, 100), (60, 90), 1).scaled == (60, 20)
    image = tiny.photo((60, 50))
    framed = Framing((60, 50), (60, 90), 1).apply(image)
    np.testing.assert_array_equal(framed, np.hstack([image, image[:, 48:8:-1]]))


@pytest.mark.parametrize("size", [(251, 256), (224, 200), (80, 240), (112, 100), (90, 101)])
def test_a_resized_ramp_has_no_offset(ramp_bundle, size):
    predictor = Predictor.load(ramp_bundle, backend="ort-cpu")
    border = round(21 * size[0] / predictor.framing(size).scaled[0]) + 1
    # Resizing rounds halves up, which a rising and a falling ramp share. An offset would move them apart.
    rising, falling = (result.dense for result in predictor.batch([ramp(size), 255 - ramp(size)]))
    error = (rising + 255 - falling) / 2 - ramp(size).transpose(2, 0, 1)
    assert np.abs(error[:, border:-border, border:-border]).max() < 0.15


@pytest.mark.parametrize("size", [(251, 256), (113, 127), (60, 256), (200, 70)])
def test_a_tiled_ramp_has_no_seam_or_offset(ramp_bundle, size):
    dense = Predictor.load(ramp_bundle, backend="ort-cpu", size="112x126", sizing="tile")(ramp(size)).dense
    assert np.abs(dense - ramp(size).transpose(2, 0, 1))[:, 21:-21, 21:-21].max() < 1e-3


@seeded
@given(st.tuples(*[st.integers(1, 200)] * 2), st.tuples(*[st.integers(28, 90)] * 2), st.integers(1, 3))
def test_any_tiling_gives_each_pixel_a_weight_of_one(size, window, batch):
    image = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    dense = tile(image, Echo(window, batch=batch), ["dense"], 14, 1)["dense"]
    np.testing.assert_allclose(dense, image.transpose(2, 0, 1), atol=1e-3)
    labels = tile(image, Echo(window, batch=batch, outputs=["labels"]), ["labels"], 14, 1)["labels"]
    np.testing.assert_array_equal(labels, image.argmax(axis=2))


@seeded
@given(st.tuples(*[st.integers(60, 256)] * 2), st.tuples(*[st.integers(56, 90)] * 2), st.integers(2, 8))
def test_tiles_at_a_stride_lie_on_the_grid_of_one_whole_run(size, window, stride):
    dense = tile(ramp(size), Echo(window, stride), ["dense"], 14, stride)["dense"]
    whole = Echo(size, stride).run(ramp(size)[None], ["dense"])["dense"][0]
    np.testing.assert_allclose(dense[:, 1:-1, 1:-1], whole[:, 1:-1, 1:-1], atol=1e-2)


def test_windows_that_disagree_fade_into_each_other():
    class Counter(Echo):
        runs = 0

        def run(self, images, names):
            self.runs += 1
            return {"dense": np.full((1, 3, *self.shape), self.runs, np.float32)}

    row = tile(ramp((100, 400)), Counter((100, 256)), ["dense"], 14, 1)["dense"][0, 0]
    assert (row[0], row[-1]) == (1, 2) and 0 <= np.diff(row).min() <= np.diff(row).max() < 0.05


def test_tiling_to_labels_holds_a_strip_of_logits_whatever_the_height():
    def peak(height):
        image = np.zeros((height, 400, 3), np.uint8)
        tracemalloc.start()
        try:
            tile(image, Echo((100, 100), classes=30), ["labels"], 14, 1)
            return tracemalloc.get_traced_memory()[1] - height * 400
        finally:
            tracemalloc.stop()

    assert peak(1500) < 1.1 * peak(300)


@pytest.mark.parametrize("sizing", ["resize", "tile"])
@pytest.mark.parametrize("size", [(1, 1), (1, 300), (300, 2), (61, 91), (135, 77)])
def test_any_size_comes_back_at_its_own(segmenter, descriptor_bundle, sizing, size):
    image = tiny.photo((300, 300))[: size[0], : size[1]]
    result = segmenter(image, sizing=sizing)
    assert (result.dense.shape, result.dense.dtype, result.labels.dtype) == ((5, *size), "float32", "uint8")
    np.testing.assert_array_equal(result.labels, result.dense.argmax(axis=0))
    np.testing.assert_array_equal(segmenter(image, ["labels"], sizing=sizing).labels, result.labels)
    descriptors = Predictor.load(descriptor_bundle, backend="ort-cpu", sizing=sizing)(image).dense
    assert descriptors.shape == (tiny.WIDTH, -(-size[0] // 4), -(-size[1] // 4))


def test_a_dense_map_past_the_limit_is_refused_with_the_way_out(segmenter):
    image = np.broadcast_to(np.uint8(0), (10_500, 10_500, 3))
    with pytest.raises(InputError, match=r'limit is 2 GiB.*outputs=\["labels"\]'):
        segmenter(image)
