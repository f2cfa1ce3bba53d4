"""The reference is the model that the user meant: its preprocessing, and all of its weights."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file, save_file

from phasebake.exporter import export
from phasebake.exporter.checkpoints.hub import Repository
from phasebake.exporter.checkpoints.preprocessing import IMAGENET, read_image_processor, read_timm_config
from phasebake.exporter.checkpoints.unused import check_no_head_dropped
from phasebake.exporter.method.variant import UNSHIFTED, Variant
from phasebake.exporter.model.own_module import wrap_module
from phasebake.exporter.model.sources import load_model, model_of
from phasebake.exporter.options import ExportOptions
from phasebake.exporter.pipeline import load
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime import InputError
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.agreement import relative_l2
from phasebake.training import fit
from tests.support.models import decoded, tiny
from tests.support.scenes import write_scenes

QUICK = {"k": 1, "size": "32x48", "precision": "fp32", "engines": False}
PHOTO = tiny.photo((32, 48))
SATELLITE = {"mean": (0.43, 0.411, 0.296), "std": (0.213, 0.156, 0.143)}
SEEDED = settings(max_examples=40, derandomize=True, deadline=None, database=None)
NUMBER = st.floats(0.05, 200)
CHANNELS = NUMBER | st.lists(NUMBER, min_size=3, max_size=3)


def normalised(normalisation):
    return ((PHOTO / 255 - normalisation.mean) / normalisation.std).transpose(2, 0, 1)


def with_processor(backbone, folder, name="preprocessor_config.json", **fields):
    shutil.copytree(backbone, folder)
    (folder / name).write_text(json.dumps(fields))
    return folder


@SEEDED
@given(
    kind=st.sampled_from(["BitImageProcessor", "DINOv3ViTImageProcessor", "DPTImageProcessor"]),
    fields=st.fixed_dictionaries(
        {},
        optional={
            "do_normalize": st.booleans(),
            "do_rescale": st.booleans(),
            "rescale_factor": st.sampled_from([1 / 255, 1 / 127.5, 1 / 256, 1.0]),
            "image_mean": st.none() | CHANNELS,
            "image_std": st.none() | CHANNELS,
        },
    ),
)
def test_a_photo_is_normalised_as_transformers_does_it(tmp_path_factory, kind, fields):
    folder = tmp_path_factory.mktemp("processor")
    (folder / "preprocessor_config.json").write_text(json.dumps(fields | {"image_processor_type": kind}))
    processor = getattr(transformers, kind).from_pretrained(folder)
    repository = Repository("folder", str(folder), None, folder)
    if processor.do_normalize and None in (processor.image_mean, processor.image_std):
        with pytest.raises((ValueError, TypeError)):
            processor(PHOTO)
        with pytest.raises(InputError, match="one number or three"):
            read_image_processor(None, repository, IMAGENET)
        return
    expected = processor(PHOTO.astype(np.float32), do_resize=False, do_center_crop=False)["pixel_values"][0]
    assert (
        relative_l2(normalised(read_image_processor(None, repository, IMAGENET)), np.asarray(expected)) < 1e-5
    )


@SEEDED
@given(mean=CHANNELS, std=CHANNELS)
def test_a_photo_is_normalised_as_timm_does_it(mean, std):
    model = torch.nn.Identity()
    model.pretrained_cfg = {"mean": np.ravel(mean).tolist(), "std": np.ravel(std).tolist(), "crop_pct": 1.0}
    model.pretrained_cfg["input_size"] = (3, 32, 48)
    expected = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(
        Image.fromarray(PHOTO)
    )
    assert relative_l2(normalised(read_timm_config(model, None)), expected.numpy()) < 1e-5


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image_std": 0}, "the deviation above 0"),
        ({"image_mean": [0.5, 0.5]}, "one number or three"),
        ({"image_processor_type": "MobileViTImageProcessor"}, "does more to a pixel"),  # it swaps to BGR
        ({"image_processor_type": "NoSuchProcessor"}, "Cannot use the image preprocessing"),
    ],
)
def test_preprocessing_that_a_bundle_cannot_do_is_refused(tiny_backbone, tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        load_model(with_processor(tiny_backbone, tmp_path / "copy", **fields))


def test_a_nested_processor_is_read_and_a_missing_one_is_told(tiny_backbone, tmp_path, caplog):
    nested = {"image_processor_type": "BitImageProcessor", "image_mean": 0.25}
    folder = with_processor(tiny_backbone, tmp_path / "copy", "processor_config.json", image_processor=nested)
    assert load_model(folder).info.mean == (0.25,) * 3 and not caplog.text
    assert load_model(tiny_backbone).info.mean == IMAGENET.mean and "is assumed" in caplog.text


def test_a_vit_with_no_processor_is_asked_for_its_normalisation(cli, recorded, tmp_path):
    tiny.make_backbone("vit").save_pretrained(tmp_path / "dino")
    finished = cli("export", "--backbone", tmp_path / "dino", "--out", tmp_path / "b")
    way_out = ":mean=0.485,0.456,0.406:std=0.229,0.224,0.225"
    assert finished.status == 2 and way_out in finished.err and ":mean=0.5,0.5,0.5:" in finished.err
    assert model_of(recorded(load_model(f"{tmp_path / 'dino'}{way_out}"))).info.mean == IMAGENET.mean


@pytest.mark.parametrize(
    "make",
    [
        lambda: transformers.ViTModel(transformers.ViTConfig(hidden_size=24, num_hidden_layers=1)),
        lambda: timm.models.VisionTransformer(embed_dim=24, depth=1, num_classes=0),
        lambda: tiny.make_backbone("dinov3", hidden_size=1024, num_hidden_layers=1),
    ],
    ids=["vit", "timm's class", "dinov3 of a satellite model's width"],
)
def test_a_loaded_model_whose_family_has_two_normalisations_is_asked_for_its_own(make):
    model = make()
    with pytest.raises(InputError, match=r"give --mean 0\.485,0\.456,0\.406 --std"):
        load_model(model)
    assert load_model(model, normalisation=IMAGENET._replace(**SATELLITE)).info.std == SATELLITE["std"]


def test_a_module_does_not_default_to_other_values_than_its_backbones(tiny_backbone, tmp_path):
    def wrapped(folder, mean=None, std=None):
        module = decoded.Decoded(transformers.AutoModel.from_pretrained(folder), classes=3)
        return wrap_module(module, 14, [(28, 42)], None, mean, std)

    halves = with_processor(tiny_backbone, tmp_path / "halves", image_mean=0.5, image_std=0.5)
    with pytest.raises(InputError, match=r"give --mean 0\.5,0\.5,0\.5 --std 0\.5,0\.5,0\.5"):
        wrapped(halves)
    assert wrapped(halves, *IMAGENET).info.mean == IMAGENET.mean
    same = with_processor(tiny_backbone, tmp_path / "same", image_mean=IMAGENET.mean, image_std=IMAGENET.std)
    assert wrapped(same).info.mean == IMAGENET.mean


@torch.no_grad()
def test_a_loaded_backbone_takes_a_mean_and_deviation():
    model = tiny.make_backbone("dinov3")
    baked = load(ExportOptions(model, **SATELLITE)).bake(Variant(UNSHIFTED, (32, 48), 16), Plan(FP32))
    pixels = torch.tensor(normalised(IMAGENET._replace(**SATELLITE))[None]).float()
    tokens = model(pixels).last_hidden_state[0, 5:].T.reshape(1, -1, 2, 3)
    expected = torch.nn.functional.interpolate(tokens, (32, 48), mode="bilinear")[0]
    assert relative_l2(baked(torch.tensor(PHOTO[None]))[0][0].numpy(), expected.numpy()) < 1e-5


def test_a_head_is_refused_on_other_preprocessing_than_its_own(tiny_backbone, tmp_path):
    write_scenes(tmp_path, 2)
    head = fit(
        tiny_backbone, "segmentation", tmp_path / "images", tmp_path / "labels", tmp_path / "h", steps=1
    )
    with pytest.raises(InputError, match=r"was fitted with mean \(0.485"):
        load_model(with_processor(tiny_backbone, tmp_path / "copy", do_normalize=False), head.path)


def test_unused_weights_are_named(tiny_backbone, tmp_path, caplog):
    load_model(tiny_backbone)
    assert "NOT used" not in caplog.text
    config = transformers.AutoConfig.from_pretrained(tiny_backbone)
    transformers.Dinov2ForImageClassification(config).save_pretrained(tmp_path / "tuned")
    check_no_head_dropped(load_model(tmp_path / "tuned"))
    assert "no part in the result: classifier." in caplog.text
    shorter = {
        key: value for key, value in config.to_dict().items() if not key.startswith(("out_", "stage_"))
    }
    shutil.copytree(tiny_backbone, tmp_path / "shorter")
    (tmp_path / "shorter/config.json").write_text(json.dumps(shorter | {"num_hidden_layers": 1}))
    check_no_head_dropped(load_model(tmp_path / "shorter"))
    assert "no part in the result: encoder.layer.1." in caplog.text

    folder = tiny.save_backbone(tiny.make_backbone("timm-dinov2", num_classes=7), tmp_path / "timm")
    check_no_head_dropped(load_model(folder))
    assert "no part in the result: head." in caplog.text


def with_weight(kind, folder, saved_class, name):
    """As a class of the user's own saves it."""
    model = tiny.make_backbone(kind)
    weights = load_file(tiny.save_backbone(model, folder) / "model.safetensors")
    save_file(weights | {name: torch.ones(4, tiny.WIDTH)}, folder / "model.safetensors", {"format": "pt"})
    model.config.architectures = [saved_class]
    model.config.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("kind", "saved_class", "name"),
    [
        ("dinov2", "Dinov2ForSemanticSegmentation", "classifier.weight"),
        ("dinov2", "Dinov2Model", "decode_head.conv.weight"),
        ("mae", "Segmenter", "decoder.0.weight"),
        ("clip", "CLIPVisionModel", "depth_head.weight"),
    ],
)
def test_a_checkpoints_own_head_is_not_dropped(kind, saved_class, name, tmp_path):
    with pytest.raises(InputError, match=f"cannot run the rest: {name[:7]}.*--task descriptors"):
        export(with_weight(kind, tmp_path / "model", saved_class, name), **QUICK, out=tmp_path / "b")


def test_a_classifier_of_each_patch_is_not_dropped(tmp_path):
    model = tiny.make_backbone("timm-dinov2", num_classes=7, global_pool="")
    for given_as in (model, tiny.save_backbone(model, tmp_path / "timm")):
        with pytest.raises(InputError, match="cannot run the rest: head"):
            export(given_as, **QUICK, out=tmp_path / "b")


@pytest.mark.parametrize("name", ["embeddings.register_tokens", "encoder.layer.1.adapter.weight"])
def test_a_weight_inside_the_backbone_is_not_dropped(name, tmp_path):
    with pytest.raises(InputError, match=f"holds {name}, which the model of its config"):
        load_model(with_weight("dinov2", tmp_path, "Dinov2Model", name))


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("dinov2", {"num_channels": 1}, "takes 1 input channels"),
        ("dinov3", {"num_channels": 4}, "takes 4 input channels"),
        ("timm-dinov2", {"in_chans": 4}, "takes 4 input channels"),
        ("timm-vit", {"qk_norm": True}, "blocks.0.attn.q_norm.weight"),
        ("timm-vit", {"norm_layer": "rmsnorm"}, "it has a RmsNorm"),
        ("timm-vit", {"act_layer": "mish"}, "it has a Mish"),
        ("vit", {"hidden_act": "mish"}, "its activation is 'mish'"),
        ("vit", {"image_size": [32, 64]}, "square position tables"),
    ],
)
def test_a_backbone_that_cannot_be_baked_is_refused_by_name(cli, tmp_path, kind, changes, message):
    folder = tiny.save_backbone(tiny.make_backbone(kind, **changes), tmp_path / "backbone")
    finished = cli("export", "--backbone", folder, "--out", tmp_path / "b")
    assert finished.status == 2 and message in finished.err


@pytest.mark.parametrize("kind", ["dinov2", "dinov2-registers", "dinov3"])
@torch.no_grad()
def test_a_backbone_object_gives_its_own_feature_map(kind):
    config = tiny.make_backbone(kind).config
    backbone = tiny.randomise(transformers.AutoBackbone.from_config(config))
    views = torch.randn(1, 3, 2 * config.patch_size, 3 * config.patch_size)
    torch.testing.assert_close(load_model(backbone)(views), backbone(views).feature_maps[-1])
    backbone.out_features = ["stage1"]
    with pytest.raises(InputError, match="gives stage1"):
        load_model(backbone)
