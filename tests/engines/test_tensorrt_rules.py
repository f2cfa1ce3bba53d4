"""Each rule can fail, and each kind of graph keeps them all. Other tests check their own exports."""

import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from phasebake.exporter import export
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.passes.lower import lower
from phasebake.exporter.tracing.trace import trace
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny
from tests.support.tensorrt_rules import (
    assert_keeps_the_rules,
    assert_tensorrt_takes,
    broken_rules,
    complaints_of_tensorrt,
)

GRAPH = """<ir_version: 9, opset_import: ["": {opset}]>
    g (float[2, 2] x, float16[2, 2] h, uint8[2, 2] u, int64[1] n, float[1, 1, 4, 4] m) => (float[] y)
    <float[2, 2] w = {{1, 2, 3, 4}}, int8[2, 2] q = {{1, 2, 3, 4}}, float[2] s = {{1, 2}}, float zero = {{0}},
     float one = {{1}}, int8 off = {{3}}, int64[1, 1] row = {{0}}, float[1, 2] new = {{1, 2}},
     int64[1] many = {{3841}}, int64[4] pads = {{0, 0, 0, -1}},
     float[4] twice = {{1, 1, 2, 2}}> {{ {nodes} }}"""
BREACHES = [
    ("operator", "y = Det(x)"),
    ("dead node", "y = Relu(x) z = Relu(x)"),
    ("uint8 only at the edges", "t = Transpose(u) y = Cast <to = 1> (t)"),
    ("uint8 only at the edges", "t = Cast <to = 2> (x) y = Cast <to = 1> (t)"),
    ("uint8 only at the edges", "t = Cast <to = 6> (u) y = Cast <to = 1> (t)"),
    ("double", "t = Cast <to = 11> (x) y = Cast <to = 1> (t)"),
    ("integer arithmetic", "t = Pow(n, n) y = Cast <to = 1> (t)"),
    ("constant axes", "y = ReduceSum(x, n)"),
    ("default axis", "y = DequantizeLinear(q, s)"),
    ("symmetric", "y = DequantizeLinear(q, one, off)"),
    ("positive scales", "y = DequantizeLinear(q, zero)"),
    ("ScatterND reduction", 'y = ScatterND <reduction = "none"> (x, row, new)'),
    ("TopK size", "y, places = TopK(x, many)"),
    ("negative padding", "y = Pad(x, pads)"),
    ("one output", "y, mean = LayerNormalization(x, s)"),
    ("pooling dilation", "y = MaxPool <kernel_shape = [2, 2], dilations = [2, 2]> (m)"),
    ("Einsum letters", 'y = Einsum <equation = "Ij->jI"> (x)'),
    ("Gemm factors", "t = Gemm <alpha = 2.0> (h, h) y = Cast <to = 1> (t)"),
    ("Resize antialias", 'y = Resize <mode = "linear", antialias = 1> (m, , twice)'),
    ("Resize centres", 'y = Resize <coordinate_transformation_mode = "tf_crop_and_resize"> (m, , twice)'),
    ("two products of one input", "a = MatMul(x, w) t = Transpose(w) b = Gemm(x, t) y = Mul(a, b)"),
]


def model_of(nodes, opset=18):
    return onnx.parser.parse_model(GRAPH.format(nodes=nodes, opset=opset))


@pytest.mark.parametrize(("rule", "nodes"), BREACHES)
def test_each_rule_can_fail_alone(rule, nodes):
    assert {found.partition(":")[0] for found in broken_rules(model_of(nodes))} == {rule}


def test_an_opset_past_20_fails():
    assert [broken_rules(model_of("y = Relu(x)", opset)) for opset in (20, 21)] == [[], ["opset:  21"]]


def test_the_real_parser_can_fail(tmp_path):
    onnx.save(model_of("t = Cast <to = 2> (x) y = Cast <to = 1> (t)"), tmp_path / "model.onnx")
    assert "UINT8" in " ".join(complaints_of_tensorrt(tmp_path / "model.onnx"))


def test_the_real_builder_complains_of_a_fixed_batch_that_nvinfer_frees(tmp_path):
    fixed = "g (float[2, 4] x) => (float[8] y) <int64[1] all = {8}> { t = Reshape(x, all) y = Relu(t) }"
    path = tmp_path / "model.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {fixed}'), path)
    assert not complaints_of_tensorrt(path)
    assert "would change volume" in " ".join(complaints_of_tensorrt(path, 2))


@pytest.mark.parametrize(
    "kind", ["segmentation", "descriptor", "int8", "refined", "any_batch", "planar", "frame"]
)
def test_the_shared_bundles_keep_them(request, kind):
    assert_keeps_the_rules(request.getfixturevalue(f"{kind}_bundle"))


@pytest.mark.slow
@pytest.mark.parametrize("frame", [None, "16x20"], ids=["same size", "cropped"])
def test_labels_that_are_not_resampled_keep_them(frame, tmp_path):
    model = {"patch_size": 2, "task": "segmentation", "k": 1, "size": "20x20", "precision": "fp32"}
    assert_keeps_the_rules(
        export(tiny.PatchMean(2), frame=frame, input="bgr", out=tmp_path / "bundle", engines=False, **model)
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dinov2-swiglu", "eomt"])
@torch.no_grad()
def test_no_two_products_read_one_input_and_the_result_stays(kind, tmp_path):
    model = load_model(tiny.make_eomt() if kind == "eomt" else tiny.make_backbone(kind))
    patch = model.info.patch_size
    variant, images = (
        Variant(phase_set(2, patch), (32, 48), patch, batch=3, variable_batch=True),
        tiny.photos((32, 48), 3),
    )
    expected = model.reference(torch.tensor(images), variant)["dense"].numpy()
    (traced,) = trace([model.bake(variant, Plan(FP32))], variant)
    for target in ("ort", "portable"):
        ir.save(lower(traced, target, FP32), path := tmp_path / "model.onnx")
        (dense,) = onnxruntime.InferenceSession(path).run(None, {"image": images})
        assert relative_l2(dense, expected) < 1e-5
    assert_tensorrt_takes(path, 3)


class Unruly(nn.Module):
    """It gates twice, writes into a slice, and pads by a negative amount."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, 8, 8, 8)
        self.gate, self.up, self.left, self.right = (nn.Linear(8, width) for width in (8, 8, 2, 3))

    def forward(self, images):
        maps = self.embed(images).permute(0, 2, 3, 1)
        rows = (F.silu(self.gate(maps)) * self.up(maps)).flatten(0, 2)
        maps = torch.cat([self.left(rows), self.right(rows)], dim=1).unflatten(0, maps.shape[:3])
        maps = maps.permute(0, 3, 1, 2).clone()
        maps[:, 1:3] = 2 * maps[:, :2]
        return F.pad(maps, (1, -1, -1, 1))


@pytest.mark.slow
def test_a_users_module_is_respelled_in_each_rolling_graph(tmp_path):
    options = {"patch_size": 8, "k": 2, "rolling": True, "size": "32x48", "engines": False}
    exported = export(tiny.randomise(Unruly()), out=tmp_path / "bundle", **options)
    assert exported.report.passed
    assert_keeps_the_rules(exported)
    assert not complaints_of_tensorrt(max(exported.path.glob("graphs/*-fp16-portable.onnx")))
