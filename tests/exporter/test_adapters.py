import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from phasebake.exporter import export
from phasebake.exporter.checkpoints.unused import check_no_head_dropped
from phasebake.exporter.model.sources import load_model, model_of
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime import InputError
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny

VIEWS = torch.randn(2, 3, 42, 84, generator=torch.Generator().manual_seed(0))
ATTENTION = r".*\.(q_proj|v_proj|query|value|qkv)"


@torch.no_grad()
def adapted(model, **settings):
    wrapped = peft.get_peft_model(model, peft.LoraConfig(**{"r": 2, "target_modules": ATTENTION} | settings))
    generator = torch.Generator().manual_seed(0)
    for parameter in wrapped.parameters():
        if parameter.requires_grad:
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return wrapped.eval()


@torch.no_grad()
def assert_gives(model, tokens):
    baked = model.bake_map((42, 84), Plan(FP32))(VIEWS)
    assert relative_l2(baked.numpy(), tokens[:, -18:].mT.unflatten(2, (3, 6)).detach().numpy()) < 1e-5


@pytest.fixture
def adapter(tiny_backbone, tmp_path):
    """Its folder, and the tokens that PEFT gives with it unmerged."""
    wrapped = adapted(transformers.AutoModel.from_pretrained(tiny_backbone))
    wrapped.save_pretrained(tmp_path / "adapter")
    return tmp_path / "adapter", wrapped(VIEWS).last_hidden_state


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_dora": True},
        {"use_rslora": True, "rank_pattern": {"(v_proj|value)": 4}, "bias": "all"},
        {"target_modules": "all-linear", "modules_to_save": ["layernorm"]},
        {"bias": "all", "modules_to_save": ["layernorm"]},
        {"bias": "all", "modules_to_save": ["mlp", "embeddings"], "lora_bias": True},
    ],
    ids=str,
)
def test_a_folder_and_an_object_give_pefts_own_result(settings, tiny_backbone, tmp_path):
    wrapped = adapted(transformers.AutoModel.from_pretrained(tiny_backbone), **settings)
    wrapped.save_pretrained(tmp_path)
    tokens = wrapped(VIEWS).last_hidden_state
    with pytest.raises(AssertionError):
        assert_gives(load_model(tiny_backbone), tokens)
    assert_gives(load_model(tmp_path), tokens)
    assert_gives(load_model(wrapped), tokens)
    assert torch.equal(wrapped(VIEWS).last_hidden_state, tokens)


def test_one_trained_inside_a_classifier_adapts_the_backbone(tiny_backbone, tmp_path, caplog):
    classifier = transformers.AutoModelForImageClassification.from_pretrained(tiny_backbone)
    adapted(classifier, modules_to_save=["classifier"]).save_pretrained(tmp_path)
    assert_gives(load_model(tmp_path), classifier.dinov2(VIEWS).last_hidden_state)
    assert "no part in the result: classifier" in caplog.text
    check_no_head_dropped(load_model(tmp_path))


def test_the_head_of_a_segmenter_that_one_was_trained_in_is_not_dropped(tiny_backbone, tmp_path):
    class Segmenter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.dinov2 = transformers.AutoModel.from_pretrained(tiny_backbone)
            self.classifier = torch.nn.Conv2d(tiny.WIDTH, 3, 1)

    adapted(Segmenter(), modules_to_save=["classifier"]).save_pretrained(tmp_path / "adapter")
    with pytest.raises(InputError, match="cannot run the rest: classifier"):
        export(f"{tmp_path / 'adapter'}:base={tiny_backbone}", size="28x42", out=tmp_path / "b")


def test_one_saved_under_older_layer_names_is_still_merged(adapter):
    folder, tokens = adapter
    older = {
        name.replace("attention.q_proj", "attention.attention.query"): tensor
        for name, tensor in load_file(folder / "adapter_model.safetensors").items()
    }
    save_file(older, folder / "adapter_model.safetensors")
    assert_gives(load_model(folder), tokens)
    save_file({n.replace(".1.", ".7."): t for n, t in older.items()}, folder / "adapter_model.safetensors")
    with pytest.raises(InputError, match="fits no layer"):
        load_model(folder)


def test_a_base_that_is_not_recorded_can_be_named_and_the_bundle_keeps_it(recorded, tmp_path):
    base = tiny.make_backbone("timm-dinov2", dynamic_img_size=True, num_classes=3)
    tiny.save_backbone(base, tmp_path / "base")
    adapted(base, modules_to_save=["head"]).save_pretrained(tmp_path / "adapter")
    with pytest.raises(InputError, match=":base=MODEL"):
        load_model(tmp_path / "adapter")
    name = f"{tmp_path / 'adapter'}:base={tmp_path / 'base'}:mean=0.4:std=0.3"
    bundle = recorded(load_model(name))
    assert bundle.manifest.model.std == (0.3,) * 3
    assert_gives(model_of(bundle), base.forward_features(VIEWS))


def test_one_on_the_hub_finds_its_base_there(hub, adapter, tiny_backbone):
    folder, tokens = adapter
    fields = json.loads((folder / "adapter_config.json").read_text())
    fields["base_model_name_or_path"] = hub.add("lab/base", tiny_backbone)
    (folder / "adapter_config.json").write_text(json.dumps(fields))
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    model = load_model(hub.add("lab/adapter", folder))
    assert_gives(model, tokens)
    assert model.info.source.location == "lab/adapter"
    assert model.info.source.licence == "Apache-2.0; for the adapter, mit"
