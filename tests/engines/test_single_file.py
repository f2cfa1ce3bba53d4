"""One ONNX file, in a runtime that is not ours, and DeepStream's files around it."""

import configparser
import json
import shutil

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from torch import nn

from phasebake.engines import single_file
from phasebake.exporter import export
from phasebake.runtime import Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import relative_l2
from scripts.benchmarks.synthetic import tiny
from tests.released.frozen import FROZEN

PHOTOS = tiny.photos((60, 90), 2)
PLANES = np.ascontiguousarray(PHOTOS.transpose(0, 3, 1, 2), np.float32)
# Those of nvinfer's [property] group that a model of ours could use.
NVINFER_KEYS = {
    *("gie-unique-id", "process-mode", "onnx-file", "model-engine-file", "labelfile-path", "batch-size"),
    *("infer-dims", "net-scale-factor", "offsets", "model-color-format", "network-mode", "strongly-typed"),
    *("network-type", "num-detected-classes", "segmentation-threshold", "segmentation-output-order"),
    "output-tensor-meta",
}


def metadata(path):
    return {entry.key: entry.value for entry in onnx.load(path, load_external_data=False).metadata_props}


def predicted(bundle, photos=PHOTOS):
    with Predictor.load(bundle, backend="ort-cpu") as predictor:
        return predictor.batch(photos)


def renamed(bundle, folder, names):
    manifest = json.loads((shutil.copytree(bundle, folder) / "manifest.json").read_text())
    manifest["model"]["class_names"] = names
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def test_every_graph_says_how_to_feed_it(segmentation_bundle, planar_bundle):
    for bundle, form, batch in (
        (segmentation_bundle, "uint8-nhwc", None),
        (planar_bundle, "float-nchw", "2"),
    ):
        for path in bundle.glob("graphs/*.onnx"):
            facts = metadata(path)
            assert (facts["task"], facts["input"], facts.get("max_batch")) == ("segmentation", form, batch)


@pytest.mark.parametrize(("exported", "gate"), [("planar_bundle", 1e-4), ("segmentation_bundle", 1e-2)])
def test_opencv_runs_the_file_without_its_bundle(cli, request, exported, gate, tmp_path):
    names = ["sky", 'say "hi"', "straße", "道路", "a;b"]
    bundle = renamed(request.getfixturevalue(exported), tmp_path / "bundle", names)
    expected, graph = predicted(bundle), Bundle(bundle).manifest.graphs[0]
    assert cli("onnx", bundle, "--out", tmp_path / "model.onnx").status == 0
    shutil.rmtree(bundle)
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}
    assert json.loads(metadata(tmp_path / "model.onnx")["class_names"]) == names

    net = cv2.dnn.readNetFromONNX(str(tmp_path / "model.onnx"))
    for count in graph.batch_sizes:
        net.setInput(cv2.dnn.blobFromImages(PHOTOS[:count]) if graph.planar else PHOTOS[:count])
        dense, labels = net.forward(["dense", "labels"])
        for slot in range(count):
            assert relative_l2(dense[slot], expected[slot].dense) < gate
            assert np.mean(labels[slot] == expected[slot].labels) > 0.99


def test_a_released_bundle_gets_its_metadata(cli, tmp_path):
    for bundle in FROZEN.glob("bundles/*"):
        if Bundle(bundle).manifest.precision in ("fp16", "fp32"):
            assert cli("onnx", bundle, "--out", tmp_path / "model.onnx").status == 0
            assert metadata(tmp_path / "model.onnx")["task"] == Bundle(bundle).manifest.model.task
    assert (tmp_path / "model.onnx").exists()


def test_what_cannot_be_one_file_is_refused(cli, segmentation_bundle, int8_bundle, tmp_path, monkeypatch):
    def refusal(bundle, *options, out=tmp_path / "model.onnx"):
        refused = cli("onnx", bundle, "--out", out, *options)
        assert refused.status == 2
        return refused.err

    assert "Export again with --precision fp32" in refusal(segmentation_bundle, "--precision", "fp32")
    assert "not int8" in refusal(int8_bundle)
    assert "inside the bundle" in refusal(segmentation_bundle, out=segmentation_bundle / "a.onnx")
    (tmp_path / "mine.onnx").write_text("phasebake_metadata")
    assert "would replace" in refusal(segmentation_bundle, out=tmp_path / "mine.onnx")
    monkeypatch.setattr(single_file, "MOST_BYTES", 1000)
    assert "at most 2 GB" in refusal(segmentation_bundle)
    assert not (tmp_path / "model.onnx").exists()


def deepstream(cli, bundle, out):
    """The config's settings, and a session of the model that it names."""
    written = cli("deepstream", bundle, "--out", out)
    assert written.status == 0 and "has not been run" in written.err
    config = configparser.ConfigParser()
    config.read(out / "nvinfer.txt")
    settings = dict(config["property"])
    assert set(settings) <= NVINFER_KEYS
    return settings, onnxruntime.InferenceSession(out / settings["onnx-file"])


def test_nvinfers_parser_would_find_the_labels(cli, planar_bundle, tmp_path):
    bundle = renamed(planar_bundle, tmp_path / "bundle", ["sky", "a;b", "two\nlines", "道路", "[property]"])
    settings, session = deepstream(cli, bundle, tmp_path / "out")
    assert (settings["network-type"], settings["infer-dims"], settings["batch-size"]) == ("2", "3;60;90", "2")
    (planes,) = session.run(None, {"image": float(settings["net-scale-factor"]) * PLANES})
    assert planes.dtype == np.float32 and planes.shape == (2, int(settings["num-detected-classes"]), 60, 90)
    assert (planes.max(axis=1) > float(settings["segmentation-threshold"])).all()
    assert np.mean(planes.argmax(axis=1) == [result.labels for result in predicted(bundle)]) > 0.999
    labels = (tmp_path / "out" / settings["labelfile-path"]).read_text(encoding="utf-8")
    assert labels.split("\n") == ["sky", "a b", "two lines", "道路", "[property]", ""]


@pytest.mark.parametrize("task", ["segmentation", "depth"])
def test_one_channel_is_two_classes_or_a_raw_tensor(cli, task, tmp_path):
    module = tiny.randomise(nn.Conv2d(3, 1, 15, stride=15))
    options = {"patch_size": 15, "k": 1, "size": "60x90", "precision": "fp32", "engines": False}
    bundle = export(module, task=task, input="float-nchw", out=tmp_path / "bundle", **options).path
    settings, session = deepstream(cli, bundle, tmp_path / "out")
    (output,), (expected,) = session.run(None, {"image": PLANES[:1]}), predicted(bundle, PHOTOS[:1])
    if task == "depth":
        assert (settings["network-type"], settings["output-tensor-meta"]) == ("100", "1")
        np.testing.assert_allclose(output[0], expected.dense, atol=1e-5)
    else:
        assert settings["num-detected-classes"] == "2" and 0 < expected.labels.mean() < 1
        np.testing.assert_array_equal(output[0].argmax(axis=0), expected.labels)


def test_deepstream_needs_planes_and_loses_nothing(cli, segmentation_bundle, planar_bundle, tmp_path):
    assert "--input float-nchw" in cli("deepstream", segmentation_bundle, "--out", tmp_path / "out").err
    assert not (tmp_path / "out").exists()
    (tmp_path / "labels.txt").write_text("mine")
    assert "did not write it" in cli("deepstream", planar_bundle, "--out", tmp_path, "--force").err
    statuses = [
        cli("deepstream", planar_bundle, "--out", tmp_path / "out", *f).status for f in ([], [], ["--force"])
    ]
    assert statuses == [0, 2, 0] and (tmp_path / "labels.txt").read_text() == "mine"
