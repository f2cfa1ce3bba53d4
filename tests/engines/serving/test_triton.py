import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as schema
from tritonclient.utils import np_to_triton_dtype

from phasebake.runtime import Predictor
from phasebake.runtime.base.files import file_sha256
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.engine_store import EngineRecord
from tests.support.models import tiny

ROOT = Path(__file__).resolve().parents[3]


def read_config(model):
    return text_format.Parse((model / "config.pbtxt").read_text(), schema.ModelConfig())


def declared(tensors):
    return [(t.name, schema.DataType.Name(t.data_type), list(t.dims)) for t in tensors]


def in_graph(values):
    rows = []
    for value in values:
        tensor = value.type.tensor_type
        dtype = np_to_triton_dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        rows.append((value.name, f"TYPE_{dtype}", [dim.dim_value for dim in tensor.shape.dim]))
    return rows


def add_plans(root, gpu, ks=(1, 4), **fields):
    """Stand-ins for standard plans, which only a GPU can build. Each holds its own name."""
    bundle = Bundle(root)
    fields = {
        "builder": "tensorrt",
        "version": "10.13.3.9",
        "platform": "linux-x86_64",
        "gpu_name": None,
    } | fields
    (root / "engines").mkdir(exist_ok=True)
    plans = []
    for k in ks:
        graph = bundle.find_graph(k, (60, 90), bundle.manifest.precision, "portable")
        plan = root / "engines" / f"{k}-{gpu}-{len(list(root.glob('engines/*')))}.plan"
        plan.write_text(plan.name)
        record = EngineRecord(
            **{"version_compatible": False, "fused_attention": None, "kernels": None} | fields,
            **graph.model_dump(include={"k", "size", "precision", "attention_blocks"}),
            gpu=gpu,
            graph=graph.path,
            graph_digest=bundle.graph_digest(graph),
            sha256=file_sha256(plan),
        )
        plan.with_suffix(".json").write_text(record.model_dump_json())
        plans.append(plan)
    return plans


@pytest.fixture
def out(tmp_path):
    return tmp_path / "models"


@pytest.mark.parametrize(
    ("backend", "kind", "precision"), [("auto", "KIND_GPU", "fp16"), ("ort-cpu", "KIND_CPU", "fp32")]
)
def test_each_config_matches_its_graph(cli, segmentation_bundle, out, backend, kind, precision):
    assert cli("triton", segmentation_bundle, "--out", out, "--backend", backend).status == 0
    assert sorted(path.name for path in out.iterdir()) == ["bundle_k1", "bundle_k4"]
    for model in out.iterdir():
        config, graph = read_config(model), onnx.load(model / "1/model.onnx/model.onnx").graph
        assert (config.name, config.backend) == (model.name, "onnxruntime")
        assert declared(config.input) == in_graph(graph.input)
        assert declared(config.output) == in_graph(graph.output)
        assert config.max_batch_size == 0 and not config.HasField("dynamic_batching")
        assert config.instance_group[0].kind == schema.ModelInstanceGroup.Kind.Value(kind)
        assert config.parameters["precision"].string_value == precision
        (warm_up,) = config.model_warmup
        assert warm_up.batch_size == 1  # Triton skips a sample of 0
        assert warm_up.inputs["image"].dims == config.input[0].dims


@pytest.mark.parametrize("exported", ["segmentation_bundle", "refined_bundle"])
def test_a_model_runs_without_its_bundle(cli, request, exported, out, tmp_path):
    own_bundle = shutil.copytree(request.getfixturevalue(exported), tmp_path / "bundle")
    photo = tiny.photo((60, 90))
    expected = Predictor.load(own_bundle, k=1, backend="ort-cpu")(photo).dense
    cli("triton", own_bundle, "--out", out, "--backend", "ort-cpu")
    shutil.rmtree(own_bundle)
    session = onnxruntime.InferenceSession(out / "bundle_k1/1/model.onnx/model.onnx")
    np.testing.assert_allclose(session.run(["dense"], {"image": photo[None]})[0][0], expected, atol=1e-6)


def test_sizes_and_a_batch(cli, ramp_bundle, tmp_path, out):
    bundle = shutil.copytree(ramp_bundle, tmp_path / "my café (2)")
    assert cli("triton", bundle, "--out", out).status == 0
    shapes = {model.name: list(read_config(model).input[0].dims) for model in out.iterdir()}
    assert shapes == {"my_caf_2_k4_112x126": [2, 112, 126, 3], "my_caf_2_k4_56x168": [2, 56, 168, 3]}


def test_a_variable_batch_is_batched_by_triton(cli, any_batch_bundle, planar_bundle, out):
    assert "1 to 8" in cli("triton", any_batch_bundle, "--out", out, "--instances", 3).out
    config = read_config(out / "bundle_k4")
    assert config.max_batch_size == 8 and config.HasField("dynamic_batching")
    assert config.instance_group[0].count == 3
    graph = onnx.load(out / "bundle_k4/1/model.onnx/model.onnx").graph
    without_batch = [(name, kind, dims[1:]) for name, kind, dims in in_graph([*graph.input, *graph.output])]
    assert declared([*config.input, *config.output]) == without_batch
    assert [(one.batch_size, one.inputs["image"].dims) for one in config.model_warmup] == [
        (size, [60, 90, 3]) for size in (1, 8)
    ]
    cli("triton", planar_bundle, "--out", out, "--name", "planar")
    assert declared(read_config(out / "planar_k4").input) == [("image", "TYPE_FP32", [3, 60, 90])]


def test_a_frame_model_says_what_it_takes(cli, frame_bundle, out):
    assert "nv12 (bt709) frames of 126x224" in cli("triton", frame_bundle, "--out", out).out
    config = read_config(out / "bundle_k4")
    assert declared(config.input) == [("image", "TYPE_UINT8", [189, 224])]
    assert declared(config.output)[1] == ("labels", "TYPE_UINT8", [126, 224])
    facts = [config.parameters[key].string_value for key in ("input", "frame", "channel_order", "yuv")]
    assert facts == ["nv12", "126x224", "NV12", "bt709"]
    shown = json.loads(cli("inspect", frame_bundle, "--json").out)["graphs"][0]
    assert (shown["pixels"], shown["frame"], shown["yuv"]) == ("nv12", "126x224", "bt709")


def test_class_names_stay_text(cli, own_bundle, out):
    names = ['say "hi"', "back\\slash", 'a\n" } } backend: "python', "straße", "道路"]
    manifest = json.loads((own_bundle / "manifest.json").read_text())
    manifest["model"]["class_names"] = names
    (own_bundle / "manifest.json").write_text(json.dumps(manifest))
    cli("triton", own_bundle, "--out", out)
    config = read_config(out / "bundle_k4")
    assert json.loads(config.parameters["class_names"].string_value) == names
    assert config.backend == "onnxruntime"


def test_a_plan_for_each_compute_capability(cli, own_bundle, out):
    plans = {gpu: add_plans(own_bundle, gpu)[1] for gpu in ("sm86", "sm120", "sm80+")}
    add_plans(own_bundle, "sm89", builder="rtx", version="1.7.1.116")
    add_plans(own_bundle, "sm75", platform="windows-amd64")
    assert "TensorRT 10.13.3.9" in cli("triton", own_bundle, "--out", out).err
    config = read_config(out / "bundle_k4")
    served = {path.name: path.read_text() for path in (out / "bundle_k4/1").iterdir()}
    assert (config.backend, config.optimization.cuda.graphs) == ("tensorrt", True)
    by_capability = {capability: served.pop(name) for capability, name in config.cc_model_filenames.items()}
    assert by_capability == {"8.6": plans["sm86"].name, "12.0": plans["sm120"].name}
    assert served == {"model.plan": plans["sm80+"].name}
    path = Bundle(own_bundle).find_graph(4, (60, 90), "fp16", "portable").path
    graph = onnx.load(own_bundle / path).graph
    assert declared([*config.input, *config.output]) == in_graph([*graph.input, *graph.output])


def test_the_newest_plan_wins_a_compute_capability(cli, own_bundle, out):
    add_plans(own_bundle, "sm86", gpu_name="NVIDIA A10")
    for plan in add_plans(own_bundle, "sm86", gpu_name="NVIDIA A40"):
        os.utime(plan, (0, 0))
    report = cli("triton", own_bundle, "--out", out).out
    assert "A10" in report and "A40" not in report


def test_host_code_needs_the_servers_consent(cli, own_bundle, out):
    add_plans(own_bundle, "sm86", version_compatible=True)
    assert "version-compatible=true" in cli("triton", own_bundle, "--out", out).out


def test_rtx_engines_are_never_served(cli, own_bundle, out):
    add_plans(own_bundle, "sm89", builder="rtx", version="1.7.1.116")
    refused = cli("triton", own_bundle, "--out", out, "--backend", "tensorrt")
    assert refused.status == 2 and "TensorRT-RTX" in refused.err and not out.exists()
    assert "Serving ONNX graphs" in cli("triton", own_bundle, "--out", out).err
    assert not list(out.rglob("*.plan"))


def test_a_server_has_one_tensorrt_version(cli, own_bundle, out):
    add_plans(own_bundle, "sm86")
    add_plans(own_bundle, "sm89", version="11.1.0.106")
    assert "--tensorrt-version" in cli("triton", own_bundle, "--out", out).err
    assert (
        "it has 10.13.3.9, 11.1.0.106"
        in cli("triton", own_bundle, "--out", out, "--tensorrt-version", "10.1").err
    )
    assert cli("triton", own_bundle, "--out", out, "--tensorrt-version", "11").status == 0
    assert list(read_config(out / "bundle_k4").cc_model_filenames) == ["8.9"]


def test_a_missing_or_damaged_plan_is_refused(cli, own_bundle, out):
    add_plans(own_bundle, "sm86", ks=[1])
    assert "no standard TensorRT engine for K=4" in cli("triton", own_bundle, "--out", out).err
    add_plans(own_bundle, "sm86", ks=[4])[0].write_text("damaged")
    assert "is damaged" in cli("triton", own_bundle, "--out", out).err
    assert not out.exists()


def test_nothing_in_a_repository_is_lost(cli, own_bundle, out):
    (out / "other_k4").mkdir(parents=True)
    (out / "other_k4/config.pbtxt").write_text('name: "other_k4"')
    assert "did not write it" in cli("triton", own_bundle, "--out", out, "--name", "other", "--force").err
    assert cli("triton", own_bundle, "--out", out).status == 0
    assert "--force" in cli("triton", own_bundle, "--out", out).err
    assert cli("triton", own_bundle, "--out", out, "--backend", "ort-cpu", "--force").status == 0

    weights = own_bundle / "graphs/weights-fp16.bin"
    weights.write_bytes(weights.read_bytes()[::-1])
    assert "is damaged" in cli("triton", own_bundle, "--out", out, "--force").err
    assert sorted(path.name for path in out.iterdir()) == ["bundle_k1", "bundle_k4", "other_k4"]
    assert read_config(out / "bundle_k4").parameters["precision"].string_value == "fp32"


@pytest.mark.parametrize("lists_its_files", [True, False])
def test_force_replaces_only_what_phasebake_wrote(cli, own_bundle, out, lists_its_files):
    def replace(*options):
        if not lists_its_files:  # as a tool or an earlier release leaves it
            (model / "config.pbtxt").write_text(text_format.MessageToString(read_config(model)))
        finished = cli("triton", own_bundle, "--out", out, "--force", *options)
        assert finished.status == 0 and f"serves only your {model / '2'}" in finished.err
        assert {path: path.read_bytes() for path in theirs} == theirs
        return {path.name for path in (model / "1").iterdir()} - {"model-sm75.plan"}

    model = out / "bundle_k4"
    cli("triton", own_bundle, "--out", out)
    shutil.copytree(model / "1", model / "2")
    for name in ("notes.txt", "1/model-sm75.plan"):
        (model / name).write_text("mine")
    mine = [model / "notes.txt", model / "1/model-sm75.plan", *model.glob("2/*/*")]
    theirs = {path: path.read_bytes() for path in mine}
    add_plans(own_bundle, "sm86"), add_plans(own_bundle, "sm80+")
    assert replace() == {"model-sm86.plan", "model.plan"}
    assert replace("--backend", "ort-cpu") == {"model.onnx"}

    add_plans(own_bundle, "sm75")
    assert (
        "model-sm75.plan exists, and phasebake did not"
        in cli("triton", own_bundle, "--out", out, "--force").err
    )


def test_a_model_with_no_config_is_not_taken_over(cli, own_bundle, out):
    (out / "bundle_k4/3").mkdir(parents=True)
    (out / "bundle_k4/3/model.plan").write_text("mine")
    assert "did not write it" in cli("triton", own_bundle, "--out", out, "--force").err
    assert not list(out.glob("*/config.pbtxt"))


def test_an_edited_list_reaches_nothing_outside_its_model(cli, own_bundle, out):
    cli("triton", own_bundle, "--out", out)
    outside, config = out / "notes.txt", out / "bundle_k4/config.pbtxt"
    outside.write_text("mine")
    config.write_text(config.read_text().replace("files: [", f'files: ["../notes.txt", "{outside}", '))
    assert cli("triton", own_bundle, "--out", out, "--force").status == 0 and outside.exists()


@pytest.mark.parametrize(
    "options",
    ["--name ../up", "--backend openvino", "--backend ort-cpu --tensorrt-version 11", "--instances 0"],
)
def test_wrong_options_write_nothing(cli, segmentation_bundle, out, options):
    assert cli("triton", segmentation_bundle, "--out", out, *options.split()).status == 2
    assert not out.exists()
