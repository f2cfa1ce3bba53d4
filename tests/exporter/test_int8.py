import json
from collections import Counter
from contextlib import closing

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from phasebake.exporter import export
from phasebake.exporter.method.variant import UNSHIFTED, Variant
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.precision.quantizer import Channels
from phasebake.exporter.vit.quantized import QuantizedAffine
from phasebake.exporter.vit.weights import Linear
from phasebake.runtime import InputError, Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP32, INT8
from phasebake.runtime.selection import select_session
from phasebake.runtime.verify.agreement import compare, relative_l2, take_sample
from phasebake.runtime.verify.first_load import stored_reference
from tests.support.models import tiny
from tests.support.tensorrt_rules import assert_keeps_the_rules, complaints_of_tensorrt

SIZE = (60, 90)


@pytest.mark.parametrize("backend", ["auto", "openvino", "ort-cpu"])
def test_a_cpu_runs_it_once_exported_and_fp32_on_request(int8_bundle, backend, no_gpu):
    photo = tiny.photo(SIZE)
    exact = Predictor.load(int8_bundle, backend=backend, precision="fp32")(photo)
    predictor = Predictor.load(int8_bundle, backend=backend)
    assert "int8" in str(predictor.selection)
    assert 1e-3 < relative_l2(predictor(photo).dense, exact.dense) < 5e-2


def test_it_passes_with_the_rest_in_bf16(int8_bundle, bf16_cpu):
    assert "the rest in bf16" in str(Predictor.load(int8_bundle, backend="openvino").selection)


def test_it_is_never_chosen_unless_exported(segmentation_bundle, no_gpu):
    assert "int8" not in str(Predictor.load(segmentation_bundle).selection)
    for backend in ("auto", "openvino"):
        with pytest.raises(InputError, match="no int8 graph"):
            Predictor.load(segmentation_bundle, backend=backend, precision="int8")


def test_only_its_bundles_have_format_2(int8_bundle, segmentation_bundle):
    manifests = (
        json.loads((root / "manifest.json").read_text()) for root in (int8_bundle, segmentation_bundle)
    )
    assert [manifest["format_version"] for manifest in manifests] == [2, 1]


def test_only_the_blocks_products_are_quantized_and_as_tensorrt_takes_them(int8_bundle):
    bundle = Bundle(int8_bundle)
    graph = onnx.load(bundle.graph_file(bundle.find_graph(4, SIZE, "int8", "portable"))).graph
    restored = {node.output[0]: node for node in graph.node if node.op_type == "DequantizeLinear"}
    readers = [node for node in graph.node if restored.keys() & set(node.input)]
    left_out = sum(change.change == "is not quantized" for change in bundle.manifest.precision_plan)
    assert len(readers) == 8 - left_out > 4
    assert all(n.op_type == "Gemm" and "blocks" in n.input[2] and n.input[2] not in restored for n in readers)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zero_points = [constants[node.input[2]] for node in restored.values()]
    assert all(zero.dtype == np.int8 and not zero.any() for zero in zero_points)


def test_both_cpu_runtimes_really_multiply_integers(int8_bundle, tmp_path):
    bundle = Bundle(int8_bundle)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(bundle.graph_file(bundle.find_graph(4, SIZE, "int8", "ort")), options)
    fused = Counter(
        n.op_type for n in onnx.load(tmp_path / "fused.onnx", load_external_data=False).graph.node
    )
    products = fused["QGemm"] + fused["MatMulIntegerToFloat"]
    assert products > 8 and not fused["DequantizeLinear"]

    request = select_session(bundle, 4, SIZE, "openvino").session._request
    layers = (layer.get_rt_info() for layer in request.get_compiled_model().get_runtime_model().get_ops())
    kinds = [(info["layerType"].astype(str), info["runtimePrecision"].astype(str)) for info in layers]
    assert kinds.count(("FullyConnected", "u8")) == products


@pytest.mark.parametrize(
    ("signature", "failure"), [("shift_signatures", "misaligned"), ("phase_signatures", "a phase is missing")]
)
def test_a_shift_and_a_dropped_phase_fail_under_noise_near_the_gate(int8_bundle, signature, failure):
    bundle = Bundle(int8_bundle)
    with closing(select_session(bundle, 4, SIZE, "ort-cpu").session) as session:
        images, sample = stored_reference(bundle, session.graph)
        maps = [session.run(image[None], ["dense"])["dense"][0] for image in images]
    dense = np.stack([take_sample({"dense": one}, sample)["dense"] for one in maps])
    dense += 0.15 * dense * np.random.default_rng(0).standard_normal(dense.shape)

    def failures(fault):
        return "; ".join(compare([{"dense": one} for one in dense + fault], sample, "int8").failures)

    assert failures(0) == ""
    assert all(failure in failures(fault) for fault in getattr(sample, signature).swapaxes(0, 1))


def test_a_sensitive_product_stays_in_floating_point(tiny_backbone):
    model = load_model(tiny_backbone)
    mlp = model.backbone.blocks[1].mlp
    with torch.no_grad():  # two large channels that cancel, so that only their rounding is left
        mlp.fc1.weight[0] *= 300
        mlp.fc1.weight[1], mlp.fc1.bias[1] = mlp.fc1.weight[0], mlp.fc1.bias[0] + 1
        mlp.fc2.weight[:, 1] = -mlp.fc2.weight[:, 0]
    plan = model.plans([FP32, INT8], [(Variant(UNSHIFTED, SIZE, 14), tiny.photo(SIZE)[None])])[INT8]
    assert (1, "mlp.down") not in plan.quantized and (1, "attention.qkv") in plan.quantized
    assert "block 1 mlp.down" in [change.where for change in plan.changes]


@pytest.mark.parametrize("unsigned", [True, False])
def test_uneven_dead_and_constant_channels_keep_a_product_close(unsigned):
    generator = torch.Generator().manual_seed(0)
    x, weight = torch.randn(500, 64, generator=generator), torch.randn(16, 64, generator=generator)
    x[:, 0], x[:, 1], x[:, 2] = 100 * x[:, 0], 0, 7
    weight[:, 0], weight[:, 3], weight[5] = weight[:, 0] / 100, 0, 0
    linear, channels = Linear(weight, torch.ones(16)), Channels()
    channels.see(x)
    product = QuantizedAffine(linear, torch.float32, channels.rounding(weight.T), unsigned)
    assert relative_l2(product(x).numpy(), (x @ weight.T + 1).numpy()) < 3e-2
    assert product.weight.abs().max() == 63


@pytest.mark.slow
def test_rotary_swiglu_and_views_one_by_one(tmp_path, caplog):
    backbone = tiny.save_backbone(tiny.make_backbone("dinov3-swiglu"), tmp_path / "backbone")
    exported = export(backbone, k=2, size="256x256", precision="int8", out=tmp_path / "bundle", engines=False)
    graph = onnx.load(next(exported.path.glob("graphs/*-int8-ort.onnx")), load_external_data=False).graph
    assert sum(node.op_type == "MultiHeadAttention" for node in graph.node) == 2 * 2, "blocks times views"
    assert "calibrated on two stock photos" in caplog.text
    assert "int8" in str(Predictor.load(exported, backend="openvino").selection)
    assert_keeps_the_rules(exported)
    assert not complaints_of_tensorrt(next(exported.path.glob("graphs/*-portable.onnx")))


def test_each_weight_names_the_axis_of_its_scales(int8_bundle):
    for path in int8_bundle.glob("graphs/*-int8-*.onnx"):
        nodes = onnx.load(path, load_external_data=False).graph.node
        weights = [n for n in nodes if n.op_type == "DequantizeLinear" and ".weight" in n.input[0]]
        assert len(weights) > 4
        assert all([(a.name, a.i) for a in node.attribute] == [("axis", 1)] for node in weights)


def test_a_module_is_refused(tmp_path):
    with pytest.raises(InputError, match="quantizes the blocks of a known backbone"):
        export(tiny.PatchMean(14), patch_size=14, size="28x42", precision="int8", out=tmp_path / "bundle")


@pytest.mark.slow
def test_it_builds_an_engine_with_int8_products(int8_bundle, cli, tmp_path):
    assert cli("build", int8_bundle, "--gpu", "sm89", "--cache-dir", tmp_path).status == 0
    record = json.loads(next(tmp_path.glob("*.json")).read_text())
    assert record["precision"] == "int8" and record["products"]["INT8"] > 4
    assert "Turing" in cli("build", int8_bundle, "--gpu", "sm75", "--cache-dir", tmp_path).err
