"""C++ gives what Python gives."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from phasebake.exporter import export
from phasebake.runtime import Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.images.frames import Frame
from tests.cpp.edits import edit_manifest, edit_reference
from tests.support.models import tiny

ROOT = Path(__file__).resolve().parents[2]
RED, BLUE = 0, 2


def in_python(bundle, image, **options):
    with Predictor.load(bundle, backend="ort-cpu", **options) as predictor:
        return predictor(image)


def read_labels(path):
    return np.asarray(Image.open(path))


@pytest.fixture
def feed(cpp, tmp_path):
    """Run an array through the library, with `padding` bytes of 255 between its rows."""

    def run(bundle, pixels, order, padding=0):
        height, width = Bundle(bundle).manifest.graphs[0].input_size
        (tmp_path / "pixels").write_bytes((b"\xff" * padding).join(row.tobytes() for row in pixels))
        cpp("feed", bundle, tmp_path / "pixels", order, pixels[0].size + padding, tmp_path / "out")
        labels = np.fromfile(tmp_path / "out.labels", np.uint8).reshape(height, width)
        return labels, np.fromfile(tmp_path / "out.dense", np.float32).reshape(-1, height, width)

    return run


@pytest.mark.parametrize(("order", "padding"), [("rgb", 7), ("bgr", 50)])
def test_a_buffer_in_any_order_and_stride(feed, segmentation_bundle, order, padding):
    photo = tiny.photo((60, 90))
    expected = in_python(segmentation_bundle, photo)
    labels, dense = feed(segmentation_bundle, photo if order == "rgb" else photo[..., ::-1], order, padding)
    assert len(np.unique(expected.labels)) > 1
    np.testing.assert_array_equal(labels, expected.labels)
    np.testing.assert_allclose(dense, expected.dense, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("order", "padding"), [("rgb", 0), ("bgr", 7)])
def test_ordinary_pixels_go_into_a_planar_graph(feed, planar_bundle, order, padding):
    photo = tiny.photo((60, 90))
    _, dense = feed(planar_bundle, photo if order == "rgb" else photo[..., ::-1], order, padding)
    np.testing.assert_allclose(dense, in_python(planar_bundle, photo).dense, rtol=0, atol=1e-5)


def test_a_cameras_frame_in_padded_rows(feed, frame_bundle, camera_bundle):
    for bundle in (frame_bundle, camera_bundle("yuyv", "bt601-full")):
        graph = Bundle(bundle).manifest.graphs[0]
        frame = Frame.encode(tiny.photo(graph.frame, "astronaut"), graph.form)
        expected = in_python(bundle, frame)
        labels, dense = feed(bundle, frame.packed(graph.form), "own", padding=7)
        assert len(np.unique(expected.labels)) > 1
        np.testing.assert_array_equal(labels, expected.labels)
        np.testing.assert_allclose(dense, expected.dense, rtol=0, atol=1e-4)


def test_a_photo_becomes_a_frame_unless_that_is_yuv(cpp, camera_bundle, frame_bundle, tmp_path):
    Image.fromarray(tiny.photo((60, 90), "astronaut")).save(photo_file := tmp_path / "photo.png")
    arguments = photo_file, "--out", tmp_path / "out"
    assert "--input bgr" in cpp("phasebake-run", "predict", frame_bundle, *arguments, status=2).stderr
    cpp("phasebake-run", "predict", camera_bundle("rgba"), *arguments)
    expected = in_python(camera_bundle("rgba"), photo_file).labels
    np.testing.assert_array_equal(read_labels(tmp_path / "out/photo.png"), expected)


@pytest.mark.parametrize("backend", ["ort-cpu", "openvino"])
@pytest.mark.parametrize("exported", ["any_batch_bundle", "planar_bundle"])
def test_full_and_part_batches(cpp, request, exported, backend, tmp_path):
    bundle, photos = request.getfixturevalue(exported), tiny.photos((60, 90), 11)
    files = [tmp_path / f"{index}.png" for index in range(len(photos))]
    for photo, file in zip(photos, files, strict=True):
        Image.fromarray(photo).save(file)
    cpp("phasebake-run", "validate", bundle, "--backend", backend)
    cpp("phasebake-run", "predict", bundle, *files, "--backend", backend, "--npy", "--out", tmp_path / "out")
    with Predictor.load(bundle, backend="ort-cpu") as predictor:
        for index, photo in enumerate(photos):
            np.testing.assert_allclose(
                np.load(tmp_path / f"out/{index}.npy"), predictor(photo).dense, atol=1e-4
            )


def test_an_image_that_affects_another_fails(cpp, leaky_bundle):
    done = cpp("phasebake-run", "validate", leaky_bundle, status=1)
    assert "affects another" in done.stdout + done.stderr


def test_one_logit_is_two_classes(feed, tiny_backbone, tmp_path):
    head = tiny.save_meta_head(tmp_path / "head.pth", classes=1)
    options = {"size": "60x90", "precision": "fp32", "engines": False}
    bundle = export(tiny_backbone, head=head, out=tmp_path / "bundle", **options).path
    labels, dense = feed(bundle, tiny.photo((60, 90)), "rgb")
    assert 0 < labels.mean() < 1
    np.testing.assert_array_equal(labels, dense[0] > 0)


@pytest.mark.parametrize("k", [1, 4])
def test_a_photo_through_phasebake_run(cpp, segmentation_bundle, photo_file, tmp_path, k):
    cpp(
        "phasebake-run",
        "predict",
        segmentation_bundle,
        photo_file,
        "--k",
        k,
        "--npy",
        "--out",
        tmp_path / "out",
    )
    expected = in_python(segmentation_bundle, photo_file, k=k)
    np.testing.assert_array_equal(read_labels(tmp_path / "out/cat.png"), expected.labels)
    np.testing.assert_allclose(np.load(tmp_path / "out/cat.npy"), expected.dense, rtol=0, atol=1e-5)


@pytest.mark.parametrize("backend", ["ort-cpu", "openvino"])
def test_a_refined_graph(cpp, refined_bundle, photo_file, tmp_path, backend):
    cpp(
        "phasebake-run",
        "predict",
        refined_bundle,
        photo_file,
        "--backend",
        backend,
        "--out",
        tmp_path / "out",
    )
    labels = read_labels(tmp_path / "out/cat.png")
    np.testing.assert_array_equal(labels, in_python(refined_bundle, photo_file).labels)


def test_descriptors_at_a_stride(cpp, descriptor_bundle, photo_file, tmp_path):
    cpp("phasebake-run", "predict", descriptor_bundle, photo_file, "--out", tmp_path / "out")
    expected = in_python(descriptor_bundle, photo_file).dense
    np.testing.assert_allclose(np.load(tmp_path / "out/cat.npy"), expected, rtol=0, atol=1e-5)


def test_wide_labels_and_variance(cpp, many_classes_bundle, photo_file, tmp_path):
    cpp("phasebake-run", "predict", many_classes_bundle, photo_file, "--npy", "--out", tmp_path / "out")
    expected = in_python(many_classes_bundle, photo_file)
    assert expected.labels.max() > 255
    np.testing.assert_array_equal(read_labels(tmp_path / "out/cat.png"), expected.labels)
    np.testing.assert_allclose(
        np.load(tmp_path / "out/cat.variance.npy"), expected.variance, rtol=1e-3, atol=1e-4
    )


def test_red_is_red_as_rgb_and_as_bgr(feed, colour_bundle):
    first_channel = np.full((28, 42, 3), (255, 0, 0), np.uint8)
    assert (feed(colour_bundle, first_channel, "rgb")[0] == RED).all()
    assert (feed(colour_bundle, first_channel[..., ::-1], "bgr")[0] == RED).all()
    assert (feed(colour_bundle, first_channel, "bgr")[0] == BLUE).all()


def test_files_keep_their_colours_across_batches(cpp, colour_bundle, tmp_path):
    colours = ("red", "green", "blue")
    for colour in colours:
        Image.new("RGB", (100, 40), colour).save(tmp_path / f"{colour}.jpg")
    done = cpp("phasebake-run", "predict", colour_bundle, *tmp_path.glob("*.jpg"), "--out", tmp_path)
    assert "is 40x100; resized to 28x42" in done.stderr
    for label, colour in enumerate(colours):
        assert (read_labels(tmp_path / f"{colour}.png") == label).all()


def test_12_bits_in_a_16_bit_file_need_their_depth(cpp, own_bundle, tmp_path):
    grey = tiny.photo((60, 90))[..., 1]
    Image.fromarray(grey.astype(np.uint16) * 16 + 15).save(tmp_path / "deep.png")
    command = (
        "phasebake-run",
        "predict",
        own_bundle,
        tmp_path / "deep.png",
        "--npy",
        "--out",
        tmp_path / "out",
    )
    assert "Give --bit-depth" in cpp(*command, status=2).stderr
    edit_manifest(own_bundle, lambda fields: fields["model"].update(bit_depth=12))
    assert "as 10 bits" in cpp(*command, "--bit-depth", 10, status=2).stderr
    cpp(*command)
    expected = in_python(own_bundle, Image.fromarray(grey)).dense
    np.testing.assert_allclose(np.load(tmp_path / "out/deep.npy"), expected, rtol=0, atol=1e-5)


def test_exif_orientation_is_applied(cpp, colour_bundle, tmp_path):
    stored = np.zeros((40, 100, 3), np.uint8)
    stored[:, :50, RED] = stored[:, 50:, BLUE] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned clockwise: the stored left half is on top
    Image.fromarray(stored).save(tmp_path / "turned.jpg", exif=exif)
    done = cpp("phasebake-run", "predict", colour_bundle, tmp_path / "turned.jpg", "--out", tmp_path)
    assert "is 100x40" in done.stderr
    labels = read_labels(tmp_path / "turned.png")
    assert (labels[:10] == RED).all() and (labels[-10:] == BLUE).all()


def test_the_example_built_against_the_installation(cpp, segmentation_bundle, photo_file, tmp_path):
    cpp("segment", segmentation_bundle, photo_file, tmp_path / "labels.png")
    expected = in_python(segmentation_bundle, photo_file).labels
    np.testing.assert_array_equal(read_labels(tmp_path / "labels.png"), expected)


def test_the_docs_show_the_example():
    assert (ROOT / "examples/cpp/segment.cpp").read_text() in (ROOT / "docs/cpp.md").read_text()


def test_the_installed_header_needs_only_the_standard_library(build):
    (header,) = (build / "installed/include").rglob("*.h*")
    assert not re.search(r'#include (<\w*[./]|")|nvinfer1|Ort::', header.read_text())


def test_the_public_interface(cpp, colour_bundle, frame_bundle, tmp_path):
    wrong = shutil.copytree(colour_bundle, tmp_path / "wrong")
    edit_reference(wrong, lambda arrays: {"dense": arrays["dense"] * 1.01})
    cpp("predictor_test", BUNDLE=colour_bundle, WRONG_BUNDLE=wrong, FRAME_BUNDLE=frame_bundle)
