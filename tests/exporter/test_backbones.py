import json
import shutil

import huggingface_hub
import pytest
import torch
from huggingface_hub import errors as hub_errors
from safetensors.torch import load_file, save_file

from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime import InputError, PhasebakeError
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from scripts.benchmarks.synthetic import tiny


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_fault_7_every_family_matches_its_own_library_at_any_shape(kind, tmp_path):
    model = load_model(tiny.save_backbone(tiny.make_backbone(kind), tmp_path))
    patch = model.info.patch_size
    for size, k in [((28, 42), 1), ((42, 28), 1), ((70, 70), 1), ((45, 101), 4)]:
        variant = Variant(phase_set(k, patch), size, patch)
        image = torch.tensor(tiny.photo(size)[None])
        (baked,) = model.bake(variant, Plan(FP32))(image)
        assert relative_l2(baked.numpy(), model.reference(image, variant)["dense"].numpy()) < 1e-5


@pytest.mark.parametrize(
    ("name", "repo"),
    [
        ("dinov3", "timm/vit_small_patch16_dinov3.lvd1689m"),
        ("dinov3-base", "timm/vit_base_patch16_dinov3.lvd1689m"),
        ("dinov3-large", "timm/vit_large_patch16_dinov3.lvd1689m"),
        ("dinov2-large", "facebook/dinov2-large"),
    ],
)
def test_a_short_name_reaches_the_hub_as_its_repository(name, repo, tmp_path, monkeypatch):
    kind = "timm-dinov3" if repo.startswith("timm") else "dinov2"
    snapshot = tiny.save_backbone(tiny.make_backbone(kind), tmp_path / "abc123")
    calls = []
    monkeypatch.setattr(
        huggingface_hub,
        "snapshot_download",
        lambda repo, revision, **_: calls.append((repo, revision)) or snapshot,
    )
    source = load_model(name).info.source
    assert calls == [(repo, None), (repo, "abc123")]
    assert (source.location, source.revision) == (repo, "abc123")
    assert ("DINOv3 License" in source.licence) == name.startswith("dinov3")


def test_the_first_command_exports_and_names_the_licence(cli, tmp_path, monkeypatch):
    snapshot = tiny.save_backbone(tiny.make_backbone("timm-dinov3"), tmp_path / "snapshot")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: snapshot)
    monkeypatch.chdir(tmp_path)
    finished = cli("export", "--k", "4", "--backbone", "dinov3")
    assert finished.status == 0, finished.err
    assert "DINOv3 License" in finished.out
    assert "phasebake build" in finished.out or "fused attention" in finished.out
    graphs = cli("inspect", "bundles/dinov3", "--json").json["graphs"]
    assert {(g["k"], g["size"], g["precision"], g["target"]) for g in graphs} == {
        (4, "512x512", "fp32", "ort"),
        (4, "512x512", "fp16", "ort"),
        (4, "512x512", "fp16", "portable"),
    }


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (hub_errors.GatedRepoError, "gated.*hf auth login.*--backbone dinov3"),
        (hub_errors.RepositoryNotFoundError, "Check the spelling"),
        (hub_errors.LocalEntryNotFoundError, "Check the network"),
        (ConnectionError, "Check the network"),
    ],
)
def test_a_hub_failure_says_what_to_do(error, advice, monkeypatch):
    def fail(*_, **__):
        raise error.__new__(error)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fail)
    with pytest.raises(PhasebakeError, match=advice):
        load_model("facebook/dinov3-vits16-pretrain-lvd1689m")


def test_a_missing_weight_is_never_left_random(tiny_backbone, tmp_path):
    folder = shutil.copytree(tiny_backbone, tmp_path / "partial")
    weights = load_file(folder / "model.safetensors")
    del weights["layernorm.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match="lacks 1 of its weights"):
        load_model(folder)


def test_unusable_folders_are_named(tiny_backbone, tmp_path):
    folder = shutil.copytree(tiny_backbone, tmp_path / "copy")
    (folder / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="Cannot load the weights"):
        load_model(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(InputError, match="is a bert model"):
        load_model(folder)
    with pytest.raises(InputError, match=r"config\.json"):
        load_model(tmp_path)
    with pytest.raises(InputError, match="one of: dinov2"):
        load_model("dinov4")


def test_preprocessing_travels_with_the_weights(tmp_path):
    model = tiny.make_backbone("timm-dinov3")
    model.pretrained_cfg = model.pretrained_cfg | {"mean": (0.43, 0.411, 0.296), "std": (0.213, 0.156, 0.143)}
    info = load_model(tiny.save_backbone(model, tmp_path)).info
    assert (info.mean, info.std) == ((0.43, 0.411, 0.296), (0.213, 0.156, 0.143))
