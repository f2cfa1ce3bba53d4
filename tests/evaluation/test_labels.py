"""Masks and class files as people have them: read as they were meant, or refused."""

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from phasebake.evaluation.data.class_table import read_class_table
from phasebake.evaluation.data.datasets import VOID, SegmentationData
from phasebake.exporter import export
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import InputError
from scripts.benchmarks.synthetic import tiny
from tests.evaluation.scenes import SIZE, save, write_scenes
from tests.pngs import write_png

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


def test_palettes_that_differ_are_refused_without_their_colours(tmp_path):
    masks = [optimised(MASK, COLOURS, order) for order in ((0, 1, 2), (2, 0, 1))]
    with pytest.raises(InputError, match=r"palettes differ.*0\.png.*1\.png.*--classes"):
        read(tmp_path, *masks)
    with pytest.raises(InputError, match=r"0\.png has the colour \(0, 64, 192\)"):
        read(tmp_path, *masks, table=CVAT.replace("192", "193"))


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


@pytest.mark.parametrize(
    ("header", "line", "first"),
    [
        ("", "{name}", 0),
        ("\ufeff\n", " {name}\t\r", 0),
        ("__ignore__\n", "{name}", 0),
        ("# my classes\n", '"{name}",,', 0),
        ("", "{one},{name}", 1),
        ("id;name\n", "{zero};{name}", 0),
        ("", "{zero}: {name}", 0),
        ("", "{one} {name}", 1),
        ("", "{one}. {name}", 1),
        ("Class Name,Pixel Value\n", "{name},{zero}", 0),
        ("# label:color_rgb:parts:actions\n", "{name}:{r},{g},{b}::", 0),
        ("", "{r} {g} {b}\t{name}", 0),
        ("name, r, g, b\n", "{name}, {r}, {g}, {b}", 0),
        ("id,name,r,g,b\n", "{one},{name},{r},{g},{b}", 1),
        ("B;G;R;Class Name;Notes\n", "{b};{g};{r};{name};seen 3 times\n", 0),
        ("category,name,id,red,green,blue\n", "flat,{name},{one},{r},{g},{b}", 1),
        ("label,name,r,g,b\n", "{one},{name},{r},{g},{b}", 1),
        ("", "{zero} {r} {g} {b} {name}", 0),
        ("", '{name},{one},"({r}, {g}, {b})"', 1),
        ("", "{name},#{r:02x}{g:02x}{b:02x}", 0),
        ("", "#{r:02X}{g:02X}{b:02X} {name}", 0),
    ],
)
def test_class_files_as_tools_write_them(tmp_path, header, line, first):
    rows = [
        line.format(name=name, zero=index, one=index + 1, r=r, g=g, b=b)
        for index, (name, (r, g, b)) in enumerate(zip(NAMES, COLOURS.tolist(), strict=True))
    ]
    (tmp_path / "classes").write_bytes((header + "\n".join(rows) + "\n\n").encode())
    table = read_class_table(tmp_path / "classes")
    assert table.names == dict(enumerate(NAMES, first))
    assert table.colours == (
        {tuple(c): i for i, c in enumerate(COLOURS.tolist(), first)} if "{r" in line else {}
    )


@pytest.mark.parametrize(
    "names",
    [
        ("30 mph", "50 mph"),
        ("red", "green"),
        ("number", "2 wheeler"),
        ("person, individual", "2 wheeler", "#1 screw"),
    ],
)
def test_numbers_and_commas_in_plain_names_stay(tmp_path, names):
    (tmp_path / "classes").write_text("\n".join(names))
    assert tuple(read_class_table(tmp_path / "classes").names.values()) == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"sky\n\nroad", "blank line after 'sky'"),
        ("sky\nroad".encode("utf-16"), "not UTF-8"),
        ("sky\nroad".encode("utf-16-le"), "not UTF-8"),
        (b"sky, road", "one a line"),
        (b"name\nsky\nroad", "a heading or a class"),
        (b"0,sky\nroad\n2,car", "'road' is not laid out"),
        (b"0,sky\n0,road", "number in '0,road' is repeated"),
        (b"sky,1,2,3\nroad,1,2,3", "colour in 'road,1,2,3' is repeated"),
        (b"0.0,sky,1.0,2.0,3.0\n1.0,road,4.0,5.0,6.0", "cannot tell the name, number and colour"),
        (b"sky,0,1,2,3,4\nroad,1,4,5,6,7", "cannot tell the name, number and colour"),
        (b"name,r,g,b\nsky,about 1,2,3\nroad,4,5,6", "has 'about 1' for its red"),
        (b"1 2 3\tsky\tchecked\n4 5 6\troad\tchecked", "cannot tell the name, number and colour"),
        (b"a\n" + b"b, " * 999 + b"c", "over 300 characters"),
    ],
)
def test_a_doubtful_class_file_is_refused(tmp_path, content, message):
    (tmp_path / "classes").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_class_table(tmp_path / "classes")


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
    bundle = export(tiny_backbone, head=head, k=1, size=SIZE, precision="fp32", out=tmp_path / "b").path
    scoring = ["eval", bundle, "--backend", "ort-cpu", *data[:-1]]
    white, ones = (cli(*scoring, tmp_path / name, "--json") for name in ("white", "labels"))
    assert white.json["rows"][0]["scores"] == ones.json["rows"][0]["scores"]
    assert (white.json["void_share"], white.json["classes_present"]) == (0, [0, 1])
    for finished in (fitted, fused, white):
        assert "2 of 2 classes: 0, 255 (as class 1). 0.0% of the pixels are void" in finished.err
        assert "Passed over 1 (HEIC" in finished.err
    assert "60x90 on ort-cpu" in cli(*scoring, tmp_path / "white").out

    one_logit = tiny.save_meta_head(tmp_path / "one.pth", classes=1)
    bundle = Bundle(export(tiny_backbone, head=one_logit, k=1, size=SIZE, precision="fp32", out=bundle))
    assert list(cli(*scoring, tmp_path / "white", "--json").json["rows"][0]["breakdown"]) == ["0", "1"]
    refused = cli(
        "fit-fusion", *training, "--head", one_logit, "--fusion", "lattice", "--out", tmp_path / "f"
    )
    assert refused.status == 2 and "this head has one" in refused.err
