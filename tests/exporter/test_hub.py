"""Models by hub id, from a hub that serves files and nothing else."""

import json
import shutil

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub import constants as hub_constants
from safetensors.torch import load_file, save_file

from phasebake.exporter.families.registry import find_checkpoint
from phasebake.exporter.model.sources import load_model, model_of
from phasebake.runtime import InputError, PhasebakeError
from tests.support.hub import COMMIT
from tests.support.models import tiny

REPO, LATER = "someone/model", "2" * 40
PROCESSOR = "preprocessor_config.json"


@pytest.fixture
def folder(tiny_backbone, tmp_path):
    copy = shutil.copytree(tiny_backbone, tmp_path / "model")
    (copy / PROCESSOR).write_text(json.dumps({"image_mean": [0.1, 0.2, 0.3]}))
    return copy


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", True)


def store_as(folder, name):
    """Replace the folder's weights by this file, or by this index and two shards. Returns their names."""
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    whole = name.removesuffix(".index.json")
    files = {key: name if name == whole else f"part{i % 2}-{whole}" for i, key in enumerate(tensors)}
    for file in set(files.values()):
        part = {key: tensors[key].clone() for key in tensors if files[key] == file}
        if file.endswith(".bin"):
            torch.save(part, folder / file)
        else:
            save_file(part, folder / file, {"format": "pt"})
    if name != whole:
        (folder / name).write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return {name, *files.values()}


def identity(model):
    return model.info.source.weights_sha256, model.info.mean, model.info.std


@pytest.mark.parametrize("as_the_real_hub", [False, True])
@pytest.mark.parametrize(
    ("kind", "weights"),
    [
        ("dinov2", "model.safetensors"),
        ("dinov2", "model.safetensors.index.json"),
        ("dinov2", "pytorch_model.bin"),
        ("dinov2", "pytorch_model.bin.index.json"),
        ("timm-dinov3", "model.safetensors"),
        ("timm-dinov3", "pytorch_model.bin"),
    ],
)
def test_a_repository_loads_as_its_folder_does_and_then_offline(
    kind, weights, as_the_real_hub, hub, tmp_path, go_offline
):
    folder = tiny.save_backbone(tiny.make_backbone(kind), tmp_path)
    expected, files = identity(load_model(folder)), store_as(folder, weights)
    hub.names_missing_files, hub.only_branches = as_the_real_hub, not as_the_real_hub
    model = load_model(hub.add(REPO, folder))
    assert identity(model) == identity(load_model(folder)) == expected
    assert (model.info.source.location, model.info.source.revision) == (REPO, COMMIT)
    assert sorted(hub.downloads) == sorted({"config.json", *files})
    go_offline()
    assert identity(load_model(REPO)) == expected


def test_only_one_copy_of_the_weights_is_fetched_and_only_once(hub, folder):
    (folder / "pytorch_model.bin").write_bytes(b"never read")
    hub.add(REPO, folder)
    assert load_model(REPO).info.mean == load_model(REPO).info.mean == (0.1, 0.2, 0.3)
    assert sorted(hub.downloads) == ["config.json", "model.safetensors", PROCESSOR]


def test_a_model_of_another_kind_is_refused_before_its_weights_are_fetched(hub, folder):
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(InputError, match="is a bert model"):
        load_model(hub.add(REPO, folder))
    assert hub.downloads == ["config.json"]


@pytest.mark.parametrize(
    "missing", ["config.json", "model.safetensors.index.json", "part1-model.safetensors", PROCESSOR]
)
def test_offline_a_half_filled_cache_says_that_a_download_is_needed(missing, hub, folder, go_offline, cli):
    store_as(folder, "model.safetensors.index.json")
    hub.add(REPO, folder)
    for file in folder.iterdir():
        if file.name != missing:
            huggingface_hub.hf_hub_download(REPO, file.name)
    go_offline()
    finished = cli("export", "--backbone", REPO, "--out", folder.parent / "bundle")
    assert finished.status == 1
    assert "A download is needed" in finished.err and "HF_HUB_OFFLINE" in finished.err


def test_files_come_from_one_commit_while_the_branch_moves(hub, folder, tmp_path):
    later = tiny.save_backbone(tiny.randomise(tiny.make_backbone("dinov2"), seed=1), tmp_path / "later")
    shutil.copy(folder / PROCESSOR, later)
    repository = find_checkpoint(hub.add(REPO, folder))
    hub.add(REPO, later, LATER)
    assert identity(load_model(repository)) == identity(load_model(folder)) != identity(load_model(REPO))


def test_a_bundle_loads_its_own_revision_again_on_another_machine(
    recorded, hub, folder, empty_model_cache, tmp_path
):
    bundle = recorded(load_model(hub.add(REPO, folder)))
    hub.add(REPO, tiny.save_backbone(tiny.make_backbone("dinov3"), tmp_path / "later"), LATER)
    shutil.rmtree(empty_model_cache)
    assert model_of(bundle).info == bundle.manifest.model
    del hub.commits[REPO][COMMIT]
    shutil.rmtree(empty_model_cache)
    with pytest.raises(InputError, match=f"at revision {COMMIT}"):
        model_of(bundle)


@pytest.mark.parametrize(
    ("gone", "message"),
    [("model.safetensors.index.json", "has no weights"), ("part0-model.safetensors", "lacks part0")],
)
def test_a_repository_without_all_its_weights_is_named(gone, message, hub, folder):
    store_as(folder, "model.safetensors.index.json")
    (folder / gone).unlink()
    with pytest.raises(InputError, match=message):
        load_model(hub.add(REPO, folder))


@pytest.mark.parametrize(
    ("name", "repo"),
    [
        ("dinov3", "timm/vit_small_patch16_dinov3.lvd1689m"),
        ("dinov3-base", "timm/vit_base_patch16_dinov3.lvd1689m"),
        ("dinov3-large", "timm/vit_large_patch16_dinov3.lvd1689m"),
        ("dinov2-large", "facebook/dinov2-large"),
    ],
)
def test_a_short_name_reaches_the_hub_as_its_repository(name, repo, hub, tmp_path):
    kind = "timm-dinov3" if repo.startswith("timm") else "dinov2"
    hub.add(repo, tiny.save_backbone(tiny.make_backbone(kind), tmp_path))
    source = load_model(name).info.source
    assert (source.location, source.revision) == (repo, COMMIT)
    assert ("DINOv3 License" in source.licence) == name.startswith("dinov3")


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        ((401, {"X-Error-Code": "GatedRepo"}), "gated.*hf auth login.*--backbone dinov3"),
        ((401, {"X-Error-Code": "RepoNotFound"}), "Check the spelling"),
        ((404,), "Check the spelling"),
        ((403,), r"403.*Check the network"),
    ],
)
def test_a_hub_failure_says_what_to_do(answer, advice, hub):
    repo = "facebook/dinov3-vits16-pretrain-lvd1689m"
    hub.refusals[repo] = answer
    with pytest.raises(PhasebakeError, match=advice):
        load_model(repo)


def test_a_broken_connection_says_what_to_do(monkeypatch):
    def fail(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(PhasebakeError, match="Check the network"):
        load_model(REPO)


@pytest.mark.slow
def test_the_real_model_downloads_into_an_empty_cache(empty_model_cache):
    model = load_model("dinov2")
    assert list(empty_model_cache.glob(f"*/snapshots/{model.info.source.revision}/model.safetensors"))
    own = transformers.AutoModel.from_pretrained("facebook/dinov2-small", cache_dir=empty_model_cache)
    assert torch.equal(model.backbone.model.embeddings.cls_token, own.embeddings.cls_token)
    assert (model.channels, model.info.mean) == (384, (0.485, 0.456, 0.406))
