"""One ONNX file, in a runtime that is not ours."""

import json
import shutil

import cv2
import numpy as np
import onnx
import pytest

from phasebake.exporter.bundling.writer import file_entries, write_manifest
from phasebake.runtime import Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import relative_l2
from tests.released.frozen import FROZEN
from tests.support.models import tiny
from tests.support.tensorrt_rules import assert_tensorrt_takes

PHOTOS = tiny.photos((60, 90), 2)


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


def resealed(bundle):
    """Once its files have been edited."""
    files = {
        name: entry for name, entry in file_entries(bundle.root).items() if name in bundle.manifest.files
    }
    write_manifest(bundle.root, bundle.manifest.model_copy(update={"files": files}))
    return Bundle(bundle.root)


def test_every_graph_says_how_to_feed_it(segmentation_bundle, planar_bundle, frame_bundle):
    keys = "task", "input", "channel_order", "max_batch", "frame", "yuv"
    for bundle, expected in (
        (segmentation_bundle, ["uint8-nhwc", "RGB", None, None, None]),
        (planar_bundle, ["float-nchw", "RGB", "2", None, None]),
        (frame_bundle, ["nv12", "NV12", "2", "126x224", "bt709"]),
    ):
        for path in bundle.glob("graphs/*.onnx"):
            assert list(map(metadata(path).get, keys)) == ["segmentation", *expected]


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


def test_what_cannot_be_one_file_is_refused(cli, segmentation_bundle, int8_bundle, own_bundle, tmp_path):
    def refusal(bundle, *options, out=tmp_path / "model.onnx"):
        refused = cli("onnx", bundle, "--out", out, *options)
        assert refused.status == 2
        return refused.err

    assert "Export again with --precision fp32" in refusal(segmentation_bundle, "--precision", "fp32")
    assert "not int8" in refusal(int8_bundle)
    assert "inside the bundle" in refusal(segmentation_bundle, out=segmentation_bundle / "a.onnx")
    (tmp_path / "mine.onnx").write_text("phasebake_metadata")
    assert "would replace" in refusal(segmentation_bundle, out=tmp_path / "mine.onnx")
    opened = Bundle(own_bundle)
    for path in own_bundle.glob("graphs/*-portable.onnx"):
        huge = onnx.load(path, load_external_data=False)
        huge.graph.initializer.add(name="huge").external_data.add(key="length", value=str(2**31))
        path.write_bytes(huge.SerializeToString())
    assert "at most 2 GB" in refusal(resealed(opened).root)
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.slow
@pytest.mark.parametrize("exported", ["refined_bundle", "descriptor_bundle", "frame_bundle"])
def test_tensorrt_builds_the_file(cli, request, exported, tmp_path):
    assert cli("onnx", request.getfixturevalue(exported), "--out", tmp_path / "model.onnx").status == 0
    assert_tensorrt_takes(tmp_path / "model.onnx", 2 if exported == "frame_bundle" else None)


def test_only_a_file_as_it_was_written_is_replaced(cli, own_bundle, planar_bundle, tmp_path):
    out = tmp_path / "model.onnx"
    assert [cli("onnx", bundle, "--out", out).status for bundle in (own_bundle, planar_bundle)] == [0, 0]
    edited = onnx.load(out)
    edited.graph.doc_string = "pruned by its user"
    onnx.save(edited, out)
    for path in (out, next(own_bundle.glob("graphs/*.onnx"))):
        before = path.read_bytes()
        assert "would replace" in cli("onnx", planar_bundle, "--out", path).err
        assert path.read_bytes() == before
