"""A block that is copied from another's trace computes what it would itself."""

import onnx_ir as ir
import onnxruntime
import pytest
import torch

from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.passes.lower import lower
from phasebake.exporter.tracing.trace import trace
from phasebake.exporter.vit.plan import Plan, Stage
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "chunk", "forms"), [("dinov2", 3, 2), ("dinov3-swiglu", None, 1)])
@torch.no_grad()
def test_only_blocks_that_differ_in_nothing_but_weights_are_copied(kind, chunk, forms):
    model = load_model(tiny.make_backbone(kind, num_hidden_layers=5))
    patch = model.info.patch_size
    variant = Variant(phase_set(4, patch), (40, 50), patch, phase_chunk=chunk)
    # Blocks 0 and 4 are alike, as are 2 and 3. Block 1 differs from those two by one number.
    stages = {(1, "mlp"): Stage(scale=2.0), (2, "mlp"): Stage(scale=4.0), (3, "mlp"): Stage(scale=4.0)}
    baked, images = model.bake(variant, Plan(FP32, blocks=stages)), tiny.photos(variant.size, 1)
    plain = [model.bake(variant, Plan(FP32)) for _ in range(forms - 1)]  # its blocks are like 0 and 4 too
    *_, traced = trace([*plain, baked], variant)
    copied = {node.name.partition("/")[0].rpartition(".")[2] for node in traced.graph if "/" in node.name}
    assert copied == {"3", "4"}
    session = onnxruntime.InferenceSession(ir.to_proto(lower(traced, "portable", FP32)).SerializeToString())
    assert relative_l2(session.run(None, {"image": images})[0], baked(torch.tensor(images))[0].numpy()) < 1e-5
