"""A camera's frame, in any form and with any strides, gives what its RGB picture gives."""

import pickle
import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from phasebake.runtime import InputError, Predictor
from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.geometry.scaling import scale
from phasebake.runtime.images.frames import Frame, read_frame
from tests.support.frames import FORMS, in_form
from tests.support.model_runs import after_each_run
from tests.support.models import tiny

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
PHOTO = tiny.photo((126, 224), "coffee")
NV12 = {"pixels": "nv12", "yuv": "bt709"}


@pytest.fixture(scope="module")
def plain(segmentation_bundle):
    return Predictor.load(segmentation_bundle, backend="ort-cpu")


@pytest.fixture(scope="module")
def baked(frame_bundle):
    return Predictor.load(frame_bundle, backend="ort-cpu", precision="fp32")


def gap(first, second):
    return np.abs(first.astype(int) - second)


def with_pitch(array):
    """A view of the same values, whose rows have other bytes between them."""
    wider = np.full((len(array), array.shape[1] + 7, *array.shape[2:]), 99, array.dtype)
    wider[:, : array.shape[1]] = array
    return wider[:, : array.shape[1]]


@seeded
@given(*[st.integers(1, 260)] * 4)
def test_scaling_is_pillow_s_bilinear_filter(height, width, rows, columns):
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    planes = map(Image.fromarray, noise.transpose(2, 0, 1).astype(np.float32))
    unrounded = np.dstack([plane.resize((columns, rows), Image.Resampling.BILINEAR) for plane in planes])
    # Each of the two passes rounds by up to half a level.
    assert gap(scale(Frame.of(noise), (rows, columns)), unrounded).max() <= 1.001


@pytest.mark.parametrize(("size", "scaled"), [((1080, 1920), (288, 512)), ((360, 480), (288, 384))])
def test_scaling_also_rounds_as_pillow_does_but_for_ties(size, scaled):
    photo = tiny.photo(size)
    expected = np.asarray(Image.fromarray(photo).resize(scaled[::-1], Image.Resampling.BILINEAR))
    assert gap(scale(Frame.of(photo), scaled), expected).mean() < 0.04


@pytest.mark.parametrize(
    ("yuv", "red", "green"),
    [
        ("bt709", (63, 102, 240), (173, 42, 26)),
        ("bt601", (81, 90, 240), (145, 54, 34)),
        ("bt709-full", (54, 99, 255), (182, 30, 12)),
        ("bt601-full", (76, 85, 255), (150, 44, 21)),
    ],
)
def test_each_coding_has_its_standard_s_colour_bars(yuv, red, green):
    for rgb, (y, u, v) in (((255, 0, 0), red), ((0, 255, 0), green)):
        coded, form = np.array([[y, y], [y, y], [u, v]], np.uint8), PixelForm("nv12", yuv)
        assert gap(scale(Frame.of(coded, form), (2, 2)), rgb).max() <= 1
        np.testing.assert_array_equal(in_form(np.full((2, 2, 3), rgb, np.uint8), form), coded)


@pytest.mark.parametrize(
    ("form", "code"),
    [
        (PixelForm("bgr"), cv2.COLOR_BGR2RGB),
        (PixelForm("rgba"), cv2.COLOR_RGBA2RGB),
        (PixelForm("bgra"), cv2.COLOR_BGRA2RGB),
        (PixelForm("grey"), cv2.COLOR_GRAY2RGB),
        (PixelForm("nv12", "bt601"), cv2.COLOR_YUV2RGB_NV12),
        (PixelForm("yuyv", "bt601"), cv2.COLOR_YUV2RGB_YUYV),
    ],
    ids=str,
)
def test_each_form_is_laid_out_as_opencv_reads_it(form, code):
    frame = in_form(PHOTO, form)
    for size in ((45, 80), (126, 224)):
        ours, theirs = scale(Frame.of(frame, form), size), scale(Frame.of(cv2.cvtColor(frame, code)), size)
        assert gap(ours, theirs).mean() <= (
            2 if form.yuv else 0.2 if form.name == "grey" else 0.01
        )  # OpenCV repeats chroma


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("sizing", ["resize", "tile"])
def test_any_form_and_pitch_goes_into_a_plain_bundle(plain, form, sizing):
    frame = in_form(PHOTO, form)
    result = plain(with_pitch(frame), pixels=form.name, yuv=form.yuv, sizing=sizing)
    picture = scale(Frame.of(frame, form), PHOTO.shape[:2])
    assert np.mean(result.labels == plain(picture, sizing=sizing).labels) > 0.99
    packed = plain(frame, pixels=form.name, yuv=form.yuv, sizing=sizing)
    np.testing.assert_array_equal(result.dense, packed.dense)


def test_other_spellings_of_a_frame_give_the_same(plain):
    nv12, grey = in_form(PHOTO, PixelForm("nv12", "bt709")), in_form(PHOTO, PixelForm("grey"))
    two_planes = with_pitch(nv12[:126]), with_pitch(nv12[126:])
    for first, second in (
        (plain(PHOTO), plain(PHOTO[..., ::-1].copy()[..., ::-1])),
        (plain(PHOTO), plain(PHOTO[::-1].copy()[::-1], pixels="uint8-nhwc")),
        (plain(PHOTO), plain(PHOTO.transpose(2, 0, 1).astype(np.float32), pixels="float-nchw")),
        (plain(grey, pixels="grey"), plain(grey[..., 0], pixels="GREY")),
        (plain(nv12, **NV12), plain(two_planes, **NV12)),
        (plain(nv12, **NV12), plain.batch(np.stack([nv12, nv12]), **NV12)[1]),
    ):
        np.testing.assert_allclose(first.dense, second.dense, atol=0.02)


@pytest.mark.parametrize(
    ("image", "keywords", "message"),
    [
        (PHOTO, {"pixels": "gray"}, "must be uint8-nhwc, .* grey, nv12 or yuyv; got 'gray'"),
        (PHOTO[..., 0], {}, "name it with pixels="),
        (PHOTO[..., 0], {"pixels": "nv12"}, "matrix and range.*bt709, bt601"),
        (PHOTO[..., 0], {"pixels": "nv12", "yuv": "bt2020"}, "got 'bt2020'"),
        (PHOTO, {"yuv": "bt709"}, "is for nv12 and yuyv"),
        (PHOTO, NV12, "3H/2 x W"),
        (PHOTO[:125, :, 0], NV12, "3H/2 x W"),
        (PHOTO[:, :223, 0], NV12, "H and W even"),
        ((PHOTO[..., 0], PHOTO[..., 0]), NV12, "two planes"),
        (PHOTO[:, :223, :2], {"pixels": "yuyv", "yuv": "bt601"}, "W even"),
        (PHOTO, {"pixels": "bgra"}, "H x W x 4"),
        (PHOTO[:0], {"pixels": "bgr"}, "H x W x 3"),
        (PHOTO.astype(np.uint16), {"pixels": "bgr"}, "got uint16"),
        ("photo.jpg", {"pixels": "bgr"}, "describes a NumPy array"),
        (np.full((3, 9, 9), np.nan, np.float32), {"pixels": "float-nchw"}, "from 0 to 255"),
        (np.broadcast_to(np.uint8(0), (11_000, 11_000)), {"pixels": "grey"}, "120 megapixels"),
    ],
)
def test_a_frame_that_is_not_as_named_is_refused(plain, image, keywords, message):
    with pytest.raises(InputError, match=message):
        plain(image, **keywords)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_one_frame_is_not_taken_for_a_batch_of_its_rows(plain, form):
    with pytest.raises(InputError, match="list of images"):
        plain.batch(in_form(PHOTO, form), pixels=form.name, yuv=form.yuv)


@pytest.mark.parametrize("form", FORMS[1:7:2], ids=str)
def test_a_large_frame_is_scaled_without_a_copy(form):
    frame = with_pitch(np.zeros(form.shape((2160, 3840)), np.uint8))
    tracemalloc.start()
    scale(read_frame(frame, form.name, form.yuv, None), (72, 128))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame.size / 2


def test_the_logits_are_enlarged_only_when_read_and_still_belong_to_the_result(plain):
    large = tiny.photo((1000, 1500)).copy()
    expected = plain(large, ["dense", "labels"])
    tracemalloc.start()
    result = plain(large)
    np.testing.assert_array_equal(result.labels[::9, ::9], expected.labels[::9, ::9])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < expected.dense.nbytes / 2
    result.labels[:], large[:] = 0, 0
    plain(large)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).dense, expected.dense)
    assert result.dense is result.outputs["dense"]
    assert list(plain(PHOTO).outputs) == ["dense", "labels"]


def test_logits_past_the_limit_are_refused_when_read(plain):
    result = plain(np.broadcast_to(np.uint8(0), (7_000, 15_500)), pixels="grey")
    assert result.labels.shape == (7_000, 15_500)
    with pytest.raises(InputError, match="limit is 2 GiB"):
        _ = result.dense


def test_a_baked_graph_gets_the_camera_s_own_bytes_and_gives_the_host_s_result(plain, baked, monkeypatch):
    frame, fed = in_form(PHOTO, baked.graph.form), []
    expected = plain(frame, **NV12)
    after_each_run(monkeypatch, lambda _, images, outputs: fed.append(images))
    result = baked(frame, pixels="nv12")
    assert np.shares_memory(*fed, frame)
    assert np.mean(result.labels == expected.labels) > 0.995
    np.testing.assert_allclose(result.dense, expected.dense, atol=0.02 * expected.dense.std())


def test_a_baked_graph_takes_any_other_image_through_the_host(plain, baked):
    other_coding = in_form(PHOTO, PixelForm("nv12", "bt601-full"))
    small = tiny.photo((63, 112), "coffee")
    for image, keywords in ((PHOTO, {}), (small, {}), (other_coding, NV12 | {"yuv": "bt601-full"})):
        assert np.mean(baked(image, **keywords).labels == plain(image, **keywords).labels) > 0.95
    assert [r.labels.shape for r in baked.batch([PHOTO[:, :33], PHOTO, small])] == [
        (126, 33),
        (126, 224),
        (63, 112),
    ]
    with pytest.raises(InputError, match="cannot tile"):
        baked(PHOTO, sizing="tile")
    with pytest.raises(InputError, match="cannot tile"):
        Predictor.load(baked.bundle, sizing="tile")
