"""Each pass by itself: it makes its change to a traced ViT, and the outputs stay."""

import copy
from collections import Counter

import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch

from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.passes import view_by_view
from phasebake.exporter.passes.attention import count_attention, lower_attention
from phasebake.exporter.passes.drop_unused import drop_unused
from phasebake.exporter.passes.fuse_gelu import ORT_DOMAIN, fuse_gelu
from phasebake.exporter.passes.unpack_qkv import unpack_qkv
from phasebake.exporter.tracing.trace import trace
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny

VARIANT = Variant(phase_set(2, 14), (42, 56), 14)


@pytest.fixture(scope="module")
def after(tiny_backbone):
    """The graph after these passes, once it has given the reference's output."""
    model, image = load_model(tiny_backbone), tiny.photo(VARIANT.size)[None]
    expected = model.reference(torch.tensor(image), VARIANT)["dense"].numpy()
    traced = ir.to_proto(trace(model.bake(VARIANT, Plan(FP32)), VARIANT))
    traced.opset_import.append(onnx.helper.make_opsetid(ORT_DOMAIN, 1))
    assert count_attention(traced) == 2

    def apply(*passes, target="ort"):
        changed = copy.deepcopy(traced)
        lower_attention(changed.graph, target)
        for rewrite in passes:
            rewrite(changed.graph)
        (dense,) = onnxruntime.InferenceSession(changed.SerializeToString()).run(None, {"image": image})
        assert relative_l2(dense, expected) < 1e-5
        return changed.graph

    return apply


def count(graph, *operators):
    counts = Counter(node.op_type for node in graph.node)
    return [counts[name] for name in operators]


def test_attention_takes_each_targets_form(after):
    assert count(after(target="ort"), "MultiHeadAttention", "Softmax") == [2, 0]
    assert count(after(target="portable"), "MultiHeadAttention", "Softmax") == [0, 2]


def test_gelu_becomes_one_operator(after):
    assert count(after(), "Erf", "BiasGelu") == [2, 0]
    assert count(after(fuse_gelu), "Erf", "BiasGelu") == [0, 2]


def test_qkv_becomes_three_products_and_only_weights_are_split(after):
    packed, unpacked = after(), after(unpack_qkv)
    assert count(unpacked, "Gemm")[0] == count(packed, "Gemm")[0] + 4
    weights = {tensor.name for tensor in unpacked.initializer}
    assert {node.input[0] for node in unpacked.node if node.op_type == "Split"} <= weights


@pytest.mark.parametrize(("fewest_tokens", "attentions"), [(1, 4), (1000, 2)])
def test_views_run_one_by_one_only_when_they_are_large(after, monkeypatch, fewest_tokens, attentions):
    monkeypatch.setattr(view_by_view, "FEWEST_TOKENS", fewest_tokens)
    assert count(after(view_by_view.run_view_by_view), "MultiHeadAttention") == [attentions]


def test_constants_that_a_pass_orphans_are_dropped(after):
    def unread(graph):
        return {tensor.name for tensor in graph.initializer} - {n for node in graph.node for n in node.input}

    assert unread(after(fuse_gelu)) and not unread(after(fuse_gelu, drop_unused))
