"""One scene, written as each tool writes it, gives the same classes."""

import base64
import io
import json
import logging

import numpy as np
import pytest
from PIL import Image

from phasebake.data.datasets import VOID, DepthData, SegmentationData
from phasebake.runtime.errors import InputError
from tests.support.scenes import save

NAMES = ("background", "cat", "hot dog")
PHOTO = np.zeros((6, 8, 3), np.uint8)
MASK = np.zeros((6, 8), np.uint8)
MASK[1:5, 1:7] = 1
MASK[2:4, 3:5] = 2
COLOURS = np.uint8([[0, 0, 0], [250, 50, 83], [61, 61, 245]])
LABELMAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:250,50,83::\nhot dog:61,61,245::\n"
# The small one comes first, and must still lie on top.
YOLO = "1 .375 .33333 .5 .33333 .5 .5 .375 .5\r\n\r\n0 .125 .16667 .75 .16667 .75 .66667 .125 .66667\r\n"
HOT_DOG = [[3, 2, 5, 2, 5, 4, 3, 4]]
HOT_DOG_RUNS = {"size": [6, 8], "counts": [20, 2, 4, 2, 20]}


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            save(path, content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8-sig")


def read(root, files, images="", labels=None, **options):
    write(root, files)
    return SegmentationData(root / images, None if labels is None else root / labels, **options)


def coco(file_name="a.jpg", hot_dog=HOT_DOG, **changes):
    return {
        "images": [{"id": 7, "file_name": file_name, "height": 6, "width": 8}],
        "categories": [
            {"id": 90, "name": "hot dog", "supercategory": "pets"},
            {"id": 0, "name": "pets", "supercategory": "none"},
            {"id": 17, "name": "cat", "supercategory": "pets"},
        ],
        "annotations": [
            {"image_id": 7, "category_id": 90, "segmentation": hot_dog, "iscrowd": 1},
            {"image_id": 7, "category_id": 17, "segmentation": [[0, 0, 7, 5], [1, 1, 7, 1, 7, 5, 1, 5]]},
        ],
    } | changes


def shape(label, kind, *points, **more):
    return {"label": label, "shape_type": kind, "points": points} | more


def labelme(*shapes, image="a.jpg", size=(6, 8)):
    scene = [
        shape("cat", "rectangle", (6, 4), (1, 1)),
        shape("hot dog", None, (3, 2), (4, 2), (4, 3), (3, 3)),
    ]
    return {"shapes": shapes or scene, "imagePath": image, "imageHeight": size[0], "imageWidth": size[1]}


def voc(**lists):
    files = {"JPEGImages/a.jpg": PHOTO, "JPEGImages/b.jpg": PHOTO, "labelmap.txt": LABELMAP}
    files |= {"SegmentationClass/a.png": COLOURS[MASK], "SegmentationObject/a.png": MASK}
    return files | {f"ImageSets/Segmentation/{name}.txt": text for name, text in lists.items()}


def yolo(text=YOLO, names="names: [cat, hot dog]"):
    return {"images/a.jpg": PHOTO, "labels/a.txt": text, "data.yaml": f"val: images\n{names}"}


def with_coco(**changes):
    return {"a.jpg": PHOTO, "coco.json": coco(**changes)}


CLASSES = {"classes.txt": "\n".join(NAMES)}
FORMS = {
    "coco-file": ("coco", {"i/a.jpg": PHOTO, "i/b.jpg": PHOTO, "c.json": coco()}, "i", "c.json"),
    "coco-runs": ("coco", with_coco(hot_dog=HOT_DOG_RUNS)),
    "coco-compressed": ("coco", with_coco(hot_dog=HOT_DOG_RUNS | {"counts": "d0240`0"})),
    "coco-windows": ("coco", {"x/a.jpg": PHOTO, "y/a.jpg": PHOTO[1:], "c.json": coco("C:\\set\\x\\a.jpg")}),
    "coco-roboflow": (
        "coco",
        {"train/b.jpg": PHOTO, "valid/a.jpg": PHOTO, "valid/_annotations.coco.json": coco()},
    ),
    "coco-cvat": (
        "coco",
        {f"images/{split}/a.jpg": PHOTO for split in ("Train", "Validation")}
        | {"annotations/instances_Train.json": {}, "annotations/instances_Validation.json": coco()},
    ),
    "yolo-root": ("yolo", yolo()),
    "yolo-folders": ("yolo", yolo(names="names:\n  0: cat\n  1: hot dog"), "images", "labels"),
    "yolo-yaml": ("yolo", yolo(), "images", "data.yaml"),
    "yolo-roboflow": (
        "yolo",
        {"valid/images/a.jpg": PHOTO, "valid/labels/a.txt": YOLO, "train/images/b.jpg": PHOTO}
        | {"data.yaml": "train: ../train/images\nval: ../valid/images\nnames: ['cat', 'hot dog']"},
    ),
    "yolo-list": (
        "yolo",
        {"images/x/a.jpg": PHOTO, "images/x/b.jpg": PHOTO, "labels/x/a.txt": YOLO}
        | {"v.txt": "data/images/x/a.jpg\n", "data.yaml": "path: /gone\nval: v.txt\nnames: [cat, hot dog]"},
    ),
    "yolo-beside": ("yolo", {"a.jpg": PHOTO, "a.txt": YOLO, "classes.txt": "cat\nhot dog"}),
    "labelme-beside": ("labelme", {"a.jpg": PHOTO, "b.jpg": PHOTO, "a.json": labelme(), "c.json": coco()}),
    "labelme-apart": ("labelme", {"i/a.png": PHOTO, "l/a.json": labelme(image="..\\old.png")}, "i", "l"),
    "voc-cvat": ("voc", voc(default="a\r\n")),
    "voc-split": ("voc", voc(train="b", val="a", trainval="a\nb") | {"SegmentationClass/b.png": MASK}),
    "voc-folders": ("voc", voc(train="b"), "JPEGImages", "SegmentationClass"),
    "roboflow-masks": (
        "folder",
        {"valid/a.rf.1f.jpg": PHOTO, "valid/a.rf.1f_mask.png": MASK, "train/b.jpg": PHOTO}
        | {"valid/_classes.csv": "Pixel Value, Class\n0, background\n1, cat\n2, hot dog"},
    ),
    "one-folder": ("folder", {"a.jpg": PHOTO, "a.png": MASK} | CLASSES, "", ""),
    "one-folder-png": ("folder", {"a_1.png": PHOTO, "a_1_L.png": MASK} | CLASSES),
    "two-endings": ("folder", {"1_sat.jpg": PHOTO, "1_mask.png": MASK} | CLASSES),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_scene(tmp_path, form):
    layout, *arguments = FORMS[form]
    data = read(tmp_path, *arguments)
    assert (data.layout, len(data), data.class_names) == (layout, 1, NAMES)
    np.testing.assert_array_equal(data[0].target, MASK)
    assert all(path.is_file() for path in data.pairs[0])

    other = read(tmp_path, *arguments, classes=4, names=("Hot_Dog", "fish", "_background_", "CAT"))
    np.testing.assert_array_equal(other[0].target, np.array([2, 3, 0])[MASK])
    assert other.settings != data.settings
    with pytest.raises(InputError, match=r"\.(json|txt|png) has the class 'hot dog'.*--ignore-index 2"):
        read(tmp_path, *arguments, classes=2, names=NAMES[:2])


@pytest.mark.parametrize("form", ["coco-file", "yolo-root", "labelme-beside"])
def test_a_class_file_orders_shapes_and_their_background_can_be_void(tmp_path, form):
    write(tmp_path, {"own.csv": "hot dog,1,2,3\ncat,4,5,6", "short.csv": "cat"})
    data = read(tmp_path, *FORMS[form][1:], table=tmp_path / "own.csv", ignore_index=0)
    assert (data.class_names, data.void_classes) == (("background", "hot dog", "cat"), [0])
    assert data.labelling.colours == (None, (1, 2, 3), (4, 5, 6))
    np.testing.assert_array_equal(data[0].target, np.array([VOID, 2, 1])[MASK])
    with pytest.raises(InputError, match=r"\.(json|txt) has the class 'hot dog'.*short\.csv"):
        read(tmp_path, *FORMS[form][1:], table=tmp_path / "short.csv")
    with pytest.raises(InputError, match=r"gives 3 classes, and the model has 5|have no names"):
        read(tmp_path, *FORMS[form][1:], classes=5)


def test_masks_and_depths_with_an_ending_pair_in_two_folders(tmp_path):
    files = {f"i/{name}.png": PHOTO for name in ("a", "a_b")} | {"l/a_L.png": MASK, "l/a_b_L.png": 2 - MASK}
    assert [example.target[0, 0] for example in read(tmp_path, files, "i", "l")] == [0, 2]
    assert len(DepthData(tmp_path / "i", tmp_path / "l", scale=1)) == 2
    with pytest.raises(InputError, match=r"Images with no label \(NAME_L .*c\.png"):
        read(tmp_path, {"i/c.png": PHOTO}, "i", "l")


def test_masks_win_over_the_files_that_lie_among_them(tmp_path):
    files = {"i/a.jpg": PHOTO, "l/a.png": 2 - MASK, "l/a.json": labelme(), "l/a.txt": YOLO}
    assert read(tmp_path, files, "i", "l")[0].target[0, 0] == 2
    assert read(tmp_path, files, "i", "l", layout="labelme")[0].target[0, 0] == 0


def test_yolo_images_with_no_shapes_are_background_and_the_head_keeps_the_names(tmp_path):
    files = {"images/a.jpg": PHOTO, "labels/a.txt": YOLO, "images/b.jpg": PHOTO, "labels/b.txt": ""}
    write(tmp_path, files | {"images/c.jpg": PHOTO, "names.yaml": "names: [no, 007]"})
    with pytest.raises(InputError, match="Give --classes"):
        SegmentationData(tmp_path)
    fitted = SegmentationData(tmp_path, table=tmp_path / "names.yaml")
    assert fitted.class_names == ("background", "no", "007")
    again = SegmentationData(tmp_path, classes=3, names=fitted.class_names, labelling=fitted.labelling)
    assert [example.target.max() for example in again] == [2, 0, 0]
    assert all(pair.label.is_file() for pair in again.pairs)


def test_labelme_draws_each_kind_of_shape_in_order(tmp_path, caplog):
    bitmap = io.BytesIO()
    Image.fromarray(np.uint8([[1, 0], [0, 1]])).save(bitmap, "PNG")
    shapes = [
        shape("circle", "circle", (10, 10), (13, 14)),
        shape("_background_", "rectangle", (10, 10), (10, 10)),
        shape("mask", "mask", (30, 2), (31, 3), mask=base64.b64encode(bitmap.getvalue()).decode()),
        shape("turned", "oriented_rectangle", (50, 5), (55, 10), (50, 15), (45, 10)),
        shape("line", "linestrip", (5, 30), (25, 30)),
        shape("point", "point", (50, 30)),
        shape("__ignore__", "polygon", (0, 0), (2, 0), (0, 2)),
    ]
    with caplog.at_level(logging.INFO, "phasebake"):
        data = read(tmp_path, {"a.jpg": np.zeros((40, 60), "u1"), "a.json": labelme(*shapes, size=(40, 60))})
    assert data.class_names == ("background", "circle", "line", "mask", "point", "turned")
    expected = {(10, 14): 1, (10, 10): 0, (5, 5): 0, (2, 30): 3, (2, 31): 0, (3, 31): 3, (10, 54): 5}
    expected |= {(6, 46): 0, (33, 15): 2, (37, 15): 0, (30, 54): 4, (0, 0): VOID}
    assert {place: data[0].target[place] for place in expected} == expected
    assert "Ignored, since the name means void: '__ignore__'" in caplog.text


@pytest.mark.parametrize("labels", [{"a.json": labelme()}, {"c.json": coco()}, {"a.txt": YOLO}])
def test_shapes_lie_on_the_upright_image(tmp_path, labels):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (6, 8)).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_array_equal(read(tmp_path, labels | {"classes.txt": "cat\nhot dog"})[0].target, MASK)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (yolo("0 .5 .5 .2 .2"), r"a\.txt, line 1 is a box, as for detection"),
        (yolo(YOLO + "2 0 0 1 0 1 1"), r"a\.txt, line 4 has the class 2, .*data\.yaml"),
        (yolo("0 1 1 7 1 7 5"), "the coordinate 7"),
        (yolo("0 0 0 1 0 1 1 .9"), "has 8 numbers"),
        (yolo("0 0 0 0,5 0 1 1"), "line 1.*'0,5'"),
        (yolo(names="names: [a, b]\nkpt_shape: [2, 2]"), "poses"),
        (yolo(names="nc: 2"), "not a YOLO file with `names`"),
        (yolo() | {"data.yaml": "train: images\nnames: [a, b]"}, "has no val split"),
        (with_coco(hot_dog=[]), r"'hot dog' in a\.jpg has no segmentation"),
        (with_coco(hot_dog=[[1, 2, 3]]), "odd number"),
        (with_coco(hot_dog=HOT_DOG_RUNS | {"counts": [20, 2]}), "do not fill"),
        (with_coco(hot_dog=HOT_DOG_RUNS | {"counts": "d0d0d0d0"}), "do not fill"),
        (with_coco(hot_dog=HOT_DOG_RUNS | {"size": [8, 6]}), "is 8x6, and the image 6x8"),
        (with_coco(hot_dog=[[0, 0, 1, "x"]]), r"annotations\.0\.segmentation.*'x'"),
        (with_coco(categories=[]), "category_id 90"),
        (with_coco(annotations=[]), "hold no shapes"),
        (with_coco(file_name="b.jpg"), r"--images lacks: b\.jpg"),
        ({"x/a.jpg": PHOTO, "y/a.jpg": PHOTO, "c.json": coco()}, "which may be"),
        ({"a.jpg": PHOTO.swapaxes(0, 1), "c.json": coco()}, r"is 8x6, but .*c\.json says 6x8.*EXIF"),
        (with_coco() | {"other.json": coco()}, "Give --labels the COCO file"),
        ({"a.jpg": PHOTO, "a.json": "{"}, r"a\.json is not valid JSON"),
        ({"a.jpg": PHOTO, "a.json": labelme(shape("cat", "cuboid", (1, 1)))}, "'cuboid'"),
        ({"a.jpg": PHOTO, "a.json": labelme(shape("cat", "mask", (1, 1), (2, 2)))}, "not a PNG"),
        ({"a.jpg": PHOTO, "a.json": labelme(), "b.json": labelme(image="b.jpg")}, r"labels 'b\.jpg'"),
        (voc(train="a"), "has no val split, only train"),
        (voc() | {"SegmentationClass/c.png": MASK}, r"Labels with no image: c\.png"),
        (voc() | {"SegmentationClass/a.png": COLOURS[MASK] // 2}, r"a\.png has the colour \(30, 30, 122\)"),
        ({"a.jpg": PHOTO, "b.jpg": PHOTO}, "Give --labels"),
        ({"a.png": PHOTO, "b.png": PHOTO}, "Give --labels"),
    ],
)
def test_a_fault_names_its_file_and_value(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files)


@pytest.mark.parametrize(("images", "labels"), [("labelme", None), ("coco", "coco/annotations.json")])
def test_real_shapes_give_the_voc_masks(shared_data, images, labels):
    root = shared_data / "annotations"
    truth = SegmentationData(root / "labelme", root / "voc")
    model = {"classes": truth.classes, "names": truth.class_names, "labelling": truth.labelling}
    data = SegmentationData(root / images, labels and root / labels, **model)
    assert (len(data), truth.classes, truth.present_classes) == (3, 21, data.present_classes)
    for (_, target), (_, expected) in zip(data, truth, strict=True):
        assert np.mean((target == expected)[expected != VOID]) >= 0.99
