"""One graph for any batch: each form of the method, traced once, gives each image its own result."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from torch import nn

from phasebake.exporter import export
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.heads.depth import DepthHead
from phasebake.exporter.model.own_module import wrap_module
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.passes.lower import lower
from phasebake.exporter.passes.shapes import largest_tensor
from phasebake.exporter.tracing.trace import trace
from phasebake.exporter.vit.layers import Taps
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime import InputError
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.fusion_cases import KINDS, disturbed
from tests.support.models import tiny
from tests.support.models.decoded import Decoded

SIZE = (45, 62)

pytestmark = pytest.mark.slow


def variant_of(model, k=2, size=SIZE, **changes):
    patch = model.info.patch_size
    return Variant(phase_set(k, patch), size, patch, batch=8, variable_batch=True, **changes)


@torch.no_grad()
def assert_any_batch(model, variant):
    """Returns the graph for each target."""
    alone = model.bake(replace(variant, batch=1, variable_batch=False), Plan(FP32))
    photos = tiny.photos(variant.size, 8)
    expected = [alone(torch.tensor(photo[None])) for photo in photos]
    (traced,) = trace([model.bake(variant, Plan(FP32))], variant)
    graphs = {target: lower(traced, target, FP32) for target in ("portable", "ort")}
    for graph in graphs.values():
        # TensorRT has no sequences, which is what torch makes of some splits of a variable length.
        assert not [node.op_type for node in graph.graph if "Sequence" in node.op_type]
        session = onnxruntime.InferenceSession(ir.to_proto(graph).SerializeToString())
        for count in (1, 3, 8):
            outputs = session.run(None, {"image": photos[:count]})
            for name, output, *own in zip(variant.outputs, outputs, *expected[:count], strict=True):
                if name == "labels":
                    assert np.mean(output == np.concatenate(own)) > 0.999
                else:
                    assert max(map(relative_l2, output, np.concatenate(own))) < 1e-5, (name, count)
    return graphs


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("dinov3", {"k": 4, "phase_chunk": 3, "outputs": ("dense", "labels", "variance")}),
        ("dinov2", {"scale": 1.3, "outputs": ("labels",)}),
        ("dinov2", {"k": 1, "refine": 0.5}),
        ("dinov3", {"k": 2, "refine": 1, "scale": 0.8}),
    ],
    ids=str,
)
def test_phases_and_refinement(kind, options, tiny_head):
    model = load_model(tiny.make_backbone(kind), tiny_head)
    assert_any_batch(model, variant_of(model, **options))


@pytest.mark.parametrize("name", KINDS)
def test_each_fusion(name, tiny_backbone, tiny_head, tmp_path):
    head = tiny_head
    if "segmentation" not in KINDS[name].tasks:
        weight = torch.randn(8, 2 * tiny.WIDTH, generator=torch.Generator().manual_seed(2)) / 8
        depth = DepthHead(weight, torch.zeros(8), None, Taps((1,)), (0.5, 10.0), class_token=True, upsample=4)
        (head := tmp_path / "head.safetensors").write_bytes(depth.to_bytes())
    fusion = disturbed(load_model(tiny_backbone, head), name, 2)
    assert_any_batch(fusion, variant_of(fusion))


def test_eomt():
    model = load_model(tiny.make_eomt("dinov3"))
    assert_any_batch(model, variant_of(model))


def test_a_module_around_a_backbone():
    canvas = Variant(phase_set(2, 14), SIZE, 14).canvas
    model = wrap_module(Decoded(tiny.make_backbone("dinov2"), 3), 14, [canvas], "segmentation", None, None)
    assert_any_batch(model, variant_of(model))


def test_the_cpu_graph_keeps_its_rewrites_and_tensors_are_counted_at_a_full_batch(tiny_backbone):
    model = load_model(tiny_backbone)
    variant = variant_of(model, size=(238, 238), stride=14)
    graphs = assert_any_batch(model, variant)
    operators = [node.op_type for node in graphs["ort"].graph]
    assert operators.count("MultiHeadAttention") == operators.count("BiasGelu") == 2 * variant.k
    assert all(node.inputs[1].is_initializer() for node in graphs["ort"].graph if node.op_type == "Reshape")
    views, heads, tokens = 8 * variant.k, 2, 1 + 18 * 18
    assert largest_tensor(graphs["portable"], 8) == views * heads * tokens**2


def test_precisions_that_are_traced_together_take_no_shape_from_each_other(any_batch_bundle):
    for path in any_batch_bundle.glob("graphs/*.onnx"):
        (image,) = ir.load(path).graph.inputs
        assert [node.op_type for node in image.consumers()] == ["Cast"]


def test_only_the_new_options_need_format_2(any_batch_bundle, planar_bundle, segmentation_bundle):
    versions = [
        Bundle(b).manifest.format_version for b in (any_batch_bundle, planar_bundle, segmentation_bundle)
    ]
    assert versions == [2, 2, 1]


class LoopsOverItsBatch(nn.Module):
    def forward(self, images):
        return torch.stack([image[:, ::14, ::14] for image in images])


def test_a_module_that_fixes_its_batch_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"fixes its batch.*--batch"):
        export(LoopsOverItsBatch(), patch_size=14, k=1, size="28x42", max_batch=4, out=tmp_path / "b")
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--max-batch 0", "from 1 to 64"),
        ("--max-batch 65", "from 1 to 64"),
        ("--max-batch 4 --batch 2", "not both"),
        ("--input nchw", "uint8-nhwc, float-nchw, rgb, bgr, rgba, bgra, grey, nv12 or yuyv"),
    ],
)
def test_wrong_options(cli, tiny_backbone, tmp_path, options, message):
    refused = cli("export", "--backbone", tiny_backbone, "--out", tmp_path / "b", *options.split())
    assert refused.status == 2 and message in refused.err
