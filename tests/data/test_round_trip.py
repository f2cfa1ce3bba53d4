"""One labelled set, written in each layout under odd names, folders and splits, reads back the same."""

import tempfile
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from phasebake.data.datasets import SegmentationData
from phasebake.data.layouts.coco_shapes import cover_polygons, cover_runs
from phasebake.data.shapes import Drawing, Shape
from tests.data.test_layouts import write

HEIGHT, WIDTH = 8, 16
STEMS = ["0", "IMG_2", "café", "a.b.rf.1f", "two words", "clip1/0", "clip2/0", "Été 1/Ünï", "#7", "猫"]
CLASSES = [("bolt", "nut"), ("HER2", "HER2-"), ("R", "r"), ("a b", "a_b"), ("no", "écrou")]
SPLITS = [("train", "val"), ("Train", "Validation"), ("training", "test"), ("train2017", "val2017")]
RESPELLINGS = [str, str.upper, str.lower, lambda name: unicodedata.normalize("NFD", name)]


class Item(NamedTuple):
    split: str
    stem: str
    written: str
    """The stem as the labels spell it."""
    number: int

    @property
    def photo(self):
        return np.full((HEIGHT, WIDTH, 3), self.number, np.uint8)

    @property
    def boxes(self):
        """Each class's left, top, right and bottom pixel. No two items have the same."""
        return [(self.number, 1, self.number + 2, 2), (1, 4, self.number + 2, 6)]

    @property
    def mask(self):
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for label, (left, top, right, bottom) in enumerate(self.boxes, 1):
            mask[top : bottom + 1, left : right + 1] = label
        return mask

    def polygons(self, beyond=0):
        return [[a, b, c + beyond, b, c + beyond, d + beyond, a, d + beyond] for a, b, c, d in self.boxes]

    @property
    def yolo(self):
        shares = np.array(self.polygons()) / ([WIDTH, HEIGHT] * 4)
        return "\n".join(" ".join(map(str, [label, *row])) for label, row in enumerate(shares))

    def labelme(self, names):
        points = np.reshape(self.polygons(), (2, 4, 2)).tolist()
        shapes = [{"label": name, "points": own} for name, own in zip(names, points, strict=True)]
        return {"shapes": shapes, "imagePath": f"..\\old\\{self.number}.png"}


def photos(items, form):
    return {form.format(**item._asdict()): item.photo for item in items}


def coco(items, names, form):
    return {
        "images": [{"id": item.number, "file_name": form.format(**item._asdict())} for item in items],
        "categories": [{"id": 5 * label, "name": name} for label, name in enumerate(names, 1)],
        "annotations": [
            {"image_id": item.number, "category_id": 5 * label, "segmentation": [polygon]}
            for item in items
            for label, polygon in enumerate(item.polygons(beyond=1), 1)
        ],
    }


def of(items, split):
    return [item for item in items if item.split == split]


def colour_lines(names):
    return "\n".join(f"{10 * n + 5} 0 0 {name}" for n, name in enumerate(["background", *names]))


def folder_masks(items, splits, names):
    files = photos(items, "images/{split}/{stem}.png")
    files |= {f"masks/{i.split}/{i.written}_mask.png": i.mask for i in items}
    return files, [("", None), ("images", None), ("images", "masks"), ("images/{}", "masks/{}")]


def coco_by_split(items, splits, names):
    files = photos(items, "images/{split}/{stem}.png")
    files |= {f"annotations/instances_{s}.json": coco(of(items, s), names, "{written}.png") for s in splits}
    return files, [("", None), ("images", "annotations"), ("images/{}", "annotations/instances_{}.json")]


def coco_in_one_file(items, splits, names):
    files = photos(items, "{split}/{stem}.png")
    files["annotations/all.json"] = coco(items, names, "{split}/{written}.png")
    return files, [("", None), ("", "annotations/all.json"), ("{}", "annotations/all.json")]


def coco_from_windows(items, splits, names):
    files = photos(items, "{split}/{stem}.png")
    files |= {
        f"{s}/_a.coco.json": coco(of(items, s), names, "D:\\set\\{split}\\{written}.png") for s in splits
    }
    return files, [("", None), ("{}", None), ("", "{}/_a.coco.json")]


def yolo_roboflow(items, splits, names):
    files = photos(items, "{split}/images/{stem}.png")
    files |= {f"{i.split}/labels/{i.written}.txt": i.yolo for i in items}
    files["data.yaml"] = {"train": f"../{splits[0]}/images", "val": f"../{splits[1]}/images", "names": names}
    return files, [("", None), ("", "data.yaml"), ("{}/images", None), ("{}/images", "data.yaml")]


def yolo_with_a_holdout(items, splits, names):
    place = dict(zip(splits, ("set", "holdout"), strict=True))
    files = {f"{place[i.split]}/images/{i.stem}.png": i.photo for i in items}
    files |= {f"{place[i.split]}/labels/{i.written}.txt": i.yolo for i in items}
    files["set/data.yaml"] = {"train": "images", "val": ["../holdout/images"], "names": names}
    return files, [("set", None), ("", "set/data.yaml"), ("holdout/../set", "set/data.yaml")]


def yolo_lists(items, splits, names):
    files = photos(items, "images/{number}/{stem}.png")
    files |= {f"labels/{i.number}/{i.written}.txt": i.yolo for i in items}
    for name, split in zip("ab", splits, strict=True):
        files[f"{name}.txt"] = "\n".join(f"/gone/images/{i.number}/{i.written}.png" for i in of(items, split))
    files["data.yaml"] = {"path": "/gone", "train": "a.txt", "val": "b.txt", "names": names}
    return files, [("", None), ("images", None), ("images", "labels"), ("images", "data.yaml")]


def labelme(items, splits, names):
    files = photos(items, "i/{split}/{stem}.png")
    files |= {f"l/{i.split}/{i.written}.json": i.labelme(names) for i in items}
    return files, [("i", "l"), ("i/{}", "l/{}")]


def voc(items, splits, names):
    files = photos(items, "JPEGImages/{stem}{number}.png") | {"labelmap.txt": colour_lines(names)}
    files |= {f"SegmentationClass/{i.written}{i.number}.png": i.mask for i in items}
    for split in splits:
        listed = (f"{i.stem}{i.number}" for i in of(items, split))
        files[f"ImageSets/Segmentation/{split}.txt"] = "\n".join(listed)
    return files, [("", None), ("JPEGImages", "SegmentationClass")]


def cvat_cityscapes(items, splits, names):
    files = photos(items, "imgsFine/leftImg8bit/{split}/{stem}_leftImg8bit.png")
    files |= {f"gtFine/{i.split}/{i.written}_gtFine_labelIds.png": i.mask for i in items}
    routes = [("", None), ("imgsFine/leftImg8bit", None), ("imgsFine/leftImg8bit/{}", "gtFine/{}")]
    return files | {"label_colors.txt": colour_lines(names)}, routes


WRITERS = [
    *(folder_masks, coco_by_split, coco_in_one_file, coco_from_windows),
    *(yolo_roboflow, yolo_with_a_holdout, yolo_lists, labelme, voc, cvat_cityscapes),
]
SPLIT_STEMS = st.lists(st.sampled_from(STEMS), min_size=1, max_size=3, unique=True)


@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(
    stems=st.tuples(SPLIT_STEMS, SPLIT_STEMS),
    respell=st.sampled_from(RESPELLINGS),
    splits=st.sampled_from(SPLITS),
    names=st.sampled_from(CLASSES),
    above=st.sampled_from(["set", "images/my set.v2", "données"]),
)
@example(stems=(["0"], ["0", "clip1/0"]), respell=str, splits=SPLITS[0], names=CLASSES[0], above="set")
@example(
    stems=(["café"], ["Été 1/Ünï"]), respell=RESPELLINGS[3], splits=SPLITS[1], names=CLASSES[1], above="a"
)
def test_each_split_reads_back_the_same_by_every_route(writer, stems, respell, splits, names, above):
    listed = [(split, stem) for split, own in zip(splits, stems, strict=True) for stem in own]
    items = [Item(split, stem, respell(stem), number) for number, (split, stem) in enumerate(listed)]
    files, routes = writer(items, splits, names)
    with tempfile.TemporaryDirectory() as scratch:
        write(root := Path(scratch, above), files)
        for images, labels in routes:
            for split, own in zip(("train", "val"), splits, strict=True):
                paths = root / images.format(own), labels and root / labels.format(own)
                data = SegmentationData(*paths, split=split)
                found = [(int(image[0, 0, 0]), target) for image, target in data]
                assert sorted(number for number, _ in found) == [item.number for item in of(items, own)]
                read_names = np.array(data.class_names or ("background", *names))
                for number, target in found:
                    expected = np.array(["background", *names])[items[number].mask]
                    np.testing.assert_array_equal(read_names[target], expected)


def drawn(cover, *arguments):
    shape = Shape("it", lambda sheet: cover(*arguments, "it", sheet))
    return Drawing((HEIGHT, WIDTH), [shape], ordered=False).mask({"background": 0, "it": 1})


POINT = st.tuples(st.integers(-100 * WIDTH, 200 * WIDTH), st.integers(-100 * HEIGHT, 200 * HEIGHT))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(POINT, min_size=3, max_size=6), min_size=1, max_size=3))
def test_coco_shapes_have_the_pixels_that_pycocotools_gives(points):
    polygons = [(np.ravel(own) / 100).tolist() for own in points]
    runs = coco_mask.merge(coco_mask.frPyObjects(polygons, HEIGHT, WIDTH))
    expected = coco_mask.decode(runs)
    np.testing.assert_array_equal(drawn(cover_polygons, polygons), expected)
    np.testing.assert_array_equal(drawn(cover_runs, runs["counts"].decode()), expected)
