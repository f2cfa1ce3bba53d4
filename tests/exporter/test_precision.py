"""The precision plan, on tiny models. test_planted.py repeats its main claims at full size."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from phasebake.checks.validation import validate
from phasebake.exporter import export
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.passes.lower import lower
from phasebake.exporter.precision.ranges import Ranges
from phasebake.exporter.tracing.trace import trace
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.backends.ort.on_cpu import OrtCpuSession
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP16, FP32
from phasebake.runtime.errors import CheckFailed
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.altered import Replanned, rewired
from tests.support.models import planted, tiny
from tests.support.tensorrt_rules import assert_keeps_the_rules

SIZE = (48, 64)


def with_plant(plant, kind="dinov3"):
    return planted.PLANTS[plant](tiny.make_backbone(kind, num_hidden_layers=3))


def in_true_fp16(bundle, image):
    """By ONNX's own evaluator, which computes in NumPy's float16."""
    graph = bundle.find_graph(bundle.ks[0], SIZE, "fp16", "portable")
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(onnx.load(bundle.graph_file(graph))).run(["dense"], {"image": image[None]})[
            0
        ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "plant", "change"),
    [
        ("dinov2", "key_bias", "keys centred"),
        ("dinov3", "query_key_weights", "softmax run in FP32"),
        ("dinov3", "residual_stream", "scale (exact)"),
        ("dinov2", "massive_channel", "scale (exact)"),
    ],
)
def test_planted_magnitudes_stay_finite_and_close(kind, plant, change, tmp_path, cli):
    bundle = Bundle(export(with_plant(plant, kind), k=2, size=SIZE, out=tmp_path / "b", engines=False))
    assert_keeps_the_rules(bundle)
    exact = OrtCpuSession(bundle, bundle.exact_graph(2, SIZE))
    for image in (tiny.photo(SIZE), np.zeros((*SIZE, 3), np.uint8), np.full((*SIZE, 3), 255, np.uint8)):
        assert np.isfinite(in_true_fp16(bundle, image)).all()
    unseen = tiny.photo(SIZE)
    assert relative_l2(in_true_fp16(bundle, unseen), exact.run(unseen[None], ["dense"])["dense"]) < 1e-2
    made = next(
        one for one in bundle.manifest.precision_plan if change in one.change and "reach" in one.reason
    )
    assert set(f"{made.change} {made.reason}".split()) <= set(cli("inspect", bundle.root).out.split())


@pytest.mark.slow
def test_without_its_plan_a_graph_is_wrong_and_export_refuses_it(tmp_path):
    model = Replanned(with_plant("query_key_weights"), FP16, lambda _: Plan(FP16))
    with pytest.raises(CheckFailed, match=r"does not match PyTorch.*No bundle was written"):
        export(model, k=1, size=SIZE, out=tmp_path / "refused", engines=False)
    assert not list(tmp_path.iterdir())

    variant = Variant(((0, 0),), SIZE, 16)
    (traced,) = trace([model.bake(variant, Plan(FP16))], variant)
    unplanned = ReferenceEvaluator(ir.to_proto(lower(traced, "portable", FP16)))
    with np.errstate(all="ignore"):
        assert not np.isfinite(unplanned.run(["dense"], {"image": tiny.photo(SIZE)[None]})[0]).all()


def test_an_overflow_goes_unseen_on_the_cpu_except_in_true_arithmetic(segmentation_bundle, tmp_path):
    there_and_back = """large = Constant <value_float = 6e4> ()  factor = Cast <to = 10> (large)
        half = Cast <to = 10> (before)  up = Mul(half, factor)  down = Div(up, factor)
        after = Cast <to = 1> (down)"""
    bundle = Bundle(rewired(segmentation_bundle, tmp_path / "b", "dense", there_and_back))

    def overflows(**options):
        checks = validate(bundle, backend="ort-cpu", **options).checks
        return any("NaN" in failure for check in checks for failure in check.agreement.failures)

    assert not overflows()
    assert overflows(true_arithmetic=True)


@pytest.mark.slow
def test_a_module_that_overflows_only_on_an_unseen_image_is_refused(tmp_path):
    class BrightIsLarge(nn.Module):
        def forward(self, images):
            brightness = images.mean(dim=(1, 2, 3), keepdim=True)
            return (
                tiny.PatchMean(8)(images)
                * torch.exp(6 * brightness.relu())
                / torch.exp(6 * brightness.relu())
            )

    options = {"k": 1, "size": SIZE, "patch_size": 8, "out": tmp_path / "b", "engines": False}
    with pytest.raises(CheckFailed, match="overflows on a flat or noisy image"):
        export(BrightIsLarge(), **options)
    assert export(BrightIsLarge(), precision="fp32", **options).report.passed


@pytest.mark.slow
def test_bf16_exports_within_its_gate_and_builds(tmp_path):
    model = tiny.make_backbone("dinov3", hidden_size=128)
    exported = export(model, k=2, size=SIZE, precision="bf16", out=tmp_path / "b", gpu="sm89")
    (check,) = (check for check in exported.report.checks if check.graph.precision == "bf16")
    assert 1e-3 < check.agreement.relative_l2 < 8e-2
    assert exported.engines[0].record.products["BF16"] >= 2 * 6
    assert_keeps_the_rules(exported)


def test_a_layer_added_to_the_vit_is_measured_without_being_named():
    class Detour(nn.Module):
        """Goes through a large value, and changes nothing."""

        def __init__(self):
            super().__init__()
            self.up = nn.Identity()

        def forward(self, x):
            return self.up(torch.full_like(x, 3e5)) * 0 + x

    model = load_model(tiny.make_backbone("dinov2"))
    trial, ranges = model.trial(Variant(((0, 0),), (28, 42), 14), Plan(FP32)), Ranges()
    vit = trial.vit
    vit.blocks[1].mlp.norm = nn.Sequential(vit.blocks[1].mlp.norm, Detour())
    ranges.measure(trial, torch.ones(1, 28, 42, 3, dtype=torch.uint8))
    assert [key for key, seen in ranges.blocks.items() if seen.inner > 1e3] == [(1, "mlp")]
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in vit.modules())


def test_damaged_weights_are_refused(tmp_path):
    model = tiny.make_backbone("dinov2")
    with torch.no_grad():
        model.layernorm.bias[0] = float("nan")
    with pytest.raises(CheckFailed, match="weights are damaged"):
        export(model, k=1, size=SIZE, out=tmp_path / "b", engines=False)
