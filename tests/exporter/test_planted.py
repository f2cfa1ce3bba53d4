"""Real DINOv2-S and the DINOv3 ViT-S architecture, with the magnitudes reported of DINOv3 planted in them."""

import pytest
import torch

from phasebake.exporter import export
from phasebake.exporter.precision.arithmetic import TrueArithmetic
from tests.support.models import planted, tiny

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("plant", ["key_bias", "query_key_weights", "residual_stream"])
@pytest.mark.parametrize("kind", ["dinov2", "dinov3"])
def test_planted_magnitudes_overflow_plain_fp16(kind, plant):
    model = planted.PLANTS[plant](tiny.full_size(kind))
    if plant == "residual_stream":
        assert planted.largest_in_stream(model) == pytest.approx(planted.STREAM, rel=0.5)
    else:
        assert planted.largest_logit(model) == pytest.approx(planted.LOGIT, rel=0.1)
    pixels = torch.tensor(tiny.photo((112, 112), "astronaut")).permute(2, 0, 1)[None] / 57 - 2
    with torch.no_grad(), TrueArithmetic():
        assert model(pixel_values=pixels).last_hidden_state.isfinite().all()
        assert not model.half()(pixel_values=pixels.half()).last_hidden_state.isfinite().all()


@pytest.mark.parametrize(
    ("kind", "plant"),
    [("dinov3", "key_bias"), ("dinov2", "query_key_weights"), ("dinov2", "residual_stream")],
)
def test_the_export_holds_them(kind, plant, tmp_path):
    """test_precision.py has the other three, on tiny models."""
    model = planted.PLANTS[plant](tiny.full_size(kind))
    exported = export(model, k=2, size="112x168", out=tmp_path / "bundle", gpu="sm89")
    halves = [check for check in exported.report.checks if check.graph.precision == "fp16"]
    assert [(check.rounded, check.agreement.relative_l2 < 1e-2) for check in halves] == [(True, True)] * 2
    record = exported.engines[0].record
    assert record.fused_attention >= 11
    assert record.products.get("FLOAT", 0) <= 3, "the patch embedding, the queries and keys, and their logits"
