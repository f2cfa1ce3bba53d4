"""What the user wrote comes before anything that resembles it, and what is in doubt is said."""

import json
import logging
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from phasebake.cli import output
from phasebake.data.datasets import DepthData, SegmentationData
from phasebake.data.layouts import find_layout
from phasebake.data.shapes import Sheet
from phasebake.runtime.errors import InputError
from phasebake.training.data import DataOptions
from tests.data.test_layouts import MASK, NAMES, PHOTO, YOLO, coco, labelme, read, shape, voc, write, yolo

NAMED = "\nnames: [cat, hot dog]"


def yolo_set(*folders):
    files = {f"{folder}/a.png": PHOTO for folder in folders}
    return files | {f"{folder.replace('images', 'labels')}/a.txt": YOLO for folder in folders}


def coco_of(*file_names):
    images = [{"id": 7 + number, "file_name": name} for number, name in enumerate(file_names)]
    return coco(images=images)


def categories(cat, hot_dog, groups=(None, None)):
    listed = zip((17, 90), (cat, hot_dog), groups, strict=True)
    content = coco(categories=[{"id": id_, "name": name, "supercategory": up} for id_, name, up in listed])
    return {"a.jpg": PHOTO, "c.json": content}


def folders_read(data, root):
    return [pair.image.parent.relative_to(root).as_posix() for pair in data.pairs]


@pytest.mark.parametrize(
    ("settings", "images", "labels"),
    [
        ({"set/data.yaml": "train: [images/train, ../extra/images]"}, "set", None),
        ({"data.yaml": "path: set\ntrain: [images/train, ../extra/images]"}, "set", "data.yaml"),
        ({"c/x.yaml": "path: /gone\ntrain: [images/train, ../extra/images]\nval: null"}, "set", "c/x.yaml"),
        (
            {"set/data.yaml": "train: t.txt", "set/t.txt": "./images/train/a.png\n..\\extra\\images\\a.png"},
            *("set", None),
        ),
    ],
)
def test_every_folder_that_yolo_lists_is_read(tmp_path, settings, images, labels):
    files = {name: text + NAMED * name.endswith("yaml") for name, text in settings.items()}
    data = read(tmp_path, files | yolo_set("set/images/train", "extra/images"), images, labels, split="train")
    assert folders_read(data, tmp_path) == ["extra/images", "set/images/train"]


@pytest.mark.parametrize(
    ("files", "images", "labels", "message"),
    [
        (yolo_set("images") | {"data.yaml": f"train: images\nval: ../gone/images{NAMED}"}, "", None, "gone"),
        (yolo_set("images") | {"data.yaml": f"val: [images, ../gone/images]{NAMED}"}, "", None, "gone"),
        (
            yolo_set("train/images") | {"train/data.yaml": f"val: /x/val/images{NAMED}"},
            "train",
            None,
            "/x/val",
        ),
        (
            yolo_set("images/x", "images/y") | {"data.yaml": f"train: images/x{NAMED}"},
            "images",
            None,
            "no val",
        ),
        (
            {"train/0.png": PHOTO, "val/0.png": PHOTO, "v.json": coco("val/0.png")},
            *("train", "v.json", r"labels images in .*val, and none in .*train"),
        ),
        ({"train/a.jpg": PHOTO, "val/a.jpg": PHOTO, "val.json": coco()}, "train", "val.json", "and none in"),
        ({"train/a.jpg": PHOTO, "val/a.jpg": PHOTO, "val/c.json": coco()}, "train", "val/c.json", "none in"),
        ({"train/0.png": PHOTO, "v.json": coco("/gone/val/0.png")}, "train", "v.json", "lacks: /gone/val"),
        ({"i/clip2/0.png": PHOTO, "v.json": coco("clip1/0.png")}, "i", "v.json", "lacks: clip1"),
        ({"x/a.jpg": PHOTO, "y/z/a.jpg": PHOTO, "c.json": coco()}, "", None, "which may be"),
        ({"images/a.jpg": PHOTO, "annotations/instances_train.json": coco()}, "", None, "has no val split"),
        ({"a.jpg": PHOTO, "train_val.json": coco()}, "", None, "has no val split"),
        ({"train/a.jpg": PHOTO, "annotations/all.json": coco("train/a.jpg")}, "", None, "has no val split"),
        (
            {"train/a.jpg": PHOTO, "l/train.json": coco(), "l/val.json": coco()},
            *("train", "l", "named for one split"),
        ),
        ({"i/train/a.jpg": PHOTO, "l/train/a.png": MASK}, "i", "l", "has no val split"),
        (
            {"i/train/a.jpg": PHOTO, "i/bus/a.jpg": PHOTO, "l/train/a.png": MASK, "l/bus/a.png": MASK},
            *("i", "l", "may be the training split.*rename train"),
        ),
        ({"val/a.jpg": PHOTO, "valid/a.jpg": PHOTO}, "", None, "may each be the val split"),
        (
            {"x/a.jpg": PHOTO, "y/a.jpg": PHOTO + 9, "y/a.json": labelme()},
            *("x", "y", r"named as .*x/a\.jpg is, but its imagePath is .*y/a\.jpg"),
        ),
    ],
)
def test_eval_takes_no_look_alike_and_no_training_split(tmp_path, files, images, labels, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files, images, labels)


@pytest.mark.parametrize(
    ("files", "images", "labels"),
    [
        ({"images/a.jpg": PHOTO, "annotations/train.json": coco()}, "", "annotations/train.json"),
        ({"train/a.jpg": PHOTO, "train/train.json": coco()}, "train", None),
        (
            yolo_set("train/images") | {"data.yaml": f"train: train/images{NAMED}"},
            "train/images",
            "data.yaml",
        ),
    ],
)
def test_eval_scores_the_training_split_when_that_is_what_it_is_given(tmp_path, files, images, labels):
    np.testing.assert_array_equal(read(tmp_path, files, images, labels)[0].target, MASK)


def test_a_copied_set_is_read_where_it_is_but_another_image_of_that_name_is_not(tmp_path):
    files = {"old/a.png": PHOTO, "new/a.png": PHOTO, "c.json": coco(str(tmp_path / "old/a.png"))}
    assert folders_read(read(tmp_path, files, "new", "c.json"), tmp_path) == ["new"]
    with pytest.raises(InputError, match=r"images in .*old, and none in .*new"):
        read(tmp_path, {"new/a.png": PHOTO + 1}, "new", "c.json")


def test_a_wrong_val_path_does_not_stop_fitting(tmp_path, caplog):
    files = yolo_set("images") | {"data.yaml": f"train: images\nval: ../gone/images{NAMED}"}
    assert len(read(tmp_path, files, split="train")) == 1
    assert "both trained on and scored" not in caplog.text


@pytest.mark.parametrize(
    "files", [yolo() | {"data.yaml": f"train: images\nval: images{NAMED}"}, voc(train="a\nb", val="a")]
)
def test_images_that_the_user_put_in_both_splits_are_counted(tmp_path, caplog, files):
    read(tmp_path, files)
    assert "1 of these images are both trained on and scored" in caplog.text


def test_depths_have_splits_too_and_the_one_taken_is_named(tmp_path, caplog):
    write(tmp_path, {f"{kind}/{split}/a.png": MASK for kind in "il" for split in ("train", "val")})
    for split in ("train", "val"):
        with caplog.at_level(logging.INFO, "phasebake"):
            data = DepthData(tmp_path / "i", tmp_path / "l", scale=1, split=split)
        assert folders_read(data, tmp_path) == [f"i/{split}"]
        assert f"split is {tmp_path / 'i' / split}." in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        yolo() | {"labels/3f9a-b.txt": YOLO},
        yolo() | {"labels/deeper/3f9a-b.txt": ""},
        yolo() | {"labels/3f9a-b.txt": YOLO, "v.txt": "images/a.jpg", "data.yaml": f"val: v.txt{NAMED}"},
        {
            "a.jpg": PHOTO,
            "a.txt": YOLO,
            "3f9a-b.txt": YOLO,
            "classes.txt": "cat\nhot dog",
            "README.txt": "Hi",
        },
        {"b.jpg": PHOTO, "3f9a-b.txt": YOLO, "classes.txt": "cat\nhot dog"},
    ],
)
def test_a_yolo_file_with_no_image_is_an_error_by_every_route(tmp_path, files):
    with pytest.raises(InputError, match=r"Labels with no image in .*: 3f9a-b\.txt\. "):
        read(tmp_path, files)


def test_names_that_differ_only_in_case_keep_their_own_labels(tmp_path):
    files = {
        "Images/a.png": PHOTO,
        "Images/A.png": PHOTO,
        "Labels/a.txt": YOLO,
        "classes.txt": "cat\nhot dog",
    }
    data = read(tmp_path, files)
    assert [(pair.image.stem, pair.label.suffix) for pair in data.pairs] == [("A", ".png"), ("a", ".txt")]


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (categories("leaf", "leaf", ("healthy", "diseased")), ("leaf (healthy)", "leaf (diseased)")),
        (categories("leaf", "leaf", ("plant", "plant")), ("leaf (id 17)", "leaf (id 90)")),
        (yolo(names="names: [leaf, leaf]"), ("leaf (0)", "leaf (1)")),
    ],
)
def test_classes_of_one_name_are_told_apart(tmp_path, files, names):
    data = read(tmp_path, files)
    assert data.class_names == ("background", *names)
    np.testing.assert_array_equal(data[0].target, MASK)


def test_roboflows_project_is_no_class_though_a_class_has_its_name(tmp_path):
    files = categories("cat", "hot dog", ("cat", "cat"))
    files["c.json"]["categories"].append({"id": 0, "name": "cat", "supercategory": "none"})
    assert read(tmp_path, files).class_names == NAMES


def test_another_list_does_not_merge_what_the_labels_list_apart(tmp_path):
    write(tmp_path, categories("R", "r") | {"one.txt": "R"})
    for options in ({"table": tmp_path / "one.txt"}, {"classes": 2, "names": ("background", "R")}):
        with pytest.raises(InputError, match="list 'r' and 'R' apart"):
            SegmentationData(tmp_path, **options)
    with pytest.raises(InputError, match="has the class 'HER2-'"):
        read(tmp_path, categories("cat", "HER2-"), classes=3, names=("background", "cat", "HER2"))


def test_labelme_names_that_are_nearly_alike_are_one_class_only_if_a_class_file_says_so(tmp_path, caplog):
    shapes = [shape(name, "point", (x, 0)) for name, x in (("Cat", 0), ("cat", 7))]
    assert len(read(tmp_path, {"a.jpg": PHOTO, "a.json": labelme(*shapes)}).class_names) == 3
    assert "nearly alike: 'Cat', 'cat'" in caplog.text
    assert read(tmp_path, {"one.csv": "cat"}, table=tmp_path / "one.csv").class_names == NAMES[:2]


@pytest.mark.parametrize(
    ("labels", "tag", "warns"),
    [
        ({"c.json": coco()}, 3, True),
        ({"c.json": coco()}, 6, False),
        ({"c.json": coco_of("a.jpg")}, 6, True),
        ({"a.json": labelme()}, 2, True),
        ({"a.txt": YOLO}, 8, True),
        ({"a.txt": YOLO}, 1, False),
        ({"a.png": MASK}, 3, True),
        ({"a.png": MASK}, 6, False),
    ],
)
def test_a_turn_that_the_size_cannot_confirm_is_counted(tmp_path, caplog, labels, tag, warns):
    exif = Image.Exif()
    exif[274] = tag
    Image.new("RGB", (6, 8) if tag > 4 else (8, 6)).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_array_equal(read(tmp_path, labels | {"classes.txt": "a\nb\nc"})[0].target, MASK)
    assert ("turns or flips 1 of the images" in caplog.text) == warns


def test_a_box_among_outlines_is_filled_and_counted(tmp_path, caplog):
    content = coco(hot_dog=[[]])
    content["annotations"][0]["bbox"] = [3, 2, 2, 2]
    lines = f"1 .4375 .41667 .125 .16667\n{YOLO.splitlines()[-1]}"
    for name, files in {"coco": {"a.jpg": PHOTO, "c.json": content}, "yolo": yolo(lines)}.items():
        caplog.clear()
        np.testing.assert_array_equal(read(tmp_path / name, files)[0].target, MASK)
        assert "1 of the shapes are boxes" in caplog.text
    del content["annotations"][1]
    with pytest.raises(InputError, match="is a box, as for detection"):
        read(tmp_path / "coco", {"c.json": content})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (categories("cat\x1b[31m", "b"), r"c\.json: the class 'cat\\x1b\[31m'.*control character"),
        (categories("a\rb", "b"), "control character"),
        (yolo(names='names: ["a\\u202eb", c]'), "control character"),
        ({"a.jpg": PHOTO, "a.json": labelme(shape("a\x9bb", "point", (1, 1)))}, "control character"),
        ({"a.jpg": PHOTO, "a.png": MASK, "classes.txt": "a\nb\x07\nc"}, r"classes\.txt"),
        ({"a.jpg": PHOTO, "c.json": coco("\x1b[2J.jpg")}, r"lacks: \\x1b\[2J"),
        ({"a.jpg": PHOTO, "c.json": coco("a" * 5000 + "\0")}, "lacks: aaa"),
        (
            {"a.jpg": PHOTO, "c.json": json.dumps(coco()).replace("90", "9" * 5000)},
            r"c\.json is not valid JSON",
        ),
        (yolo(names='names: ["\\UFFFFFFFF"]'), "not valid YAML"),
        (yolo() | {"data.yaml": "val: {a: b}"}, "`val` must be a path"),
    ],
)
def test_odd_text_gets_a_plain_message(tmp_path, files, message):
    with pytest.raises(InputError, match=message) as caught:
        read(tmp_path, files)
    assert str(caught.value).isprintable()


def test_a_polygon_far_outside_the_image_is_cut_off(tmp_path):
    zigzag = [value for turn in range(1000) for value in (-1e6, 2, 1e6, 2)] + [1e6, 4, -1e6, 4]
    target = read(tmp_path, {"a.jpg": PHOTO, "c.json": coco(hot_dog=[zigzag])})[0].target
    np.testing.assert_array_equal(np.argwhere(target == 2), [[y, x] for y in (2, 3) for x in range(8)])
    with pytest.raises(InputError, match=r"'hot dog' in a\.jpg has an outline of over"):
        read(tmp_path, {"c.json": coco(hot_dog=[[-8, 2, 16, 3] * 45_000])})


@pytest.mark.parametrize("labels", ["coco", "yolo", "labelme"])
def test_a_shape_costs_its_own_box(tmp_path, labels):
    side = 1000
    images = [{"id": 7, "file_name": "a.png"}]
    runs = {"size": [side, side], "counts": [20, 2, side**2 - 22]}
    files = {
        "coco": {"c.json": coco(hot_dog=runs, images=images)},
        "yolo": {"a.txt": "0 .5 .5 .51 .5 .5 .51", "classes.txt": "cat"},
        "labelme": {"a.json": labelme(size=(side, side))},
    }
    write(tmp_path, files[labels] | {"a.png": np.zeros((side, side), np.uint8)})
    (drawing,) = find_layout(tmp_path, None, "val").drawings.values()
    sheet = Sheet(drawing.size)
    drawing.shapes[0].cover(sheet)  # which imports what it needs
    tracemalloc.start()
    patches = [shape.cover(sheet) for shape in drawing.shapes]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all(0 < patch.covered.size < 300 for patch in patches) and peak < side**2 / 5


def test_finding_images_of_one_name_is_linear(tmp_path):
    def calls(count):
        names = [f"clip{number}/0.png" for number in range(count)]
        listing = coco_of(*(f"D:/set/{name}" for name in names))
        write(root := tmp_path / str(count), dict.fromkeys(names, PHOTO) | {"c.json": listing})
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            find_layout(root, root / "c.json", "val")
        finally:
            sys.setprofile(None)
        return len(events)

    calls(1)
    assert calls(60) < 3.3 * calls(20)


def test_training_takes_the_depths_training_split(tmp_path):
    write(tmp_path, {f"{kind}/{split}/a.png": MASK for kind in "il" for split in ("train", "val")})
    given = DataOptions(tmp_path / "i", tmp_path / "l", None, None, "auto", 1, None)
    assert folders_read(given.for_new_head("depth", None), tmp_path) == ["i/train"]


def test_no_control_code_reaches_the_terminal(capsys):
    name = "nut\x1b[2J"
    output.say(name)
    output.print_wrapped(name)
    output.print_table(["class"], [[name]])
    shown = "".join(capsys.readouterr())
    assert shown.count(r"nut\x1b[2J") == 3 and "\x1b" not in shown
