"""Masks that are pictures in grey, and masks of class numbers that only resemble them."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter

from phasebake.data.datasets import VOID, SegmentationData
from phasebake.runtime.bundle.manifest import Labelling
from phasebake.runtime.errors import InputError
from tests.support.scenes import save

THREE = "floor\nbolt\nnut"


def picture(*greys):
    """A ground, a disc and a rectangle."""
    image = Image.new("L", (60, 40), greys[0])
    ImageDraw.Draw(image).ellipse((4, 4, 27, 33), greys[1])
    ImageDraw.Draw(image).rectangle((35, 9, 54, 30), greys[2])
    return np.asarray(image)


def through_jpeg(image):
    image.save(stored := io.BytesIO(), "JPEG")
    return Image.open(stored)


SMOOTHINGS = {
    "bilinear": lambda image: image.resize((42, 28), Image.Resampling.BILINEAR),
    "bicubic": lambda image: image.resize((120, 80), Image.Resampling.BICUBIC),
    "lanczos": lambda image: image.resize((240, 160), Image.Resampling.LANCZOS),
    "area": lambda image: image.reduce(2),
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    "jpeg": through_jpeg,
}


def smoothed(how, *greys):
    return np.asarray(SMOOTHINGS[how](Image.fromarray(picture(*greys))))


def read(root, *masks, table=None, head=None, **options):
    for index, mask in enumerate(masks):
        save(root / f"images/{index}.png", np.zeros(mask.shape[:2], np.uint8))
        save(root / f"labels/{index}.png", mask)
    (root / "table").write_text(table or "")
    if head is not None:
        stored = head.labelling and Labelling.model_validate_json(head.labelling.model_dump_json())
        options |= {"classes": head.classes, "names": head.class_names, "labelling": stored}
    return SegmentationData(root / "images", root / "labels", table=table and root / "table", **options)


def three(data):
    """The classes of the ground, the disc and the rectangle."""
    return data[0].target[20, [0, 15, 45]].tolist()


@pytest.mark.parametrize("how", SMOOTHINGS)
def test_smooth_black_and_white_is_cut_at_half(tmp_path, caplog, how):
    caplog.set_level("INFO", "phasebake")
    mask = smoothed(how, 0, 255, 255)
    for stored, options in [
        (mask, {}),
        (mask, {"classes": 2}),
        (mask * np.uint16(257), {"table": "clear\ncrack"}),
        (np.dstack([mask] * 3), {"table": "clear,0,0,0\ncrack,255,255,255"}),
    ]:
        caplog.clear()
        data = read(tmp_path, stored, **options)
        np.testing.assert_array_equal(data[0].target, mask > 127)
        assert data.classes == 2 and "two classes, cut at half" in caplog.text
        assert caplog.text.count("(as class") == 1


def test_a_smooth_mask_that_was_moved_into_a_palette_is_cut_too(tmp_path):
    read(tmp_path, mask := smoothed("bilinear", 0, 255, 255))
    greys, indices = np.unique(mask, return_inverse=True)
    image = Image.fromarray(indices.reshape(mask.shape).astype(np.uint8))
    image.putpalette(greys.repeat(3).tobytes())
    image.save(tmp_path / "labels/0.png")
    np.testing.assert_array_equal(read(tmp_path)[0].target, mask > 127)


@pytest.mark.parametrize("how", ["bilinear", "lanczos", "blur"])
@pytest.mark.parametrize("greys", [(0, 128, 255), (0, 3, 255), (0, 100, 200)])
def test_smooth_masks_of_more_classes_are_refused(tmp_path, how, greys):
    for table in (None, THREE):
        with pytest.raises(InputError, match=r"0\.png .* smooth resizing.*nearest neighbour"):
            read(tmp_path, smoothed(how, *greys), table=table)


@pytest.mark.parametrize(
    "table",
    [
        THREE,
        "0,floor\n1,bolt\n2,nut",
        "255 nut\n128 bolt\n0 floor",
        "floor,#000000\nbolt,#808080\nnut,#ffffff",
        "0,floor,#ff0000\n128,bolt,#00ff00\n255,nut,#0000ff",
    ],
)
def test_named_greys_are_classes_and_the_head_remembers_them(tmp_path, table):
    head = read(tmp_path, picture(0, 128, 255), table=table)
    assert (head.class_names, three(head)) == (("floor", "bolt", "nut"), [0, 1, 2])
    for again in (None, table):
        assert three(read(tmp_path, picture(0, 255, 255), table=again, head=head)) == [0, 2, 2]
        assert three(read(tmp_path, np.dstack([picture(255, 128, 128)] * 3), table=again, head=head))[1] == 1
        with pytest.raises(InputError, match=r"0\.png has the (grey|label) 77"):
            read(tmp_path, picture(0, 77, 128), table=again, head=head)
    assert three(read(tmp_path, picture(0, 1, 2), head=head)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("greys", "options", "classes"),
    [
        ((0, 100, 200), {}, [0, 1, 2]),
        ((0, 128, 255), {"ignore_index": 255}, [0, 1, VOID]),
        ((0, 128, 255), {"ignore_index": 128}, [0, VOID, 1]),
        ((0, 255, 255), {"ignore_index": 128}, [0, 1, 1]),
        ((0, 128, 255), {"ignore_index": 0}, [VOID, 1, 2]),
        ((0, 128, 255), {"ignore_index": 128, "table": THREE}, [0, VOID, 2]),
        ((0, 128, 255), {"table": "floor\nbolt\nvoid"}, [0, 1, VOID]),
        ((0, 128, 255), {"table": "0,floor\n128,void\n255,nut"}, [0, VOID, 2]),
        ((0, 255, 255), {"table": "crack,255,255,255\nclear,0,0,0"}, [1, 0, 0]),
    ],
)
def test_fit_and_eval_read_greys_and_their_voids_alike(tmp_path, greys, options, classes):
    head = read(tmp_path, picture(*greys), **options)
    assert (three(head), head.classes) == (classes, max(classes) + 1)
    for again in ({}, options):
        assert three(read(tmp_path, picture(*greys), head=head, **again)) == classes


def test_a_void_grey_is_no_class_though_these_masks_lack_it(tmp_path):
    assert read(tmp_path, picture(0, 255, 255), table="0,floor\n128,void\n255,nut").void_classes == [1]


def test_greys_that_no_count_explains_are_refused(tmp_path):
    for options in ({}, {"table": "a\nb"}, {"classes": 4}):
        with pytest.raises(InputError, match=r"greys 0, 128, 255.*--classes.*--ignore-index"):
            read(tmp_path, picture(0, 128, 255), **options)
    assert three(read(tmp_path, picture(0, 128, 255), classes=3, names=("a", "b", "c"))) == [0, 1, 2]
    assert three(read(tmp_path, picture(0, 128, 255), classes=150)) == [0, 128, VOID]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    count=st.integers(3, 254),
    block=st.integers(1, 8),
    kind=st.sampled_from(["blocks", "stripes", "lines"]),
    seed=st.integers(0, 99),
)
def test_masks_of_many_classes_stay_as_they_are(tmp_path_factory, count, block, kind, seed):
    mask = (
        np.random.default_rng(seed).integers(0, count, (32, 32), np.uint8).repeat(block, 0).repeat(block, 1)
    )
    if kind == "stripes":
        mask = np.tile(np.arange(count, dtype=np.uint8).repeat(block), (32, 1))
    elif kind == "lines":
        mask = np.zeros((32, 2 * count), np.uint8)
        mask[:, ::2] = np.arange(count)
    mask[:4] = 255
    data = read(tmp_path_factory.mktemp("many"), mask)
    np.testing.assert_array_equal(data[0].target, np.where(mask == 255, VOID, mask.astype(int)))


@pytest.mark.parametrize("folder", ["camvid/test/labels", "people/test/labels", "ade20k/*/annotations/*"])
def test_real_masks_stay_as_they_are(shared_data, tmp_path, folder):
    paths = sorted(shared_data.glob(f"{folder}/*.png"))[:3]
    assert len(paths) == 3
    for path in paths:
        mask = np.array(Image.open(path))
        mask[:9] = 255
        target = read(tmp_path, mask)[0].target
        np.testing.assert_array_equal(target, np.where(mask == 255, VOID, mask.astype(int)))
