"""Through either header, any frame in host memory gives Python's result."""

import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from phasebake.exporter import export
from phasebake.runtime.base.pixels import YUV_CODINGS, PixelForm, is_yuv
from tests.cpp.feeding import FORMS, Camera
from tests.support.models import tiny

seeded = settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
# Larger, smaller, taller and wider than a graph of 60x90, and its own size.
SIZES = [(121, 183), (31, 47), (141, 57), (45, 201), (60, 90)]


def shot(size, form, yuv="bt709", name="astronaut", **gaps):
    """A side that has to be even is made so."""
    camera = Camera(form, yuv if is_yuv(form) else None, **gaps)
    multiples = PixelForm.named(form, camera.yuv).multiples
    return camera, tiny.photo(tuple(side + side % by for side, by in zip(size, multiples, strict=True)), name)


def shots(shortest, longest):
    sides, gaps = st.integers(shortest, longest), st.integers(0, 70)
    looks = st.sampled_from(FORMS), st.sampled_from(YUV_CODINGS), st.sampled_from(["astronaut", "coffee"])
    return st.builds(shot, st.tuples(sides, sides), *looks, gap=gaps, chroma_gap=st.none() | gaps)


def assert_agree(expected, answers, names):
    for answer in answers:
        assert not isinstance(answer, str), answer
        for own, python in zip(answer, expected, strict=True):
            assert own.cell_size == pytest.approx(python.cell_size)
            for name in names:
                ours, theirs = getattr(own, name), getattr(python, name)
                assert ours.shape == theirs.shape
                if name == "labels":
                    assert (ours == theirs).mean() >= 0.998
                else:
                    assert np.linalg.norm(ours - theirs) <= 1e-2 * np.linalg.norm(theirs)


@pytest.fixture(scope="module")
def mirror_bundle(tmp_path_factory):
    """Its dense map is its input, and its labels each pixel's strongest channel. Two sizes, batch 2."""
    model = {"patch_size": 1, "task": "segmentation", "mean": (0, 0, 0), "std": (1 / 255,) * 3}
    options = {"k": 1, "size": "24x36,40x16", "batch": 2, "precision": "fp32", "engines": False}
    return export(tiny.PatchMean(1), out=tmp_path_factory.mktemp("mirror") / "b", **model, **options).path


def test_any_size_form_and_stride(feed, mirror_bundle):
    run = feed(mirror_bundle)

    @settings(seeded, max_examples=200)
    @given(st.lists(shots(1, 100), min_size=1, max_size=2), st.booleans())
    def check(batch, native):
        expected, answers = run(batch, native=native)
        assert_agree(expected, answers, ["dense"])
        for own, python in zip(answers[0] + answers[1], 2 * expected, strict=True):
            # Float error can part them by a level, at the rare pixel that is almost half way between two.
            assert np.abs(own.dense - python.dense).max() < 1.01
            assert np.abs(own.dense - python.dense).mean() < 0.02
            chosen = np.take_along_axis(own.dense, own.labels[None], 0)[0]
            np.testing.assert_allclose(chosen, own.dense.max(axis=0), atol=1e-3)

    check()


def test_a_buffer_that_lacks_one_byte_is_an_error(feed, mirror_bundle):
    run = feed(mirror_bundle)

    @settings(seeded, max_examples=60)
    @given(
        st.lists(shots(2, 50), min_size=1, max_size=2),
        st.booleans(),
        st.sampled_from(["labels", "dense", 0, -1]),
    )
    def check(batch, native, short):
        for answer in run(batch, native=native, short=short)[1]:
            has, needs = re.fullmatch(r"refused: .* has (\d+) bytes; it needs (\d+)\.\n", answer).groups()
            assert int(needs) == int(has) + 1

    check()


@pytest.mark.parametrize(
    ("exported", "forms"),
    [("segmentation_bundle", FORMS), ("frame_bundle", ["nv12"]), ("planar_bundle", ["float-nchw", "yuyv"])],
)
def test_a_vits_labels_for_each_form_and_shape(feed, request, exported, forms):
    run = feed(request.getfixturevalue(exported))
    for form in forms:
        for size in SIZES:
            expected, answers = run([shot(size, form, gap=5)])
            assert len(np.unique(expected[0].labels)) > 1
            assert_agree(expected, answers, ["labels", "dense"])
    assert_agree(*run([shot(SIZES[0], "bgr")], ["labels"]), ["labels"])


@pytest.mark.parametrize("exported", ["depth_bundle", "descriptor_bundle", "many_classes_bundle"])
def test_depth_descriptors_and_labels_with_no_logits(feed, request, exported):
    run = feed(request.getfixturevalue(exported))
    for native in (False, True):
        for size in SIZES:
            assert_agree(*run([shot(size, "nv12")], native=native), run.predictor.outputs)


@pytest.mark.parametrize(
    ("form", "yuv"), [("nv12", "bt709"), ("yuyv", "bt601-full"), ("rgba", None), ("grey", None)]
)
def test_a_frame_bundle_takes_its_own_frames_and_any_other(feed, frame_bundle, camera_bundle, form, yuv):
    run = feed(frame_bundle if form == "nv12" else camera_bundle(form, yuv))
    (expected,), answers = run([shot(run.predictor.graph.frame, form, yuv, gap=7)])
    assert len(np.unique(expected.labels)) > 1 or form == "grey"  # whose strongest channel never changes
    for (own,) in answers:
        np.testing.assert_array_equal(own.labels, expected.labels)
        np.testing.assert_allclose(own.dense, expected.dense, rtol=0, atol=1e-4)
    assert_agree(*run([shot((77, 61), "bgr")]), ["labels", "dense"])


def test_a_frame_of_the_graphs_size_is_not_changed(feed, segmentation_bundle, planar_bundle):
    for bundle in (segmentation_bundle, planar_bundle):
        run = feed(bundle)
        for form, gap in (("rgb", 0), ("rgb", 7), ("bgr", 50), ("bgra", 3), ("float-nchw", 1)):
            (expected,), answers = run([shot((60, 90), form, gap=gap)])
            for (own,) in answers:
                np.testing.assert_array_equal(own.labels, expected.labels)
                np.testing.assert_allclose(own.dense, expected.dense, rtol=0, atol=1e-5)


def test_red_is_red_as_rgb_and_as_bgr(feed, colour_bundle):
    red = np.full((28, 42, 3), (255, 0, 0), np.uint8)
    for answer in feed(colour_bundle)([(Camera("rgb"), red), (Camera("bgr"), red[:9])])[1]:
        assert [result.labels.max() for result in answer] == [0, 0]


def test_one_logit_is_two_classes(feed, tiny_backbone, tmp_path):
    head = tiny.save_meta_head(tmp_path / "head.pth", classes=1)
    options = {"size": "60x90", "precision": "fp32", "engines": False}
    run = feed(export(tiny_backbone, head=head, out=tmp_path / "bundle", **options).path)
    for size in ((60, 90), (121, 183)):
        expected, answers = run([shot(size, "rgb", name="chelsea")])
        assert 0 < expected[0].labels.mean() < 1
        assert_agree(expected, answers, ["labels", "dense"])
        for (own,) in answers:
            np.testing.assert_array_equal(own.labels, own.dense[0] > 0)
