"""nvinfer's files. TensorRT-RTX builds each model as nvinfer would."""

import configparser
import shutil

import numpy as np
import onnxruntime
import pytest
from torch import nn

from phasebake.engines.serving.deepstream import write_deepstream
from phasebake.engines.serving.single_file import choose_graph
from phasebake.engines.targets import resolve_targets
from phasebake.exporter import export
from phasebake.runtime.bundle import Bundle
from tests.engines.serving.test_single_file import PHOTOS, predicted, renamed
from tests.engines.serving.test_triton import add_plans
from tests.support.models import planted, tiny
from tests.support.tensorrt_rules import assert_tensorrt_takes

pytestmark = pytest.mark.slow

PLANES = np.ascontiguousarray(PHOTOS.transpose(0, 3, 1, 2), np.float32)
PLANAR = {"input": "float-nchw", "k": 1}
# Those of nvinfer's [property] group that a model of ours could use.
NVINFER_KEYS = {
    *("gie-unique-id", "process-mode", "onnx-file", "model-engine-file", "labelfile-path", "batch-size"),
    *("infer-dims", "net-scale-factor", "offsets", "model-color-format", "network-mode", "strongly-typed"),
    *("network-type", "num-detected-classes", "segmentation-threshold", "segmentation-output-order"),
    "output-tensor-meta",
}


@pytest.fixture(scope="module")
def half_bundle(exported_once, tiny_head):
    return exported_once("planar-fp16", head=tiny_head, max_batch=2, **PLANAR)


def one_channel(folder, **options):
    """FP16, and aligned in FP32 as any module is."""
    module = tiny.randomise(nn.Conv2d(3, 1, 15, stride=15))
    return export(
        module, patch_size=15, size="60x90", engines=False, out=folder / "bundle", **PLANAR | options
    ).path


def settings_in(out):
    config = configparser.ConfigParser()
    config.read(out / "nvinfer.txt")
    assert set(config["property"]) <= NVINFER_KEYS
    return dict(config["property"])


def deepstream(cli, bundle, out):
    """The config's settings, and a session of the model that it names."""
    written = cli("deepstream", bundle, "--out", out)
    assert written.status == 0 and "has not been run" in written.err, written.err
    settings = settings_in(out)
    assert_tensorrt_takes(out / settings["onnx-file"], int(settings["batch-size"]))
    return settings, onnxruntime.InferenceSession(out / settings["onnx-file"])


def test_tensorrt_builds_the_model_and_nvinfers_parser_would_find_the_labels(cli, half_bundle, tmp_path):
    bundle = renamed(half_bundle, tmp_path / "bundle", ["sky", "a;b", "two\nlines", "道路", "[property]"])
    settings, session = deepstream(cli, bundle, tmp_path / "out")
    assert (settings["network-type"], settings["infer-dims"], settings["batch-size"]) == ("2", "3;60;90", "2")
    (planes,) = session.run(None, {"image": float(settings["net-scale-factor"]) * PLANES})
    assert planes.dtype == np.float32 and planes.shape == (2, int(settings["num-detected-classes"]), 60, 90)
    assert (planes.max(axis=1) > float(settings["segmentation-threshold"])).all()
    assert np.mean(planes.argmax(axis=1) == [result.labels for result in predicted(bundle)]) > 0.99
    labels = (tmp_path / "out" / settings["labelfile-path"]).read_text(encoding="utf-8")
    assert labels.split("\n") == ["sky", "a b", "two lines", "道路", "[property]", ""]


@pytest.mark.parametrize("task", ["segmentation", "depth"])
def test_one_channel_is_two_classes_or_a_raw_tensor(cli, task, tmp_path):
    bundle = one_channel(tmp_path, task=task)
    settings, session = deepstream(cli, bundle, tmp_path / "out")
    (output,), (expected,) = session.run(None, {"image": PLANES[:1]}), predicted(bundle, PHOTOS[:1])
    if task == "segmentation":
        assert settings["num-detected-classes"] == "2" and 0 < expected.labels.mean() < 1
        assert np.mean(output[0].argmax(axis=0) == expected.labels) > 0.99
        return
    assert (settings["network-type"], settings["output-tensor-meta"]) == ("100", "1")
    np.testing.assert_allclose(output[0], expected.dense, atol=1e-2)
    (plan,) = add_plans(bundle, "sm87", ks=[1])
    assert cli("deepstream", bundle, "--out", tmp_path / "out", "--force").status == 0
    assert (tmp_path / "out" / settings_in(tmp_path / "out")["model-engine-file"]).read_text() == plan.name


def test_what_nvinfer_cannot_feed_is_refused(cli, segmentation_bundle, frame_bundle, tmp_path):
    fixed = one_channel(tmp_path, task="depth", batch=2, precision="fp32")
    ways_out = {segmentation_bundle: "--input float-nchw", frame_bundle: "no --frame", fixed: "--max-batch 2"}
    for bundle, way_out in ways_out.items():
        refused = cli("deepstream", bundle, "--out", tmp_path / "out")
        assert refused.status == 2 and way_out in refused.err and not (tmp_path / "out").exists()


def test_nvinfer_never_builds_fp32_products(cli, planar_bundle, tmp_path):
    model = planted.PLANTS["query_key_weights"](tiny.make_backbone("dinov3"))
    planned = export(model, size="32x32", engines=False, out=tmp_path / "planned", **PLANAR).path
    for bundle in (planar_bundle, planned):
        refused = cli("deepstream", bundle, "--out", tmp_path / "out")
        assert refused.status == 2 and "TF32" in refused.err and not (tmp_path / "out").exists()


def test_the_config_names_the_bundles_engine_and_nothing_to_build_from(cli, planar_bundle, tmp_path):
    bundle, out = shutil.copytree(planar_bundle, tmp_path / "bundle"), tmp_path / "out"

    def run(*options):
        return cli("deepstream", bundle, "--out", out, "--force", *options)

    add_plans(bundle, "sm89", ks=[4], builder="rtx", version="1.7.1.116")
    add_plans(bundle, "sm86", ks=[4], version_compatible=True)
    assert "TF32" in run().err
    (orin,) = add_plans(bundle, "sm87", ks=[4])
    written, settings = run(), settings_in(out)
    assert "TensorRT 10.13.3.9, sm87" in written.err and "--build" in written.err
    assert (out / settings["model-engine-file"]).read_text() == orin.name and "onnx-file" not in settings
    assert settings["network-type"] == "100", "nvinfer's parser takes no logits"

    (hopper,) = add_plans(bundle, "sm90", ks=[4])
    assert all(word in run().err for word in ("--engine", orin.name, hopper.name))
    assert run("--engine", hopper.name).status == 0
    assert [path.read_text() for path in out.glob("*.engine")] == [hopper.name]
    hopper.write_text("damaged")
    assert "is damaged" in run("--engine", hopper.name).err


def test_an_engine_built_for_nvinfer_ends_in_probabilities(planar_bundle, tmp_path):
    """The command asks for standard TensorRT, which needs a GPU."""
    pytest.importorskip("tensorrt_rtx")
    bundle, (target,), steps = Bundle(planar_bundle), resolve_targets(gpus="sm89"), []
    for out in (tmp_path / "first", tmp_path / "second"):
        write_deepstream(
            bundle, choose_graph(bundle, None, None), out, build_for=target, progress=steps.append
        )
        settings = settings_in(out)
        assert settings["network-type"] == "2" and "onnx-file" not in settings
        assert b"probabilities" in (out / settings["model-engine-file"]).read_bytes()
    assert [step.split()[0] for step in steps] == ["Building", "Reusing"]


def test_only_its_own_files_are_replaced(cli, half_bundle, tmp_path):
    def run(out, *options):
        return cli("deepstream", half_bundle, "--out", out, *options)

    out = tmp_path / "out"
    assert [run(out, *options).status for options in ([], [], ["--force"])] == [0, 2, 0]
    (out / "nvinfer.txt").unlink()
    assert run(out).status == 0 and settings_in(out)["labelfile-path"] == "labels.txt"

    shutil.copy(out / "labels.txt", tmp_path)
    assert "did not write it" in run(tmp_path, "--force").err
    (out / "nvinfer.txt").unlink()
    for name in ("labels.txt", "nvinfer.txt"):
        (out / name).write_text("mine")
        assert f"{name} exists, and phasebake did not" in run(out, "--force").err
        assert (out / name).read_text() == "mine"
