"""`phasebake-run predict` gives what Python gives."""

import numpy as np
import pytest
from PIL import Image

from phasebake.runtime import Predictor
from tests.cpp.edits import edit_manifest
from tests.support.models import tiny

RED, BLUE = 0, 2


def in_python(bundle, image, **options):
    with Predictor.load(bundle, backend="ort-cpu", **options) as predictor:
        return predictor(image)


def read_labels(path):
    return np.asarray(Image.open(path))


@pytest.mark.parametrize(
    ("exported", "backend", "native"),
    [
        ("any_batch_bundle", "ort-cpu", True),
        ("any_batch_bundle", "openvino", False),
        ("frame_bundle", "openvino", False),
    ],
)
def test_photos_of_several_sizes_in_one_batch(cpp, request, exported, backend, native, tmp_path):
    bundle = request.getfixturevalue(exported)
    for name, size in {"coffee": (121, 77), "astronaut": (60, 90), "chelsea": (33, 200)}.items():
        Image.fromarray(tiny.photo(size, name)).save(tmp_path / f"{name}.png")
    flags = "--backend", backend, "--npy", "--out", tmp_path / "out", *["--native-grid"] * native
    cpp("phasebake-run", "predict", bundle, *tmp_path.glob("*.png"), *flags)
    with Predictor.load(bundle, backend="ort-cpu") as predictor:
        for file in tmp_path.glob("*.png"):
            expected = predictor(file, native_grid=native)
            assert (read_labels(tmp_path / "out" / file.name) == expected.labels).mean() >= 0.998
            np.testing.assert_allclose(np.load(tmp_path / f"out/{file.stem}.npy"), expected.dense, atol=1e-2)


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


def test_files_keep_their_colours_across_batches(cpp, colour_bundle, tmp_path):
    colours = ("red", "green", "blue")
    for colour in colours:
        Image.new("RGB", (100, 40), colour).save(tmp_path / f"{colour}.jpg")
    cpp("phasebake-run", "predict", colour_bundle, *tmp_path.glob("*.jpg"), "--out", tmp_path)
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
    cpp("phasebake-run", "predict", colour_bundle, tmp_path / "turned.jpg", "--out", tmp_path)
    labels = read_labels(tmp_path / "turned.png")
    assert labels.shape == (100, 40)
    assert (labels[:10] == RED).all() and (labels[-10:] == BLUE).all()
