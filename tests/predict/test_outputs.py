"""What is written can be read back, by people and by other tools."""

import json

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageFont

from phasebake.predict.pictures import drawing, legend
from phasebake.predict.results.products import Painter
from phasebake.runtime import CheckFailed, Predictor, Result
from phasebake.runtime.bundle.classes import label_palette
from phasebake.runtime.bundle.manifest import Depth
from phasebake.runtime.images.frames import Frame
from tests.support.models import tiny

PHOTO = tiny.photo((240, 320))


@pytest.fixture
def painter(segmenter):
    def make(video=False, **model):
        return Painter(segmenter.bundle.manifest.model.model_copy(update=model), video)

    return make


def paint(painter, **outputs):
    size = next(iter(outputs.values())).shape[-2:]
    return painter(Frame.of(drawing.resized(PHOTO, size)), Result(outputs), size)


def test_labels_are_a_palette_png_whose_colours_the_record_names(predict, segmenter, save, tmp_path):
    image = save("a.png", (135, 200))
    assert predict(image, "--npy").status == 0
    expected, record = segmenter(image), json.loads((tmp_path / "out/a.result.json").read_text())
    assert set(record["files"]) == {"a.labels.png", "a.overlay.png", "a.legend.png", "a.npy"}
    np.testing.assert_array_equal(np.load(tmp_path / "out/a.npy"), expected.dense)
    with Image.open(tmp_path / "out/a.labels.png") as labels:
        assert labels.mode == "P"
        np.testing.assert_array_equal(labels, expected.labels)
        colours = np.asarray(labels.convert("RGB"))
    assert [entry["index"] for entry in record["classes"]] == np.unique(expected.labels).tolist()
    for entry in record["classes"]:
        assert (colours[expected.labels == entry["index"]] == ImageColor.getrgb(entry["colour"])).all()


def test_labels_past_255_are_kept_in_16_bits(painter):
    planes = paint(painter(), labels=np.array([[0, 255, 256, 999]], np.int32)).planes
    assert planes["labels"].dtype == np.uint16 and planes["labels"].tolist() == [[0, 255, 256, 999]]


def test_every_class_has_its_own_colour():
    assert len(np.unique(label_palette(256), axis=0)) == 256


def test_an_overlay_outlines_regions_where_they_lie_in_the_image():
    labels = np.zeros((60, 80), np.uint8)  # at a stride of 4
    labels[:, 30:] = 1
    row = drawing.overlay(PHOTO, labels)[100]
    assert [np.flatnonzero((row == c).all(axis=1)).tolist() for c in label_palette(2)] == [
        [119],
        [120],
    ]


def test_the_legend_is_beside_the_overlay_and_shows_the_classes_present(predict, save, tmp_path):
    image = save("a.png", (135, 200))
    predict(image)
    labels, overlay, key = (
        np.asarray(Image.open(tmp_path / f"out/a.{kind}.png")) for kind in ("labels", "overlay", "legend")
    )
    np.testing.assert_array_equal(overlay, drawing.overlay(np.asarray(Image.open(image)), labels))
    swatches = [(key == colour).all(axis=2).sum() > 200 for colour in label_palette(8)]
    assert np.flatnonzero(swatches).tolist() == np.unique(labels).tolist()


@pytest.fixture(params=[True, False])
def system_fonts(request, monkeypatch):
    def only_pillows_own(font, *arguments, **options):
        return load("absent.ttf" if isinstance(font, str) else font, *arguments, **options)

    load = ImageFont.truetype
    if not request.param:
        monkeypatch.setattr(ImageFont, "truetype", only_pillows_own)
    legend._system_fonts.cache_clear()
    yield request.param
    legend._system_fonts.cache_clear()


@pytest.mark.parametrize("name", ["дорога", "Straße", "道路", "café\n" + "é" * 99])
def test_no_letter_of_a_name_is_a_box(name, system_fonts):
    line, font = legend.legible.__wrapped__(f"7  {name}")
    assert line[0] == "7" and bytes(font.getmask("\U0010ffff")) not in [bytes(font.getmask(c)) for c in line]
    if name == "Straße" or (name == "дорога" and system_fonts):
        assert line.casefold() == f"7  {name}".casefold()


def test_depth_is_16_bit_with_its_scale_in_the_file_and_the_record(predict, depth_bundle, save, tmp_path):
    image = save("a.png", (100, 150))
    assert predict(image, "--npy", bundle=depth_bundle).status == 0
    expected = Predictor.load(depth_bundle, backend="ort-cpu")(image)
    record = json.loads((tmp_path / "out/a.result.json").read_text())
    assert record["depth"] == {"unit": "metres", "larger_is": "farther", "scale": 0.001, "offset": 0}
    assert {"a.depth-colour.png", "a.variance.png"} < set(record["files"])
    with Image.open(tmp_path / "out/a.depth.png") as depth:
        metres = np.asarray(depth) * float(depth.text["depth_scale"])
    np.testing.assert_allclose(metres, expected.dense[0], atol=0.00051)
    np.testing.assert_array_equal(np.load(tmp_path / "out/a.variance.npy"), expected.variance)


@pytest.mark.parametrize(
    ("depth", "low", "high", "kind"),
    [
        (Depth(unit="metres", range=(0.001, 80)), 1, 80, "depth"),
        (Depth(unit="metres", range=(1, 1000)), 1, 1000, "depth"),
        (Depth(unit="relative", inverse=True), -3, 500, "relative-depth"),
        (None, 7, 7, "relative-depth"),
    ],
)
def test_no_depth_is_clipped(painter, depth, low, high, kind):
    values = np.linspace(low, high, 600, dtype=np.float32).reshape(1, 20, 30)
    products = paint(painter(task="depth", depth=depth), dense=values)
    scale, offset = (products.facts["depth"][key] for key in ("scale", "offset"))
    np.testing.assert_allclose(products.planes[kind] * scale + offset, values[0], atol=0.51 * scale)


def test_depth_that_is_not_finite_is_not_written(painter):
    with pytest.raises(CheckFailed, match="not finite"):
        paint(painter(task="depth"), dense=np.full((1, 4, 4), np.nan, np.float32))


def test_near_is_light_whichever_way_the_values_run():
    values = np.array([[1, 2, 3]], np.float32)
    limits = drawing.value_range(values)
    assert (np.diff(drawing.depth_colours(values, limits, False).sum(axis=2, dtype=int)) < 0).all()
    assert (np.diff(drawing.depth_colours(values, limits, True).sum(axis=2, dtype=int)) > 0).all()


def test_descriptors_keep_their_stride_and_their_picture_the_input_s_size(
    predict, descriptor_bundle, save, tmp_path
):
    image, shown = save("a.png", (241, 362)), []
    for options in ([], ["--npy"]):
        assert predict(image, *options, bundle=descriptor_bundle).status == 0
        with Image.open(tmp_path / "out/a.pca.png") as picture:
            shown.append(np.asarray(picture, float))
    assert shown[0].shape == (241, 362, 3) and np.load(tmp_path / "out/a.npy").shape == (tiny.WIDTH, 61, 91)
    # Without --npy the picture is enlarged in place of the channels.
    assert np.corrcoef(shown[0][..., 0].ravel(), shown[1][..., 0].ravel())[0, 1] > 0.95


def test_the_first_colour_is_the_strongest_component():
    random = np.random.default_rng(0)
    pattern = random.normal(size=(20, 30))
    dense = random.normal(size=(16, 1, 1)) * pattern + 0.05 * random.normal(size=(16, 20, 30))
    red = drawing.Pca.fit(dense).colours(dense)[..., 0]
    assert abs(np.corrcoef(red.ravel(), pattern.ravel())[0, 1]) > 0.98


def test_a_video_s_colours_hold_still_where_its_values_do(painter):
    dense = np.random.default_rng(0).normal(size=(8, 20, 30)).astype(np.float32)
    changed, one = dense.copy(), painter(video=True, task="descriptors")
    changed[:, :5] *= 10
    first, second = (paint(one, dense=maps).planes["pca"] for maps in (dense, changed))
    np.testing.assert_array_equal(first[5:], second[5:])


def test_a_native_grid_is_recorded_with_its_mapping(predict, save, descriptor_bundle, tmp_path):
    path = save("a.png", (300, 200))
    assert predict(path, "--npy", bundle=descriptor_bundle).status == 0
    options = ("--npy", "--native-grid", "--unit-length", "--resume", "--json")
    assert predict(path, *options, bundle=descriptor_bundle).json["written"]
    expected = Predictor.load(descriptor_bundle, backend="ort-cpu")(path, native_grid=True, unit_length=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out/a.npy"), expected.dense)
    assert json.loads((tmp_path / "out/a.result.json").read_text())["cell_size"] == list(expected.cell_size)
    assert predict(path, *options, bundle=descriptor_bundle).json["skipped"]
