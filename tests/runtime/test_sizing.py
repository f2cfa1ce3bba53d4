"""Results lie on the input's own grid, whether it is resized or tiled."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from phasebake.exporter import export
from phasebake.runtime import InputError, Predictor
from phasebake.runtime.base.pixels import RGB
from phasebake.runtime.bundle.manifest import TensorSpec
from phasebake.runtime.geometry.framing import Framing, nearest_size
from phasebake.runtime.geometry.resampling import Axis, argmax_labels, resample, resample_labels
from phasebake.runtime.geometry.tiling import tile
from tests.support.models import tiny

seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)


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
        self.graph = SimpleNamespace(size=size, batch=batch, variable_batch=False, form=RGB, outputs=tensors)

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


class Unitless(Echo):
    """Depth is the red and green, with a new scale and shift for each image. Its variance is 1, so scaled."""

    def __init__(self, size, stride=1, batch=1):
        super().__init__(size, stride, batch, classes=1, outputs=["dense"])
        shape, self.runs, self.random = (batch, *self.shape), 0, np.random.default_rng(0)
        self.graph.outputs.append(TensorSpec(name="variance", dtype="float32", shape=shape, layout="NHW"))

    def run(self, images, names):
        self.runs += 1
        depth = np.stack([interpolate(image[None, ..., :2].mean(axis=3), self.shape) for image in images])
        scale, shift = self.random.uniform(0.2, 5, (2, len(images), 1, 1, 1)).astype(np.float32)
        if self.runs == 1:
            scale[0], shift[0] = 1, 0
        maps = {"dense": depth * scale + 100 * shift, "variance": (np.ones_like(depth) * scale**2)[:, 0]}
        return {name: maps[name] for name in names}


@settings(seeded, max_examples=8)
@given(
    size=st.tuples(st.integers(40, 256), st.integers(100, 256)),
    window=st.tuples(*[st.integers(60, 90)] * 2),
    stride=st.integers(1, 3),
    batch=st.integers(1, 3),
)
def test_windows_of_relative_depth_and_their_variance_take_one_scale(size, window, stride, batch):
    def tiled(names):
        session = Unitless(window, stride, batch)
        return tile(ramp(size), session, names, 14, stride, relative=True), session.runs

    maps, runs = tiled(["dense", "variance"])
    whole = Unitless(size, stride).run(ramp(size)[None], ["dense"])["dense"][0]
    assert np.abs(maps["dense"] - whole).mean() < 1
    np.testing.assert_allclose(maps["variance"], 1, atol=0.2)
    np.testing.assert_array_equal(tiled(["variance"])[0]["variance"], maps["variance"])
    windows = Unitless(window, stride)
    tile(ramp(size), windows, ["dense"], 14, stride)
    assert runs == -(-(windows.runs + 1) // batch)


def test_flat_and_finely_striped_windows_of_relative_depth_stay_in_range():
    image = np.full((200, 900, 3), 100, np.uint8)
    image[:, 300::2], image[:, 301::2] = 90, 110
    image[:, 720:] = 250
    dense = tile(image, Unitless((60, 60)), ["dense"], 14, 1, relative=True)["dense"]
    assert 0 < dense.min() < dense.max() < 300


class StandardisedDepth(tiny.PatchMean):
    def forward(self, images):
        depth = super().forward(images).mean(dim=1, keepdim=True)
        depth = depth - depth.mean(dim=(2, 3), keepdim=True)
        return depth / depth.square().mean(dim=(2, 3), keepdim=True).sqrt()


@pytest.mark.slow
def test_tiled_relative_depth_is_nearer_the_untiled_map_than_a_resized_one(tmp_path):
    options = {"k": 1, "size": "96x96,256x384", "precision": "fp32", "engines": False}
    bundle = export(StandardisedDepth(8), patch_size=8, task="depth", out=tmp_path / "b", **options)
    photo, small = tiny.photo((256, 384), "coffee"), Predictor.load(bundle, backend="ort-cpu", size="96x96")
    untiled = Predictor.load(bundle, backend="ort-cpu")(photo).dense
    resized, tiled = (
        np.corrcoef(small(photo, sizing=sizing).dense.ravel(), untiled.ravel())[0, 1]
        for sizing in ("resize", "tile")
    )
    assert tiled > max(resized, 0.95)


def test_tiled_metres_are_left_as_the_windows_give_them(depth_bundle):
    predictor, photo = Predictor.load(depth_bundle, backend="ort-cpu"), tiny.photo((100, 200))
    tiled, first = predictor(photo, sizing="tile").dense, predictor(photo[:60, :90]).dense
    np.testing.assert_array_equal(tiled[:, :20, :20], first[:, :20, :20])


@pytest.mark.parametrize("name", ["labels", "dense"])
def test_tiling_holds_one_strip_whatever_the_height(name):
    def peak(height):
        image = np.zeros((height, 250, 3), np.uint8)
        session = Echo((100, 100), classes=30) if name == "labels" else Unitless((100, 100))
        tracemalloc.start()
        try:
            result = tile(image, session, [name], 14, 1, relative=name == "dense")[name]
            return tracemalloc.get_traced_memory()[1] - result.nbytes
        finally:
            tracemalloc.stop()

    assert peak(900) < 1.25 * peak(300)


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
        segmenter(image, ["dense", "labels"])
