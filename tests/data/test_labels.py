"""Masks and class files as people have them: read as they were meant, or refused."""

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from phasebake.data.datasets import VOID, DepthData, SegmentationData
from phasebake.exporter import export
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError
from tests.support.models import tiny
from tests.support.pngs import write_png
from tests.support.scenes import SIZE, save, write_scenes

NAMES = ("sky", "café terrace", "road 2")
COLOURS = np.array([[128, 128, 128], [128, 0, 0], [0, 64, 192]], np.uint8)
MASK = np.array([[0, 1, 2], [2, 1, 0]], np.uint8)
CVAT = "# label:color_rgb:parts:actions\n" + "".join(
    "{}:{},{},{}::\n".format(name, *colour) for name, colour in zip(NAMES, COLOURS, strict=True)
)


def read(root, *masks, table=None, **options):
    """A mask is an array, or a function that writes it."""
    for index, mask in enumerate(masks):
        save(root / f"images/{index}.png", np.zeros((2, 3, 3), np.uint8))
        (root / "labels").mkdir(exist_ok=True)
        mask(root / f"labels/{index}.png") if callable(mask) else save(root / f"labels/{index}.png", mask)
    if table:
        (root / "classes.txt").write_text(table, encoding="utf-8")
    return SegmentationData(root / "images", root / "labels", table=table and root / "classes.txt", **options)


def optimised(mask, colours, order):
    """As a PNG optimiser leaves it: the same picture, with a palette in its own order."""

    def write(path):
        image = Image.fromarray(np.argsort(order).astype(np.uint8)[mask])
        image.putpalette(colours[list(order)].tobytes())
        image.save(path)

    return write


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    masks=st.lists(st.lists(st.integers(0, 2), min_size=6, max_size=6), min_size=1, max_size=3),
    forms=st.lists(st.sampled_from(["grey", "16", "grey-rgb", "rgb", "rgba", "palette", "dark"]), min_size=3),
    orders=st.lists(st.permutations(range(3)), min_size=3),
    model=st.none() | st.permutations(range(3)),
)
def test_any_mix_of_forms_gives_the_classes_that_were_meant(tmp_path_factory, masks, forms, orders, model):
    masks = [np.array(mask, np.uint8).reshape(2, 3) for mask in masks]
    stored = [
        {
            "grey": mask,
            "16": mask.astype(np.uint16),
            "grey-rgb": np.dstack([mask] * 3),
            "rgb": COLOURS[mask],
            "rgba": np.dstack([COLOURS[mask], np.full_like(mask, 255)]),
            "palette": optimised(mask, COLOURS, order),
            "dark": optimised(mask, np.uint8([[0] * 3, [1] * 3, [2] * 3]), order),
        }[form]
        for mask, form, order in zip(masks, forms, orders, strict=False)
    ]
    known = {} if model is None else {"classes": 3, "names": [NAMES[index].upper() for index in model]}
    data = read(tmp_path_factory.mktemp("data"), *stored, table=CVAT, **known)
    for example, mask in zip(data, masks, strict=True):
        assert [data.class_names[c].lower() for c in example.target.flat] == [NAMES[c] for c in mask.flat]


def test_a_palette_with_an_unlisted_colour_is_refused(tmp_path):
    masks = [optimised(MASK, COLOURS, order) for order in ((0, 1, 2), (2, 0, 1))]
    with pytest.raises(InputError, match=r"0\.png has the colour \(0, 64, 192\)"):
        read(tmp_path, *masks, table=CVAT.replace("192", "193"))


@pytest.mark.parametrize("table", [None, "\n".join(NAMES), CVAT])
def test_random_palettes_are_read_by_index(tmp_path, caplog, table):
    palettes = np.random.default_rng(0).integers(0, 256, (3, 3, 3), np.uint8)
    if table:  # which shows that there are more colours than classes
        palettes[:, 0] = 0
    data = read(tmp_path, *(optimised(MASK, colours, range(3)) for colours in palettes), table=table)
    assert [example.target.tolist() for example in data] == [MASK.tolist()] * 3
    assert "read by index" in caplog.text
    assert table == CVAT or data.labelling is None


@pytest.mark.parametrize("table", [None, "\n".join(NAMES)])
def test_palettes_that_share_a_colour_are_never_read_by_index(tmp_path, table):
    each_with_one_class = [optimised(MASK % 2, COLOURS[[0, index]], range(2)) for index in (1, 2)]
    reordered = [optimised(MASK, COLOURS, order) for order in ((0, 1, 2), (2, 0, 1))]
    for masks in (each_with_one_class, reordered):
        with pytest.raises(InputError, match=r"palettes differ.*0\.png.*1\.png.*--classes"):
            read(tmp_path, *masks, table=table)


@pytest.mark.parametrize("table", ["labelmap.txt", "label_colors.txt"])
def test_real_optimised_palettes_give_their_indices(shared_data, tmp_path, table):
    folder, train = shared_data / "faults/palettes", shared_data / "camvid/train"
    (tmp_path / "images").mkdir()
    for mask in folder.glob("*.png"):
        image = next((train / "images").glob(f"{mask.stem}.*"))
        (tmp_path / "images" / image.name).symlink_to(image)
    data = SegmentationData(tmp_path / "images", folder, table=folder / table)
    assert (len(data), data.class_names[:2]) == (6, ("Sky", "Building"))
    for example, pair in zip(data, data.pairs, strict=True):
        indices = np.asarray(Image.open(train / "labels" / pair.label.name), int)
        np.testing.assert_array_equal(example.target, np.where(indices == 11, VOID, indices))


@pytest.mark.parametrize("options", [{}, {"classes": 2}, {"table": "0,clear\n255,crack"}])
@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535)])
def test_black_and_white_masks_are_two_classes(tmp_path, options, white):
    data = read(tmp_path, (MASK > 0) * white, **options)
    assert (data.classes, data.void_share, data[0].target.tolist()) == (2, 0, (MASK > 0).tolist())


def test_white_is_void_where_the_user_says_so_and_in_doubt_otherwise(tmp_path):
    white, ones = (MASK > 0) * np.uint8(255), (MASK > 0).astype(np.uint8)
    assert read(tmp_path, white, classes=3, ignore_index=255)[0].target[0].tolist() == [0, VOID, VOID]
    with pytest.raises(InputError, match="only 0 and 255, and there are 3 classes"):
        read(tmp_path, white, classes=3)
    with pytest.raises(InputError, match=r"1\.png marks with 1, .*0\.png with 255"):
        read(tmp_path, white, ones)


def write_pgm(path):
    path.write_bytes(b"P5 3 2 2\n" + MASK.tobytes())


@pytest.mark.parametrize(
    ("write", "form"),
    [
        (lambda path: write_png(path, 3, 2, 16, 2, np.dstack([MASK] * 3).astype(">u2")), "16-bit image"),
        (lambda path: write_png(path, 3, 2, 16, 4, np.dstack([MASK] * 2).astype(">u2")), "16-bit image"),
        (
            lambda path: tifffile.imwrite(path, np.dstack([MASK] * 3).astype("u2"), photometric="rgb"),
            "16-bit",
        ),
        (lambda path: write_png(path, 3, 2, 4, 0, np.uint8([[0x01, 0x20], [0x21, 0x00]])), "4-bit grey"),
        (lambda path: tifffile.imwrite(path, MASK, photometric="miniswhite"), "white-is-zero"),
        (lambda path: Image.fromarray(MASK).save(path, "WEBP"), "lossy WEBP"),
        (lambda path: Image.fromarray(MASK).save(path, "TIFF", compression="jpeg"), "a JPEG"),
        (write_pgm, "whose white is 2"),
        (np.dstack([0 * MASK] * 3 + [MASK]), "alpha channel"),
    ],
)
def test_a_form_that_would_be_misread_is_refused_by_name(tmp_path, write, form):
    with pytest.raises(InputError, match=form):
        read(tmp_path, write)


def test_labels_that_count_from_one_keep_their_numbers_and_names(tmp_path):
    mask, names = np.uint8([[0, 1, 2], [3, 3, 1]]), "\n".join(NAMES)
    data = read(tmp_path, mask, table=names, ignore_index=0)
    assert (data.class_names, data.void_classes) == (("void", *NAMES), [0])
    assert data[0].target.tolist() == [[VOID, 1, 2], [3, 3, 1]]
    with pytest.raises(InputError, match="names count from 1, give --ignore-index 0"):
        read(tmp_path, mask, table=names)
    with pytest.raises(InputError, match=r"run from 1 to 3, and the model's classes from 0 to 2.*1,sky"):
        read(tmp_path, mask, classes=3, ignore_index=0)
    scored = read(tmp_path, mask, classes=3, ignore_index=0, table="1,a\n2,b\n3,c")
    assert (scored[0].target.tolist(), scored.void_classes) == ([[VOID, 0, 1], [2, 2, 0]], [])


def test_a_name_that_the_model_lacks_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"0\.png has the class 'road 2'.*--ignore-index 2"):
        read(tmp_path, MASK, table=CVAT, classes=2, names=NAMES[:2])
    assert read(tmp_path, MASK, table=CVAT, classes=2, names=NAMES[:2], ignore_index=2).void_share == 1 / 3


def test_names_that_one_file_lists_apart_stay_apart(tmp_path):
    names = ("R", "r", "HER2-")
    assert read(tmp_path, MASK, table="\n".join(names)).class_names == names
    model = {"classes": 4, "names": ("HER2", "HER2-", "r", "R")}
    assert read(tmp_path, MASK, table="\n".join(names), **model)[0].target[0].tolist() == [3, 2, 1]
    for table, lacking in [("R\nr\nHER2", "r"), ("R\nHER2-\nHER2", "HER2-")]:
        with pytest.raises(InputError, match=f"list '{lacking}' and .* apart|has the class '{lacking}'"):
            read(tmp_path, MASK, table=table, classes=2, names=("HER2", "R"))


@pytest.mark.parametrize(
    ("table", "values", "names"),
    [
        ("3 bolt\n9 nut\n5 pin", (3, 5, 9), ("bolt", "pin", "nut")),
        ("3 bolt\n9 nut\n5 pin", (0, 1, 2), ("3 bolt", "9 nut", "5 pin")),
        ("1 day\n7 days\n2 weeks", (0, 1, 2), ("1 day", "7 days", "2 weeks")),
        ("name,Nummer\nc,2\nb,1\na,0", (0, 1, 2), "abc"),
        ("name,priority\na,3\nb,1\nc,2", (0, 1, 2), "abc"),
    ],
)
def test_numbers_in_doubt_are_labels_only_if_the_masks_hold_them(tmp_path, table, values, names):
    data = read(tmp_path, np.uint8(values)[MASK], table=table)
    assert [data.class_names[label] for label in data[0].target[0]] == list(names)


def test_a_heading_that_cannot_be_told_from_a_class_is_warned_of(tmp_path, caplog):
    read(tmp_path, MASK, table="floor\nbolt\nnut")
    assert "heading" not in caplog.text
    read(tmp_path, MASK, table="Klasse\nfloor\nbolt\nnut")
    assert "'nut', the last name" in caplog.text and "'Klasse', is a heading" in caplog.text


@pytest.mark.parametrize(
    ("dtype", "mark", "scale"),
    [
        ("u2", 65535, None),
        ("u2", 65535, 256),
        ("u1", 255, 10),
        ("i2", 32767, None),
        ("i4", 65535, None),
        ("f2", 65504, 100),
        ("f4", 1e10, None),
        ("f8", 1e300, None),
    ],
)
def test_a_mark_for_no_reading_is_no_depth(tmp_path, dtype, mark, scale):
    save(tmp_path / "images/a.png", np.zeros((1, 2, 3), np.uint8))
    (tmp_path / "depth").mkdir()
    np.save(tmp_path / "depth/a.npy", np.array([[120, mark]], dtype))
    data = DepthData(tmp_path / "images", tmp_path / "depth", scale=scale)
    assert (data.void_share, data[0].target[0, 1], data.extent[0]) == (0.5, 0, data.extent[1])


@pytest.mark.slow
def test_every_command_reads_white_as_a_class_and_says_what_it_found(cli, tiny_backbone, tmp_path):
    write_scenes(tmp_path, 3)
    for path in sorted((tmp_path / "labels").iterdir()):
        mask = np.asarray(Image.open(path)) == 1
        save(path, mask.astype(np.uint8))
        save(tmp_path / "white" / path.name, mask * np.uint8(255))
    (tmp_path / "images/IMG_1.HEIC").touch()
    data, head = ["--images", tmp_path / "images", "--labels", tmp_path / "white"], tmp_path / "head"
    training = ["--backbone", tiny_backbone, *data, "--steps", 5]
    fitted = cli("fit", *training, "--task", "segmentation", "--out", head)
    fused = cli(
        "fit-fusion", *training, "--head", head, "--fusion", "lattice", "--k", 1, "--out", tmp_path / "f"
    )
    quick = {"k": 1, "size": SIZE, "precision": "fp32", "engines": False}
    bundle = export(tiny_backbone, head=head, out=tmp_path / "b", **quick).path
    scoring = ["eval", bundle, "--backend", "ort-cpu", *data[:-1]]
    white, ones = (cli(*scoring, tmp_path / name, "--json") for name in ("white", "labels"))
    assert white.json["rows"][0]["scores"] == ones.json["rows"][0]["scores"]
    assert (white.json["void_share"], white.json["classes_present"]) == (0, [0, 1])
    for finished in (fitted, fused, white):
        assert "2 of 2 classes: 0, 255 (as class 1). 0.0% of the pixels are void" in finished.err
        assert "Passed over 1 (HEIC" in finished.err
    assert "60x90 on ort-cpu" in cli(*scoring, tmp_path / "white").out

    one_logit = tiny.save_meta_head(tmp_path / "one.pth", classes=1)
    bundle = Bundle(export(tiny_backbone, head=one_logit, out=bundle, **quick))
    assert list(cli(*scoring, tmp_path / "white", "--json").json["rows"][0]["breakdown"]) == ["0", "1"]
    refused = cli(
        "fit-fusion", *training, "--head", one_logit, "--fusion", "lattice", "--out", tmp_path / "f"
    )
    assert refused.status == 2 and "this head has one" in refused.err
