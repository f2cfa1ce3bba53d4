import json

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from phasebake.exporter import export
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.fusions.catalogue import apply_fusion
from phasebake.exporter.model.heads.decoder import decode
from phasebake.exporter.model.heads.decoder_layers import DecoderLayers
from phasebake.exporter.model.heads.head_file import METADATA_KEY, read_safetensors
from phasebake.exporter.model.sources import load_model, model_of
from phasebake.exporter.precision.planner import plan_from_ranges
from phasebake.exporter.precision.ranges import Ranges
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP16, FP32
from phasebake.runtime.errors import InputError
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny
from tests.support.models.decoder_heads import with_decoder
from tests.support.tensorrt_rules import assert_keeps_the_rules

SIZE = (45, 70)


@pytest.fixture
def model(tiny_backbone):
    return with_decoder(tiny_backbone)


@pytest.fixture
def head(model, tmp_path):
    (path := tmp_path / "head.safetensors").write_bytes(model.head.to_bytes())
    return path


@torch.no_grad()
def test_it_starts_as_a_bilinear_upsampling_and_a_score_picks_its_own_neighbour():
    layers, logits = DecoderLayers(6, 2), torch.rand(1, 2, 3, 5, generator=torch.Generator().manual_seed(0))
    inputs = torch.ones(1, 6, 3, 5), logits, torch.ones(1, 3, 42, 70)
    assert (
        decode(layers, *inputs) - F.interpolate(logits, scale_factor=4, mode="bilinear")
    ).abs().max() < 0.06
    layers.out.bias[2], layers.out.bias[10] = 100, 7  # the patch above and to the right; class 1's residual
    expected = logits[..., [0, 0, 1], :][..., [1, 2, 3, 4, 4]] + torch.tensor([0, 7])[:, None, None]
    torch.testing.assert_close(decode(layers, *inputs), F.interpolate(expected, scale_factor=4))


@pytest.mark.parametrize(
    ("kind", "sizes", "classes", "k", "settings"),
    [
        ("dinov2", {}, 5, 4, {"phase_chunk": 2, "stride": 2}),
        ("dinov2-registers", {}, 300, 2, {"rolling_phase": 1}),
        ("timm-dinov3", {}, 2, 1, {"scale": 0.4}),
        ("siglip", {"patch_size": 4}, 3, 2, {}),
        ("clip", {"patch_size": 32}, 3, 1, {}),
        ("dinov2", {}, 5, 1, {"refine": 1}),
        ("dinov3", {}, 5, 2, {"refine": 0.5, "scale": 1.3}),
    ],
)
@torch.no_grad()
def test_the_baked_form_is_the_reference(kind, sizes, classes, k, settings):
    model, images = (
        with_decoder(tiny.make_backbone(kind, **sizes), classes),
        torch.tensor(tiny.photos(SIZE, 2)),
    )
    variant = Variant(phase_set(k, model.info.patch_size), SIZE, model.info.patch_size, batch=2, **settings)
    (baked,), expected = model.bake(variant, Plan(FP32))(images), model.reference(images, variant)["dense"]
    assert relative_l2(baked.numpy(), expected.numpy()) < 1e-5


@torch.no_grad()
def test_the_plan_sees_a_value_that_is_large_only_inside_the_decoder(model):
    def is_wide():
        ranges, variant = Ranges(), Variant(phase_set(1, 14), SIZE, 14)
        ranges.measure(model.trial(variant, Plan(FP32)), torch.tensor(tiny.photos(SIZE, 1)))
        return plan_from_ranges(FP16, ranges).head.wide

    assert not is_wide()
    model.head.layers.spread.weight *= 1e5
    model.head.layers.near.weight /= 1e5
    assert is_wide()


def test_its_file_is_format_3_and_holds_it_whole(model, head, tiny_backbone):
    views, opened = torch.rand(1, 3, 42, 70), load_model(tiny_backbone, head)
    assert torch.equal(opened(views), model(views)) and opened.head.to_bytes() == head.read_bytes()
    assert read_safetensors(head)[0].format_version == 3


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("decoder.near.bias", None, "near.bias is missing"),
        ("decoder.near.bias", torch.zeros(3), "wrong shape"),
        ("decoder.near.bias", torch.full((32,), torch.nan), "near.bias holds NaN"),
        ("decoder.other", torch.zeros(3), "other is missing, unknown"),
    ],
)
def test_a_damaged_decoder_is_refused(name, value, message, head, tiny_backbone, tmp_path):
    record, tensors = read_safetensors(head)
    changed = {key: tensor for key, tensor in (tensors | {name: value}).items() if tensor is not None}
    save_file(changed, tmp_path / "damaged", {METADATA_KEY: json.dumps(record.model_dump(mode="json"))})
    with pytest.raises(InputError, match=message):
        load_model(tiny_backbone, tmp_path / "damaged")


def test_too_many_logits_are_refused_even_for_labels_alone(tiny_backbone, tmp_path):
    with pytest.raises(InputError, match=r"decoder's logits .* 2\.8 GiB"):
        export(
            with_decoder(tiny_backbone, 1000), size="518x518", k=4, batch=8, outputs="labels", out=tmp_path
        )


def test_a_fusion_takes_the_linear_stage_and_says_so(model, caplog):
    assert apply_fusion(model, "uniform", []) is model and not caplog.text
    assert apply_fusion(model, "local-variance", []).head is model.head.linear
    assert "uses the head's linear stage" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"k": 2, "max_batch": 2, "frame": "90x140", "input": "bgr", "gpu": "sm89"},
        {"k": 1, "precision": "int8", "engines": False},
    ],
    ids=["batches of frames", "int8"],
)
def test_it_exports_like_any_head(options, head, tiny_backbone, tmp_path):
    exported = export(tiny_backbone, head=head, size=SIZE, out=tmp_path / "bundle", **options)
    assert exported.report.passed and model_of(Bundle(exported)).head.decodes
    assert_keeps_the_rules(exported)
    assert [engine.record.fused_attention for engine in exported.engines] == [2] * ("gpu" in options)
