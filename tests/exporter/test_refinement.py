"""Refinement: the reference against the method written out, and the graph against the reference."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from phasebake.exporter import export
from phasebake.exporter.families.first_pass import FirstPass
from phasebake.exporter.method import baked_refinement
from phasebake.exporter.method.refinement import Refinement
from phasebake.exporter.method.variant import UNSHIFTED, Variant, phase_set
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.segmentation import SegmentationHead
from phasebake.exporter.model.sources import load_model, model_of
from phasebake.exporter.precision.ranges import Ranges
from phasebake.exporter.vit.layers import Taps
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime import Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny
from tests.support.tensorrt_rules import assert_keeps_the_rules

SIZE = (60, 90)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def segmenter(kind, tmp_path, layers=(1,)):
    backbone = load_model(tiny.save_backbone(tiny.make_backbone(kind), tmp_path / kind)).backbone
    weight = torch.randn(5, tiny.WIDTH * len(layers), generator=torch.Generator().manual_seed(0)) / 4
    return HeadedBackbone(backbone, SegmentationHead(weight, torch.zeros(5), None, Taps(layers)))


def photos(*names):
    return torch.tensor(np.stack([tiny.photo(SIZE, name) for name in names]))


def test_the_reference_is_one_run_of_the_librarys_model_under_a_mask(tmp_path):
    """With no code of phasebake's: the first pass's tokens see each other, and the chosen ones see all."""
    model, image = segmenter("dinov2", tmp_path), photos("chelsea")
    vit = model.backbone.model

    def double(maps):
        return F.interpolate(maps, scale_factor=2, mode="bilinear")

    pixels = (image.permute(0, 3, 1, 2) / 255 - model.pixel_mean) / model.pixel_std
    canvas = F.pad(pixels, (0, 8, 0, 10), mode="reflect")
    logits = (vit(canvas).last_hidden_state[0, 1:] @ model.head.weight.T).T.reshape(1, 5, 5, 7)
    likely = double(logits.softmax(dim=1))[0].flatten(1)
    doubts, chosen = ((likely.mean(dim=1) + 0.001) ** -0.5 @ (likely - likely**2)).topk(35)
    tokens = torch.cat([vit.embeddings(canvas), vit.embeddings(double(canvas))[:, 1 + chosen]], dim=1)
    mask = torch.zeros(1, 1, 71, 71)
    mask[..., :36, 36:] = -math.inf

    class Masked(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is F.scaled_dot_product_attention:
                return func(*args[:3], attn_mask=mask)
            return func(*args, **kwargs or {})

    with Masked():
        looked = vit.layernorm(vit.encoder(tokens).last_hidden_state)[0, 36:] @ model.head.weight.T
    weights = (20 * (1 - doubts[-1] / doubts)).clamp(0, 1)
    correction = torch.zeros(5, 140)
    correction[:, chosen] = weights * (looked.T - double(logits)[0].flatten(1)[:, chosen])
    both = (logits, correction.reshape(1, 5, 10, 14))
    plain, added = (F.interpolate(one, (70, 98), mode="bilinear")[..., :60, :90] for one in both)

    dense = model.reference(image, Variant(UNSHIFTED, SIZE, 14, refine=1))["dense"]
    assert relative_l2(dense.numpy(), (plain + added).numpy()) < 1e-5
    assert relative_l2(dense.numpy(), plain.numpy()) > 0.1


@pytest.mark.parametrize("kind", ["dinov3", "timm-dinov3"])
def test_a_zoomed_token_is_turned_by_the_angle_of_its_own_place(kind, tmp_path):
    """Every candidate, in any order, gives each the same features."""
    model, random = segmenter(kind, tmp_path), torch.Generator().manual_seed(0)
    view, zoomed = torch.randn(1, 3, 32, 48, generator=random), torch.randn(1, 3, 64, 96, generator=random)
    first, order = FirstPass(model.backbone, view, model.head.taps), torch.randperm(24, generator=random)
    (shuffled,), (straight,) = first.second_pass(zoomed, order), first.second_pass(zoomed, torch.arange(24))
    torch.testing.assert_close(shuffled.patches, straight.patches[:, :, order], atol=1e-4, rtol=0)


def assert_bakes(model, images, k=1, **settings):
    variant = Variant(phase_set(k, model.info.patch_size), SIZE, model.info.patch_size, **settings)
    (dense,) = model.bake(variant, Plan(FP32))(images)
    assert relative_l2(dense.numpy(), model.reference(images, variant)["dense"].numpy()) < 1e-5


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_every_family_bakes_as_its_library_refines(kind, tmp_path):
    assert_bakes(segmenter(kind, tmp_path), photos("chelsea", "coffee"), refine=0.5, batch=2)


@pytest.mark.parametrize(
    "settings",
    [
        {"refine": 4},
        {"refine": 0.01},
        {"refine": 1, "scale": 0.75},
        {"refine": 1, "scale": 1.3, "stride": 4},
        {"refine": 1, "k": 2},
        {"refine": 1, "k": 4, "phase_chunk": 3, "scale": 0.8},
        {"scale": 0.6, "k": 4},
        {"scale": 1.7, "k": 2, "stride": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["dinov2-registers", "dinov3"])
def test_each_setting_bakes_as_the_reference(kind, settings, tmp_path):
    assert_bakes(segmenter(kind, tmp_path, (0, 1)), photos("chelsea", "rocket"), batch=2, **settings)


def test_at_half_scale_the_zoomed_tokens_see_the_true_pixels(tmp_path):
    model, image = segmenter("dinov2", tmp_path), photos("chelsea")
    zoomed = Refinement(model, image, Variant(UNSHIFTED, SIZE, 14, scale=0.5, refine=1)).zoomed
    restored = (zoomed[0, :, :60, :90] * model.pixel_std + model.pixel_mean) * 255
    torch.testing.assert_close(restored.permute(1, 2, 0), image[0].float(), atol=1e-3, rtol=0)


def test_the_plan_measures_the_second_pass_too(tmp_path):
    model, ranges = segmenter("dinov2", tmp_path), Ranges()
    trial = model.trial(Variant(UNSHIFTED, SIZE, 14, refine=1), Plan(FP32))
    # The first pass has 36 tokens.
    trial.vit.blocks[1].mlp.norm.register_forward_hook(lambda _, __, x: x * (1e5 if len(x) == 35 else 1))
    ranges.measure(trial, photos("chelsea"))
    assert [key for key, seen in ranges.blocks.items() if seen.inner > 1e4] == [(1, "mlp")]


@pytest.mark.slow
def test_a_rotary_batch_in_int8_runs_and_builds(tmp_path):
    model = segmenter("dinov3", tmp_path)
    options = {"size": SIZE, "k": 2, "batch": 2, "refine": 1, "scale": 0.9, "outputs": "labels"}
    exported = export(model, out=tmp_path / "bundle", gpu="sm89", precision="int8", **options)
    assert [c.agreement.passed for c in exported.report.checks if c.graph.precision == "int8"] == [True] * 2
    assert exported.engines[0].record.attention_blocks == 4
    images, variant = photos("chelsea", "rocket"), Variant(phase_set(2, 16), SIZE, 16, scale=0.9, refine=1)
    expected = model.reference(images, variant)["dense"].argmax(dim=1).numpy()
    for backend in ("ort-cpu", "openvino"):
        results = Predictor.load(exported.path, backend=backend, precision="fp32").batch(list(images.numpy()))
        assert np.mean([result.labels for result in results] == expected) > 0.999


@pytest.mark.slow
def test_more_tokens_than_one_topk_takes_are_chosen_in_rounds(tiny_head, tmp_path):
    backbone, size = tiny.make_backbone("dinov2", num_hidden_layers=1, num_attention_heads=1), (434, 434)
    assert Variant(UNSHIFTED, size, 14, refine=4).zoomed_tokens > baked_refinement.MOST_IN_ONE_TOPK
    options = {"size": size, "refine": 4, "precision": "fp32", "output_stride": 4, "gpu": "sm89"}
    exported = export(backbone, head=tiny_head, out=tmp_path / "bundle", **options)
    assert exported.report.passed and len(exported.engines) == 1
    assert_keeps_the_rules(exported)


@pytest.mark.slow
def test_a_refined_bundle_is_format_2_and_runs_and_replays(cli, refined_bundle):
    bundle, image = Bundle(refined_bundle), photos("chelsea")
    graph = bundle.manifest.graphs[0]
    assert (bundle.manifest.format_version, bundle.ks, graph.refine) == (2, [1], 1)
    assert "K=1 refine 1 60x90 fp16 portable" in cli("inspect", refined_bundle).out
    expected = model_of(bundle).reference(image, Variant.of_graph(bundle, graph))["dense"][0].numpy()
    for backend in ("ort-cpu", "openvino"):
        assert relative_l2(Predictor.load(bundle, backend=backend)(image[0].numpy()).dense, expected) < 1e-4
    tiled = Predictor.load(bundle, backend="ort-cpu", sizing="tile")(tiny.photo((100, 170)))
    assert tiled.labels.shape == (100, 170)
    assert cli("bench", refined_bundle, "--rounds", 1).status == 0


@pytest.mark.parametrize("gain", [0, 1, 1e3], ids=["all in doubt", "flat", "none in doubt"])
def test_flat_images_and_ties_stay_finite_and_repeatable(gain, tmp_path):
    model = segmenter("dinov3", tmp_path)
    model.head.weight *= gain
    variant = Variant(UNSHIFTED, SIZE, 16, refine=1)
    baked, flat = model.bake(variant, Plan(FP32)), torch.full((1, *SIZE, 3), 255, dtype=torch.uint8)
    (dense,), expected = baked(flat), model.reference(flat, variant)["dense"]
    assert dense.isfinite().all() and torch.equal(dense, baked(flat)[0])
    torch.testing.assert_close(dense, expected, atol=1e-2 * gain, rtol=0)
