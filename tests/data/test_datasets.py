import numpy as np
import pytest
from PIL import Image

from phasebake.data.datasets import VOID, DepthData, SegmentationData
from phasebake.data.homography import find_pairs
from phasebake.runtime.errors import InputError
from tests.support.scenes import save

PHOTO = np.zeros((2, 3, 3), np.uint8)
LABELS = np.array([[0, 1, 2], [2, 1, 0]], np.uint8)


@pytest.fixture
def folders(tmp_path):
    save(tmp_path / "images/a.jpg", PHOTO)
    save(tmp_path / "labels/a.png", LABELS)
    return tmp_path / "images", tmp_path / "labels"


def test_a_palette_gives_indices_and_not_colours(folders):
    image = Image.fromarray(LABELS).convert("P")
    image.putpalette([200, 0, 0, 0, 200, 0, 0, 0, 200])
    image.save(folders[1] / "a.png")
    np.testing.assert_array_equal(SegmentationData(*folders)[0].target, LABELS)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (LABELS.astype(np.uint16) * 300, {}, LABELS.astype(int) * 300),
        (np.dstack([LABELS] * 3), {}, LABELS),
        (LABELS > 0, {}, LABELS > 0),
        (np.where(LABELS, LABELS, 255).astype(np.uint8), {}, [[VOID, 1, 2], [2, 1, VOID]]),
        (LABELS, {"ignore_index": 2}, [[0, 1, VOID], [VOID, 1, 0]]),
    ],
    ids=["16-bit", "grey-as-rgb", "1-bit", "255-is-void", "another-void"],
)
def test_label_files_are_read_as_indices(folders, stored, options, expected):
    save(folders[1] / "a.png", stored)
    np.testing.assert_array_equal(SegmentationData(*folders, **options)[0].target, expected)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("images/b.png", PHOTO, r"Images with no label.*b\.png"),
        ("labels/c.png", LABELS, r"Labels with no image: c\.png"),
        ("images/a.png", PHOTO, "have the same name"),
        ("labels/a.png", LABELS * 5, r"a\.png has the label 5, out of the range 0 to 2.*--ignore-index 5"),
        ("labels/a.png", np.dstack([LABELS, LABELS, 0 * LABELS]), r"a\.png is a colour mask"),
        ("labels/a.png", LABELS[:, :2], r"a\.jpg is 2x3, but its label .*a\.png is 2x2"),
        ("labels/a.png", np.full((2, 3), 255, np.uint8), "Every pixel .* is void"),
        ("labels/a.png", b"\x89PNG", r"Cannot read the label file .*a\.png"),
        ("images/a.jpg", b"", r"Cannot read .*a\.jpg"),
    ],
)
def test_a_fault_is_named_before_any_image_is_run(folders, tmp_path, name, content, message):
    if isinstance(content, bytes):
        (tmp_path / name).write_bytes(content)
    else:
        save(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        SegmentationData(*folders, classes=3)


def test_a_transposed_label_and_a_jpeg_label_are_refused(folders):
    save(folders[1] / "a.png", LABELS.T)
    with pytest.raises(InputError, match="is 3x2"):
        list(SegmentationData(*folders))
    (folders[1] / "a.png").unlink()
    save(folders[1] / "a.jpg", LABELS)
    with pytest.raises(InputError, match="is a JPEG"):
        SegmentationData(*folders)


def test_subfolders_pair_and_hidden_files_are_passed_over(folders):
    save(folders[0] / "night/a.png", PHOTO)
    save(folders[1] / "night/a.png", 2 - LABELS)
    (folders[0] / "._a.jpg").touch()
    assert [example.target[0, 0] for example in SegmentationData(*folders)] == [0, 2]


@pytest.mark.parametrize(
    ("images", "labels"),
    [("", None), ("", ""), ("leftImg8bit/val", None), ("leftImg8bit/val", "gtFine/val")],
)
def test_cityscapes_ids_become_train_ids(tmp_path, images, labels):
    for split in ("train", "val"):
        save(tmp_path / f"leftImg8bit/{split}/ulm/ulm_0_1_leftImg8bit.png", PHOTO)
        stem = tmp_path / f"gtFine/{split}/ulm/ulm_0_1_gtFine"
        save(stem.with_name(f"{stem.name}_labelIds.png"), np.uint8([[7, 26, 33], [0, 9, 23]]))
        save(stem.with_name(f"{stem.name}_color.png"), PHOTO)
    data = SegmentationData(tmp_path / images, None if labels is None else tmp_path / labels)
    assert (data.layout, len(data), data.classes, data.class_names[13]) == ("cityscapes", 1, 19, "car")
    assert "val" in data.pairs[0].label.parts
    np.testing.assert_array_equal(data[0].target, [[0, 13, 18], [VOID, VOID, 10]])
    with pytest.raises(InputError, match="19 classes, not 5"):
        SegmentationData(tmp_path, classes=5)


def test_ade20k_counts_from_one(tmp_path):
    save(tmp_path / "images/validation/ADE_val_00000001.jpg", PHOTO)
    save(tmp_path / "annotations/validation/ADE_val_00000001.png", LABELS * 75)
    rows = "".join(f"{n}\t0.1\t1\t1\tthing {n}, synonym\n" for n in range(1, 151))
    (tmp_path / "objectInfo150.txt").write_text(f"Idx\tRatio\tTrain\tVal\tName\n{rows}")
    data = SegmentationData(tmp_path)
    assert (data.layout, data.classes, data.class_names[149]) == ("ade20k", 150, "thing 150")
    np.testing.assert_array_equal(data[0].target[0], [VOID, 74, 149])
    with pytest.raises(InputError, match=r"no folder .*training"):
        SegmentationData(tmp_path, split="train")


def test_the_real_ade20k_layout(shared_data):
    data = SegmentationData(shared_data / "ade20k/ADEChallengeData2016")
    for example, pair in zip(data, data.pairs, strict=True):
        np.testing.assert_array_equal(example.target + 1, Image.open(pair.label))
    assert len(data) == 3


def test_depth_is_read_in_metres(folders):
    with pytest.raises(InputError, match="--depth-scale"):
        DepthData(*folders)
    save(folders[1] / "a.png", LABELS.astype(np.uint16) * 1500)
    np.testing.assert_allclose(DepthData(*folders)[0].target[0], [0, 1.5, 3])
    np.testing.assert_allclose(DepthData(*folders, scale=500, depth_range=(1, 5))[0].target[0], [0, 3, 0])
    with pytest.raises(InputError, match="no depth between 10 and 20 m"):
        DepthData(*folders, depth_range=(10, 20))
    (folders[1] / "a.png").unlink()
    np.save(folders[1] / "a.npy", [[np.nan, np.inf, 2.5], [-1, 0, 1]])
    np.testing.assert_array_equal(DepthData(*folders)[0].target, [[0, 0, 2.5], [0, 0, 1]])


@pytest.mark.parametrize(("image", "matrix"), [("{}.ppm", "H_1_2"), ("img{}.ppm", "H1to2p")])
def test_hpatches_and_oxford_sequences(tmp_path, image, matrix):
    folder = tmp_path / "wall"
    first, second = (save(folder / image.format(number), PHOTO) for number in (1, 2))
    (folder / matrix).write_bytes(b"\xef\xbb\xbf 1 0 5e0\r\n0\t1 0\r\n0 0 1\r\n\r\n")
    for root in (tmp_path, folder):
        (pair,) = find_pairs(root)
        assert (pair.sequence, pair.first, pair.second, pair.homography[0, 2]) == ("wall", first, second, 5)

    for content, message in [("1 0 0", "nine numbers"), ("0 " * 9, "cannot be inverted")]:
        (folder / matrix).write_text(content)
        with pytest.raises(InputError, match=message):
            find_pairs(tmp_path)
    save(folder / image.format(3), PHOTO)
    with pytest.raises(InputError, match=r"3\.ppm has no homography"):
        find_pairs(tmp_path)
    second.unlink()
    with pytest.raises(InputError, match="has no image named"):
        find_pairs(tmp_path)
