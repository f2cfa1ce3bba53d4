import shutil

import pytest
import torch
import transformers

from phasebake.exporter import export
from phasebake.exporter.checkpoints.unused import check_no_head_dropped
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.base.extras import is_installed
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import decoded, planted, tiny

# Heads as wide as the real ones, which TensorRT has fused kernels for.
WIDE = {"hidden_size": 128}


# Each has layers that DINO's lack. `scripts/benchmark families` builds every kind.
BUILT = {
    "clip": lambda: tiny.make_backbone("clip", **WIDE),
    "eva02": lambda: tiny.make_backbone("timm-eva02-base", embed_dim=128),
    "eomt": lambda: tiny.make_eomt("dinov3", **WIDE),
}


@pytest.mark.skipif(not is_installed("tensorrt_rtx"), reason="needs tensorrt-rtx")
@pytest.mark.parametrize("kind", BUILT)
@pytest.mark.slow
def test_it_exports_in_fp16_and_its_engine_fuses_every_attention(kind, tmp_path):
    (engine,) = export(BUILT[kind](), size=(64, 96), gpu="sm89", out=tmp_path / "bundle").engines
    assert engine.record.precision == "fp16"
    assert engine.record.fused_attention == engine.record.attention_blocks >= 2


@pytest.mark.slow
@pytest.mark.skipif(not is_installed("tensorrt_rtx"), reason="needs tensorrt-rtx")
def test_so_does_a_module_of_the_users_own_whose_logits_need_a_plan(tmp_path):
    module = decoded.Decoded(planted.key_bias(tiny.make_backbone("dinov2", **WIDE)), classes=3)
    exported = export(module, k=1, size=(64, 96), gpu="sm89", out=tmp_path / "bundle")
    assert any("logits reach" in change.reason for change in Bundle(exported).manifest.precision_plan)
    assert [(e.record.precision, e.record.fused_attention) for e in exported.engines] == [("fp16", 2)]


@torch.no_grad()
def assert_gives(model, tokens, views, gate=1e-5):
    baked = model.bake_map(tuple(views.shape[2:]), Plan(FP32))(views).flatten(2).mT
    assert relative_l2(baked.numpy(), tokens[:, -baked.shape[1] :].detach().numpy()) < gate


@pytest.mark.slow
def test_the_real_vit_matches_transformers_at_another_shape():
    name, views = "google/vit-base-patch16-224", torch.tensor(tiny.photo((80, 144))[None] / 127.5 - 1)
    views, model = views.float().permute(0, 3, 1, 2), load_model(name)
    check_no_head_dropped(model)
    library = transformers.ViTModel.from_pretrained(name, add_pooling_layer=False)
    assert_gives(model, library(views, interpolate_pos_encoding=True).last_hidden_state, views, 1e-4)
    assert (model.info.mean, model.info.source.licence) == ((0.5, 0.5, 0.5), "apache-2.0")


@pytest.mark.parametrize("name", ["CLIP", "Siglip"])
def test_the_vision_tower_is_taken_from_a_whole_checkpoint(name, tmp_path, caplog):
    tower = tiny.make_backbone(name.lower()).config.to_dict()
    text = {
        "hidden_size": tiny.WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    config = getattr(transformers, f"{name}Config")(vision_config=tower, text_config=text)
    whole, views = tiny.randomise(transformers.AutoModel.from_config(config)), torch.randn(1, 3, 32, 48)
    tokens = whole.vision_model(views, interpolate_pos_encoding=True).last_hidden_state
    tokens = whole.vision_model.post_layernorm(tokens) if name == "CLIP" else tokens
    saved = load_model(tiny.save_backbone(whole, tmp_path))
    assert "NOT used" not in caplog.text
    for model in (saved, load_model(whole)):
        assert_gives(model, tokens, views)
        check_no_head_dropped(model)


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        (None, "unknown"),
        ("No fields.", "unknown"),
        ("---\nlicense: [unclosed\n---\n", "unknown"),
        ("---\r\nlicense: cc-by-nc-4.0\r\n---\r\n", "cc-by-nc-4.0"),
        ("---\nlicense: other\nlicense_name: lab\nlicense_link: LICENSE.md\n---\n", "lab, LICENSE.md"),
    ],
)
def test_the_licence_is_the_cards(card, licence, tmp_path):
    tiny.save_backbone(tiny.make_backbone("vit"), tmp_path)
    if card:
        (tmp_path / "README.md").write_bytes(card.encode())
    assert load_model(tmp_path).info.source.licence == licence


def test_a_card_does_not_lift_the_licence_of_the_original_weights(tiny_backbone, tmp_path):
    folder = shutil.copytree(tiny_backbone, tmp_path / "tuned")
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    assert load_model(folder).info.source.licence == "mit; for the weights that it descends from, Apache-2.0"
