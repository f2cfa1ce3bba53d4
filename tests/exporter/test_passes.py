"""Each target's graph has the operators that its runtime fuses, and gives the reference's output."""

from collections import Counter

import onnx_ir as ir
import onnxruntime
import pytest
import torch

from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.passes.attention import count_attention
from phasebake.exporter.passes.lower import lower
from phasebake.exporter.tracing.trace import trace
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny
from tests.support.tensorrt_rules import broken_rules

pytestmark = pytest.mark.slow

SMALL, LARGE = (42, 56), (250, 264)  # the large has enough tokens for the views to run one by one


@pytest.mark.parametrize(
    ("kind", "k", "size", "options", "expected"),
    [
        ("dinov2", 2, SMALL, {}, {"MultiHeadAttention": 2, "BiasGelu": 2, "Erf": 0, "Gemm": 11}),
        ("dinov2", 4, LARGE, {}, {"MultiHeadAttention": 8, "BiasGelu": 8, "Gemm": 41, "Split": 5}),
        ("dinov3-swiglu", 2, LARGE, {"batch": 3}, {"MultiHeadAttention": 12, "Gemm": 85}),
        ("timm-dinov3", 4, LARGE, {"phase_chunk": 3}, {"MultiHeadAttention": 8, "BiasGelu": 8}),
    ],
)
@torch.no_grad()
def test_a_cpu_runs_large_views_one_by_one_and_a_gpu_keeps_the_batch(kind, k, size, options, expected):
    model = load_model(tiny.make_backbone(kind))
    patch = model.info.patch_size
    variant = Variant(phase_set(k, patch), size, patch, stride=4, **options)
    images = tiny.photos(size, variant.batch)
    reference = model.reference(torch.tensor(images), variant)["dense"].numpy()
    (traced,) = trace([model.bake(variant, Plan(FP32))], variant)
    cpu, gpu = (lower(traced, target, FP32) for target in ("ort", "portable"))
    for lowered in (cpu, gpu):
        session = onnxruntime.InferenceSession(ir.to_proto(lowered).SerializeToString())
        assert relative_l2(session.run(None, {"image": images})[0], reference) < 1e-5
        assert all(value.uses() for value in lowered.graph.initializers.values()), "ONNX Runtime would warn"

    on_cpu, on_gpu = (Counter(node.op_type for node in lowered.graph) for lowered in (cpu, gpu))
    assert {name: on_cpu[name] for name in expected} == expected and not on_cpu["Softmax"]
    rotations = 2 * on_cpu["MultiHeadAttention"] * (kind != "dinov2")
    assert on_cpu["Concat"] <= 8 + rotations, "no joins in between"
    assert on_gpu["Softmax"] == count_attention(traced) == (4 if variant.phase_chunk else 2)
    assert not broken_rules(ir.to_proto(gpu))
