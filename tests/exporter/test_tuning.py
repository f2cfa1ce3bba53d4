"""The rewrites for ONNX Runtime are applied, and change no result."""

from collections import Counter

import onnx
import pytest

from phasebake.exporter import export
from phasebake.runtime.bundle import Bundle
from tests.support.models import tiny

SIZE = (250, 264)  # enough tokens for the views to run one by one


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("dinov2", {"k": 4}, {"MultiHeadAttention": 8, "BiasGelu": 8, "Erf": 0, "Gemm": 41}),
        ("dinov3-swiglu", {"k": 2, "batch": 3}, {"MultiHeadAttention": 12, "BiasGelu": 0}),
        ("timm-dinov3", {"k": 4, "phase_chunk": 3}, {"MultiHeadAttention": 8, "BiasGelu": 8}),
    ],
)
def test_the_cpu_graph_runs_view_by_view_with_fused_operators(kind, options, expected, tmp_path):
    backbone = tiny.save_backbone(tiny.make_backbone(kind), tmp_path / "backbone")
    exported = export(backbone, size=SIZE, precision="fp32", out=tmp_path / "b", engines=False, **options)
    assert [check.agreement.relative_l2 < 1e-5 for check in exported.report.checks] == [True, True]
    bundle = Bundle(exported)

    def operators(target):
        path = bundle.graph_file(bundle.find_graph(options["k"], SIZE, "fp32", target))
        return Counter(node.op_type for node in onnx.load(path, load_external_data=False).graph.node)

    tuned = operators("ort")
    assert {name: tuned[name] for name in expected} == expected
    assert tuned["Concat"] <= 8 + 2 * expected["MultiHeadAttention"] * (kind != "dinov2"), (
        "no joins in between"
    )
    assert operators("portable")["Softmax"] == (4 if "phase_chunk" in options else 2), "GPUs keep the batch"
