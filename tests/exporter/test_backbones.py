import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model, model_of
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime import InputError
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_every_family_matches_its_own_library_at_any_shape_loaded_or_from_its_folder(kind, tmp_path):
    library = tiny.make_backbone(kind)
    model, loaded = load_model(tiny.save_backbone(library, tmp_path)), load_model(library)
    patch = model.info.patch_size
    views = torch.randn(1, 3, 2 * patch, 3 * patch)
    assert torch.equal(model(views), loaded(views))
    assert (model.info.mean, model.info.std) == (loaded.info.mean, loaded.info.std)
    assert model.info.source.weights_sha256 == loaded.info.source.weights_sha256
    for size, k in [((28, 42), 1), ((42, 28), 1), ((70, 70), 1), ((45, 101), 4)]:
        variant = Variant(phase_set(k, patch), size, patch)
        image = torch.randint(256, (1, *size, 3), dtype=torch.uint8)
        (baked,) = model.bake(variant, Plan(FP32))(image)
        assert relative_l2(baked.numpy(), model.reference(image, variant)["dense"].numpy()) < 1e-5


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


@pytest.mark.parametrize(
    ("settings", "mean", "std"),
    [
        ({"image_mean": [0.1, 0.2, 0.3], "image_std": 0.5}, (0.1, 0.2, 0.3), (0.5,) * 3),
        ({"do_normalize": False}, (0,) * 3, (1,) * 3),
        ({"do_rescale": False, "image_mean": 51, "image_std": 102}, (0.2,) * 3, (0.4,) * 3),
    ],
)
def test_a_backbones_image_processor_is_read_whole(settings, mean, std, tiny_backbone, tmp_path):
    folder = shutil.copytree(tiny_backbone, tmp_path / "copy")
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    info = load_model(folder).info
    assert (*info.mean, *info.std) == pytest.approx((*mean, *std))


@pytest.mark.usefixtures("no_known_checkpoints")
def test_a_bundle_is_not_compared_with_a_model_that_normalises_otherwise(recorded, tiny_backbone, tmp_path):
    folder = shutil.copytree(tiny_backbone, tmp_path / "copy")
    bundle = recorded(load_model(folder))
    (folder / "preprocessor_config.json").write_text(json.dumps({"do_normalize": False}))
    with pytest.raises(InputError, match=r"normalises with mean \(0.0, 0.0, 0.0\).*Export it again"):
        model_of(bundle)
