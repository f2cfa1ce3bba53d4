import json
import shutil

import numpy as np
import peft
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

from phasebake.exporter import export
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.grafted import GraftedModule
from phasebake.exporter.model.own_module import wrap_module
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP16, FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import planted, tiny

VARIANT = Variant(phase_set(4, 14), (42, 70), 14)
SOURCE = """
from pathlib import Path
from tests.support.models import decoded, tiny

def build(seed=0):
    Path(__file__).with_suffix(".ran").touch()
    return decoded.Decoded(tiny.make_backbone("dinov2"), classes=3, seed=seed)

def retrained():
    return build(1)

def broken():
    return 1 / 0

def weights():
    return build().state_dict()
"""


class Holder(nn.Module):
    """`tokens_of` takes the backbone and the views."""

    def __init__(self, backbone, tokens_of):
        super().__init__()
        self.backbone, self.tokens_of = backbone, tokens_of
        self.norm, self.mix = nn.GroupNorm(2, tiny.WIDTH), nn.Conv2d(tiny.WIDTH + 3, 4, 1)

    def forward(self, views):
        grid = views.shape[2] // 14, views.shape[3] // 14
        maps = self.tokens_of(self.backbone, views)[:, -grid[0] * grid[1] :].mT.unflatten(2, grid)
        return self.mix(torch.cat([self.norm(maps), F.avg_pool2d(views, 14)], dim=1))


def last(backbone, views):
    return backbone(views).last_hidden_state


def hooked(layer_of):
    def tokens_of(backbone, views):
        kept = []
        with layer_of(backbone).register_forward_hook(lambda _, __, output: kept.append(output)):
            backbone.forward_features(views)
        return kept[0]

    return tokens_of


def timm_dinov2():
    return tiny.make_backbone("timm-dinov2", dynamic_img_size=True)


def with_lora():
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(tiny.make_backbone("dinov2"), config)


def with_a_prompt():
    backbone = timm_dinov2()
    backbone.blocks[1].register_forward_pre_hook(lambda _, given: given[0] + torch.arange(tiny.WIDTH) % 2)
    return backbone


def with_a_patched_block():
    backbone = timm_dinov2()
    backbone.blocks[1].forward = lambda tokens: tokens.flip(1)
    return backbone


def features_only():
    return timm.models._features.FeatureGetterNet(timm_dinov2(), out_indices=[0])


TAKEN_OVER = {
    "last": (lambda: tiny.make_backbone("dinov2"), last),
    "hidden states": (
        lambda: tiny.make_backbone("dinov2-registers"),
        lambda backbone, views: sum(backbone(views, output_hidden_states=True).hidden_states),
    ),
    "resized": (
        lambda: tiny.make_backbone("dinov3"),
        lambda backbone, views: last(backbone, F.interpolate(views, scale_factor=16 / 14, mode="bilinear")),
    ),
    "lora": (with_lora, last),
    "features only": (features_only, lambda backbone, views: backbone(views)[0].flatten(2).mT),
    "hook on a block": (timm_dinov2, hooked(lambda backbone: backbone.blocks[0])),
}
TRACED_WHOLE = {
    "once each": (timm_dinov2, lambda b, views: b.forward_features(views) + b.forward_features(-views)),
    "what they take": (with_a_prompt, lambda backbone, views: backbone.forward_features(views)),
    "or do": (with_a_patched_block, lambda backbone, views: backbone.forward_features(views)),
    "from inside": (timm_dinov2, hooked(lambda backbone: backbone.blocks[0].mlp)),
    "its activation": (lambda: tiny.make_backbone("dinov2", hidden_act="mish"), last),
}


@torch.no_grad()
def wrapped_and_checked(make, tokens_of):
    module = Holder(make(), tokens_of).eval()
    model = wrap_module(module, 14, [VARIANT.canvas], None, None, None)
    views = torch.randn(2, 3, *VARIANT.canvas)
    for precision, gate in ((FP32, 1e-5), (FP16, 1e-2)):
        baked = model.bake_map(VARIANT.canvas, Plan(precision))(views)
        assert str(baked.dtype) == f"torch.{precision.dtype}"
        assert relative_l2(baked.float().numpy(), module(views).numpy()) < gate
    assert torch.equal(model(views), module(views))
    return model


@pytest.mark.parametrize("use", TAKEN_OVER)
def test_a_backbone_inside_becomes_our_vit(use, caplog):
    assert isinstance(wrapped_and_checked(*TAKEN_OVER[use]), GraftedModule)
    assert "traced whole" not in caplog.text


@pytest.mark.parametrize("cause", TRACED_WHOLE)
def test_one_that_is_used_otherwise_is_traced_whole_and_the_cause_told(cause, caplog):
    assert not isinstance(wrapped_and_checked(*TRACED_WHOLE[cause]), GraftedModule)
    assert "traced whole" in caplog.text and cause in caplog.text


@pytest.mark.parametrize("plant", [planted.key_bias, planted.query_key_weights])
def test_huge_logits_are_not_taken_for_a_changed_block(plant):
    module = Holder(plant(tiny.make_backbone("dinov2")), last)
    assert isinstance(wrap_module(module, 14, [VARIANT.canvas, (126, 168)], None, None, None), GraftedModule)


@pytest.mark.slow
def test_a_module_of_one_size_with_attention_of_its_own_gets_a_plan(tmp_path):
    class Attending(Holder):
        def forward(self, views):
            maps = super().forward(views)
            tokens = maps.flatten(2).mT[:, None]
            mixed = F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)
            return F.linear(mixed, torch.eye(4), bias=torch.ones(4)).mT.reshape(maps.shape)

    module = Attending(tiny.make_backbone("timm-dinov2"), lambda b, views: b.forward_features(views))
    manifest = Bundle(export(module, k=2, size=(63, 63), engines=False, out=tmp_path / "bundle")).manifest
    assert {graph.attention_blocks for graph in manifest.graphs} == {2}


@pytest.fixture
def source(tmp_path):
    (tmp_path / "model.py").write_text(SOURCE)
    return tmp_path / "model.py"


@pytest.mark.slow
def test_a_function_in_a_file_is_a_whole_bundle_when_given_again(cli, source, tmp_path):
    out, photos, labels, names = (tmp_path / name for name in ("bundle", "photos", "labels", "classes.txt"))
    names.write_text("sky\nroad\ncar\n")
    for folder, pixels in ((photos, tiny.photo((42, 70))), (labels, np.eye(42, 70, dtype=np.uint8))):
        folder.mkdir()
        Image.fromarray(pixels).save(folder / "a.png")
    given = ("--backbone", f"{source}:build")
    quick = ("--k", 2, "--size", "42x70", "--precision", "fp32", "--no-engines")
    exported = cli("export", *given, "--classes", names, *quick, "--out", out)
    assert exported.status == 0, exported.err
    manifest = Bundle(out).manifest
    assert (manifest.model.class_names, manifest.model.source.licence) == (
        ("sky", "road", "car"),
        "Apache-2.0",
    )
    assert {graph.attention_blocks for graph in manifest.graphs} == {2}

    source.with_suffix(".ran").unlink()
    commands = [
        ("validate", out, "--images", photos),
        ("diagnose", out, photos / "a.png", "--out", tmp_path / "a.png"),
    ]
    for command in commands:
        alone = cli(*command)
        assert alone.status == 2 and "--backbone FILE.py:FUNCTION" in alone.err
    assert not source.with_suffix(".ran").exists()
    for command in commands:
        assert cli(*command, *given).status == 0
    scored = cli("eval", out, "--images", photos, "--labels", labels, "--json", *given)
    assert scored.status == 0 and "nn.Module" not in scored.out
    timed = cli("bench", out, "--rows", "eager-loop,eager-batched", "--rounds", 1, "--no-baseline", *given)
    assert timed.status == 0 and "skipped" not in timed.out, timed.out
    other = cli(*commands[0], "--backbone", f"{source}:retrained")
    assert other.status == 2 and "are not those" in other.err


@pytest.mark.usefixtures("no_known_checkpoints")
def test_a_bundle_that_names_code_does_not_run_it(cli, own_bundle, source, tmp_path):
    path = own_bundle / "manifest.json"
    fields = json.loads(path.read_text())
    Image.fromarray(tiny.photo((42, 70))).save(tmp_path / "a.png")
    for origin in ("folder", "hub"):
        fields["model"]["source"] |= {"origin": origin, "location": f"{source}:build"}
        path.write_text(json.dumps(fields))
        assert cli("validate", own_bundle, "--images", tmp_path / "a.png").status == 2
    assert not source.with_suffix(".ran").exists()


def test_a_checkpoint_that_has_moved_can_be_named(cli, segmentation_bundle, tiny_backbone, tmp_path):
    moved = shutil.copytree(tiny_backbone, tmp_path / "moved")
    Image.fromarray(tiny.photo((42, 70))).save(tmp_path / "a.png")
    assert (
        cli("validate", segmentation_bundle, "--images", tmp_path / "a.png", "--backbone", moved).status == 0
    )


@pytest.mark.parametrize(
    ("function", "flags", "message"),
    [
        ("", [], "Name the function"),
        (":absent", [], "has no function absent"),
        (":broken", [], "at line 13: ZeroDivisionError"),
        (":weights", [], "must return an nn.Module"),
        (":build", ["--classes", "names.txt"], "2 classes are named, and the module has 3"),
        (":build", ["--mean", "1,2"], "one number or three"),
    ],
)
def test_a_slip_on_the_command_line_is_named(function, flags, message, cli, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.txt").write_text("sky\nroad\n")
    finished = cli("export", "--backbone", f"{source}{function}", "--size", "42x70", *flags)
    assert finished.status == 2 and message in finished.err
    assert not (tmp_path / "bundles").exists()
