"""Damaged bundles and wrong usage end with a message that names the cause."""

import json

import numpy as np
import pytest
from PIL import Image

from phasebake.runtime.bundle import Bundle
from tests.cpp.edits import edit_manifest, edit_reference


def every_graph(change):
    return lambda fields: [change(graph) for graph in fields["graphs"]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.update(format_version=5), "newer bundle (format 5)"),
        (lambda m: m.update(format="other"), "not a phasebake manifest"),
        (lambda m: m.update(channel_order="BGR"), "channel_order is 'BGR'"),
        (lambda m: m.update(graphs=[]), "no graphs"),
        (lambda m: m.pop("files"), "files is missing"),
        (lambda m: m.update(files={}), "no checksum"),
        (every_graph(lambda g: g.update(batch=-1)), "batch must be a positive"),
        (every_graph(lambda g: g.update(size=[90, 60])), "does not match its size"),
        (every_graph(lambda g: g.update(pixels="rgba")), "does not match its size, pixels"),
        (every_graph(lambda g: g.update(pixels="nv12")), "yuv is missing"),
        (every_graph(lambda g: g["outputs"][0].update(shape=[1, 2**30, 2**30, 2**30])), "shape cannot be"),
        (every_graph(lambda g: g.update(path="../model.onnx")), "outside the bundle"),
        (lambda m: m.update(output_stride=2), "an output_stride of 2 gives 30x45"),
        (lambda m: m["model"].update(task="depth"), "its task is depth"),
        (lambda m: m["model"].update(class_names=list("abcdefghijk")), "it names 11 classes"),
    ],
)
def test_a_damaged_or_newer_manifest(cpp, own_bundle, change, cause):
    edit_manifest(own_bundle, change)
    assert cause in cpp("phasebake-run", "bench", own_bundle, status=2).stderr


def test_a_manifest_that_understates_an_output(cpp, own_bundle):
    edit_manifest(own_bundle, every_graph(lambda g: g["outputs"][0].update(shape=[1, 4, 60, 90])))
    assert "could not run" in cpp("phasebake-run", "bench", own_bundle, "--dense", status=1).stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "bytes, not"),
        (lambda path: path.write_bytes(path.read_bytes()[::-1]), "its SHA-256"),
        (
            lambda path: (path.parents[1] / "manifest.json").write_text('{"format": '),
            "manifest.json is damaged",
        ),
        (lambda path: (path.parents[1] / "manifest.json").unlink(), "has no manifest.json"),
    ],
)
def test_damaged_files(cpp, own_bundle, damage, cause):
    damage(own_bundle / Bundle(own_bundle).find_graph(4, (60, 90), "fp32", "ort").weights[0])
    assert cause in cpp("phasebake-run", "bench", own_bundle, status=2).stderr


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("--k 2", 2, "no K=2; it has K = 1, 4"),
        ("--k 9", 2, "--k is 1, 2, 4, 8 or 16"),
        ("--size 90x60", 2, "no size 90x60; it has 60x90"),
        ("--size big", 2, "HEIGHTxWIDTH"),
        ("--precision bf16", 2, "no bf16 graph"),
        ("--tolerance -1", 2, "positive"),
        ("--backend cuda", 2, "ort-cuda"),
        ("--backend tensorrt", 1, "PHASEBAKE_WITH_TENSORRT=ON"),
        ("--backend ort-cuda", 1, "needs a GPU"),
    ],
)
def test_a_request_that_cannot_be_met(cpp, segmentation_bundle, options, status, cause):
    assert (
        cause in cpp("phasebake-run", "validate", segmentation_bundle, *options.split(), status=status).stderr
    )


def test_predict_replaces_neither_inputs_nor_other_results(cpp, segmentation_bundle, photo_file, tmp_path):
    def refusal(*images, out=tmp_path / "out"):
        return cpp("phasebake-run", "predict", segmentation_bundle, *images, "--out", out, status=2).stderr

    before = photo_file.read_bytes()
    (tmp_path / "cat.jpg").write_text("not a photo")
    assert "would replace the input" in refusal(photo_file, out=tmp_path)
    assert "would both write" in refusal(photo_file, tmp_path / "cat.jpg")
    assert "not an image" in refusal(tmp_path / "cat.jpg")
    assert "no such file" in refusal(photo_file, tmp_path / "dog.jpg")
    assert photo_file.read_bytes() == before and not (tmp_path / "out").exists()


def test_a_damaged_photo_costs_the_others_nothing(cpp, colour_bundle, photo_file, tmp_path):
    Image.open(photo_file).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:100])
    (tmp_path / "empty.jpg").touch()
    photos = [photo_file, *(tmp_path / f"{name}.jpg" for name in ("cut", "whole", "empty"))]
    done = cpp("phasebake-run", "predict", colour_bundle, *photos, "--out", tmp_path / "out", status=2)
    assert done.stderr.count("it is damaged") == 2
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["cat.png", "whole.png"]


def test_predict_replaces_only_its_own_kind_of_file(cpp, segmentation_bundle, photo_file, tmp_path):
    arguments = "predict", segmentation_bundle, photo_file, "--npy", "--out", tmp_path / "out"
    for _ in range(2):
        cpp("phasebake-run", *arguments)
    np.save(tmp_path / "out/cat.npy", np.arange(3))
    assert "which this tool did not write" in cpp("phasebake-run", *arguments, status=2).stderr
    assert np.load(tmp_path / "out/cat.npy").tolist() == [0, 1, 2]
    (tmp_path / "out/cat.npy").unlink()
    Image.new("L", (90, 60), 3).save(tmp_path / "out/cat.png")  # the user's own mask for that photo
    assert "which this tool did not write" in cpp("phasebake-run", *arguments, status=2).stderr


def test_a_graph_that_the_export_could_not_check_is_checked_at_load(cpp, own_bundle):
    edit_reference(own_bundle, lambda arrays: {"dense": 2 * arrays["dense"]})
    cpp("phasebake-run", "bench", own_bundle, "--runs", 1)
    edit_manifest(own_bundle, lambda m: m.update(unchecked=[graph["path"] for graph in m["graphs"]]))
    assert "disagrees" in cpp("phasebake-run", "bench", own_bundle, "--runs", 1, status=1).stderr


def test_single_phase_graphs_are_never_chosen(cpp, own_bundle):
    def add_rolling(fields):
        fields["graphs"][:0] = [graph | {"rolling_phase": 0, "k": 2} for graph in fields["graphs"]]

    edit_manifest(own_bundle, add_rolling)
    assert "it has K = 1, 4" in cpp("phasebake-run", "bench", own_bundle, "--k", 2, status=2).stderr


def test_bench_reports_what_it_timed(cpp, colour_bundle):
    report = json.loads(cpp("phasebake-run", "bench", colour_bundle, "--runs", 5, "--json").stdout)
    assert (report["k"], report["batch"], report["runs"], report["outputs"]) == (4, 2, 5, ["labels"])
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p95_ms"]
    assert report["images_per_second"] == pytest.approx(2000 / report["median_ms"])


def test_bench_times_a_bundles_own_frames(cpp, frame_bundle):
    done = cpp("phasebake-run", "bench", frame_bundle, "--runs", 1, "--warmup", 0, "--backend", "openvino")
    assert "126x224 nv12 (bt709) in" in done.stdout


def test_bench_times_a_cameras_frames(cpp, colour_bundle):
    command = "phasebake-run", "bench", colour_bundle, "--runs", 1, "--frame", "90x160", "--input", "nv12"
    assert "90x160 nv12 (bt601) in" in cpp(*command, "--yuv", "bt601").stdout
    assert "(--yuv)" in cpp(*command, status=2).stderr


@pytest.mark.parametrize(
    ("exported", "size"), [("ramp_bundle", "56x168"), ("frame_bundle", "60x90"), ("planar_bundle", "60x90")]
)
def test_bench_makes_frames_of_any_bundles_photos(cpp, request, exported, size):
    flags = "--runs", 1, "--warmup", 0, "--frame", "50x160", "--input", "bgr", "--json"
    report = json.loads(cpp("phasebake-run", "bench", request.getfixturevalue(exported), *flags).stdout)
    assert (report["size"], report["input"]) == (size, "50x160 bgr")
