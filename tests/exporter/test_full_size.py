"""Real DINOv2-S, and the DINOv3 ViT-S architecture from both libraries, from export to engine."""

import pytest
import torch
from PIL import Image, ImageFilter

from phasebake.exporter import export
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import model_of
from phasebake.runtime import Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import relative_l2
from phasebake.training import fit
from tests.support.models import tiny
from tests.support.models.decoder_heads import with_decoder

SIZE = (75, 118)
pytestmark = pytest.mark.slow


def backbone(kind, folder):
    return (
        kind if kind.startswith("dinov2") else tiny.save_backbone(tiny.full_size(kind), folder / "backbone")
    )


@pytest.mark.parametrize(("kind", "k"), [("dinov2", 16), ("dinov3", 8)])
def test_fp32_is_within_1e_4_of_the_reference_on_an_unseen_photo(kind, k, tmp_path):
    """timm's full size is held to the same gate by its export below."""
    options = {"size": SIZE, "precision": "fp32", "engines": False}
    bundle = Bundle(export(backbone(kind, tmp_path), k=k, out=tmp_path / "bundle", **options))
    model, photo = model_of(bundle), tiny.photo(SIZE)
    variant = Variant(phase_set(k, model.info.patch_size), SIZE, model.info.patch_size, 4)
    with torch.no_grad():
        expected = model.reference(torch.tensor(photo[None]), variant)["dense"][0].numpy()
    assert relative_l2(Predictor.load(bundle.root, backend="ort-cpu")(photo).dense, expected) < 1e-4


@pytest.mark.parametrize("kind", ["dinov2", "timm-dinov3"])
def test_the_fp16_graphs_are_within_their_gate_and_the_engine_fuses_every_attention(kind, tmp_path):
    exported = export(backbone(kind, tmp_path), size="112x168", out=tmp_path / "bundle", gpu="sm89")
    halves = [check for check in exported.report.checks if check.graph.precision == "fp16"]
    assert [(check.rounded, check.agreement.relative_l2 < 1e-2) for check in halves] == [(True, True)] * 2
    record = exported.engines[0].record
    assert record.fused_attention == record.attention_blocks == 12
    assert record.products["HALF"] >= 12 * 6


def test_a_decoder_is_within_the_usual_gates_and_its_engine_fuses_every_attention(tmp_path):
    """scripts/benchmark accuracy-segmentation does the same with real DINOv2-S and a fitted head."""
    model = with_decoder(tiny.full_size("dinov3"))
    exported = export(model, k=1, size=SIZE, out=tmp_path / "bundle", gpu="sm89")
    gates = {"fp32": 1e-4, "fp16": 1e-2}
    assert [c.agreement.relative_l2 < gates[c.graph.precision] for c in exported.report.checks] == [True] * 3
    record = exported.engines[0].record
    assert record.fused_attention == record.attention_blocks == 12


def fitted_head(source, folder):
    """For three bands of brightness. An untrained head doubts every place alike, so its gate is wider."""
    for part in ("images", "labels"):
        (folder / part).mkdir()
    for name in ("astronaut", "chelsea", "coffee", "rocket"):
        photo = Image.fromarray(tiny.photo((168, 224), name))
        photo.save(folder / "images" / f"{name}.png")
        brightness = photo.convert("L").filter(ImageFilter.GaussianBlur(4))
        brightness.point(lambda value: value // 86).save(folder / "labels" / f"{name}.png")
    head = folder / "head.safetensors"
    fit(
        source, "segmentation", folder / "images", folder / "labels", head, kind="linear", layers=1, steps=100
    )
    return head


def test_refinement_is_within_the_usual_gates_and_fuses_both_passes(tmp_path):
    options = {"head": fitted_head("dinov2", tmp_path), "refine": 0.5, "size": "168x224"}
    exported = export("dinov2", out=tmp_path / "bundle", gpu="sm89", **options)
    gates = {"fp32": 1e-4, "fp16": 1e-2}
    assert [c.agreement.relative_l2 < gates[c.graph.precision] for c in exported.report.checks] == [True] * 3
    record = exported.engines[0].record
    assert record.fused_attention == record.attention_blocks == 24


def test_refinement_with_rotary_encoding_fuses_both_passes(tmp_path):
    """Two blocks of the real width."""
    model = tiny.make_backbone("dinov3", hidden_size=384, num_attention_heads=6)
    source = tiny.save_backbone(model, tmp_path / "backbone")
    options = {"head": fitted_head(source, tmp_path), "refine": 0.5, "size": "168x224"}
    record = export(source, out=tmp_path / "bundle", gpu="sm89", **options).engines[0].record
    assert record.fused_attention == record.attention_blocks == 4
