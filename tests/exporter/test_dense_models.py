"""DPT and Depth Anything: transformers' real classes, tiny, with every weight randomised."""

import json
from functools import partial

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.sources import load_model, model_of
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Depth
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.errors import InputError
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny
from tests.support.proof import IMAGENET, assert_exports_as, mean_of_four_phases

VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
NECK = {"neck_hidden_sizes": [8, 16], "fusion_hidden_size": 16, "reassemble_factors": [4, 2]}
HALF = (0.5,) * 3, (0.5,) * 3


def dinov2(**settings):
    return transformers.Dinov2Config(
        **VIT, patch_size=14, image_size=70, out_indices=[1, 2], reshape_hidden_states=False, **settings
    )


def depth_anything(**settings):
    config = transformers.DepthAnythingConfig(
        backbone_config=dinov2(), reassemble_hidden_size=32, head_hidden_size=8, **NECK, **settings
    )
    return transformers.DepthAnythingForDepthEstimation(config)


def dpt_config(**settings):
    sizes = {"intermediate_size": 64, "image_size": 64, "backbone_out_indices": [0, 1]}
    return transformers.DPTConfig(**VIT, **NECK, **sizes, **settings)


MAKERS = {
    "depth-anything": depth_anything,
    "depth-anything-metric": lambda: depth_anything(depth_estimation_type="metric", max_depth=20),
    "dpt-depth": lambda: transformers.DPTForDepthEstimation(dpt_config()),
    "dpt-dinov2": lambda: transformers.DPTForDepthEstimation(
        transformers.DPTConfig(backbone_config=dinov2(apply_layernorm=False), **NECK)
    ),
    "dpt-segmentation": lambda: transformers.DPTForSemanticSegmentation(
        dpt_config(id2label=dict(enumerate(["sky", "road", "car"])), use_batch_norm_in_fusion_residual=True)
    ),
}


def make(kind):
    model = tiny.randomise(MAKERS[kind]())
    # A depth head ends in a ReLU, and a map of zeros would agree with anything.
    last = [module for module in model.head.modules() if isinstance(module, torch.nn.Conv2d)][-1]
    if "segmentation" not in kind and "metric" not in kind:
        last.weight.data.abs_()
        last.bias.data.abs_()
    return model


def saved(kind, folder):
    make(kind).save_pretrained(folder / "model")
    return folder / "model"


@pytest.mark.parametrize(
    ("kind", "size", "patch", "normalisation"),
    [("dpt-dinov2", (44, 60), 14, IMAGENET), ("dpt-depth", (50, 52), 16, HALF)],
)
@torch.no_grad()
def test_the_baked_model_matches_the_library(kind, size, patch, normalisation, tmp_path):
    model, image = load_model(saved(kind, tmp_path)), tiny.photo(size)
    (baked,) = model.bake(Variant(phase_set(4, patch), size, patch), Plan(FP32))(torch.tensor(image[None]))
    expected = mean_of_four_phases(make(kind), image, patch, normalisation)
    assert expected.std() > 0.01 and relative_l2(baked[0].numpy(), expected) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "size", "patch", "normalisation", "fused"),
    [("depth-anything", (44, 60), 14, IMAGENET, 2), ("dpt-segmentation", (50, 52), 16, HALF, 0)],
)
def test_export_matches_the_library_and_builds_an_engine(
    kind, size, patch, normalisation, fused, tmp_path, request
):
    expect = partial(mean_of_four_phases, make(kind), patch=patch, normalisation=normalisation)
    bundle = Bundle(assert_exports_as(expect, saved(kind, tmp_path), size, tmp_path))
    assert {graph.attention_blocks for graph in bundle.manifest.graphs} == {fused}
    assert model_of(bundle).info == bundle.manifest.model
    request.getfixturevalue("ort_gpu").assert_all_on_cuda(bundle.root)


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("depth-anything", None, Depth(unit="relative", inverse=True)),
        ("depth-anything-metric", None, Depth(unit="metres", range=(0, 20))),
        ("dpt-depth", None, Depth(unit="relative", inverse=True)),
        ("dpt-dinov2", None, Depth(unit="relative")),
        ("dpt-dinov2", (0.001, 10), Depth(unit="metres", range=(0.001, 10))),
    ],
)
def test_depth_is_relative_unless_known_to_be_metres(kind, given, expected):
    assert load_model(make(kind), depth_range=given).info.depth == expected


def test_class_names_come_from_the_configuration():
    assert load_model(make("dpt-segmentation")).info.class_names == ("sky", "road", "car")


@torch.no_grad()
def test_a_grid_with_a_square_count_is_not_taken_for_a_square():
    model, views = make("dpt-depth"), torch.randn(1, 3, 2 * 16, 8 * 16)
    tokens = model.dpt(views, output_hidden_states=True).hidden_states[1:]
    expected = model.head(model.neck(list(tokens), 2, 8))
    assert expected.shape == (1, 32, 128)
    torch.testing.assert_close(load_model(model)(views)[:, 0], expected)


@torch.no_grad()
def test_an_odd_grid_whose_map_is_larger_than_the_canvas():
    sizes = {"num_hidden_layers": 4, "intermediate_size": 64, "backbone_out_indices": [0, 1, 2, 3]}
    config = transformers.DPTConfig(**VIT | sizes, neck_hidden_sizes=[8] * 4, fusion_hidden_size=16)
    library = tiny.randomise(transformers.DPTForDepthEstimation(config))
    library.head.head[-2].bias += 5  # past the last ReLU
    model, image = load_model(library), tiny.photo((70, 70))
    variant = Variant(phase_set(4, 16), (70, 70), 16)
    assert (variant.canvas, model.map_size(variant.canvas)) == ((80, 80), (96, 96))
    (baked,) = model.bake(variant, Plan(FP32))(torch.tensor(image[None]))
    assert relative_l2(baked[0].numpy(), mean_of_four_phases(library, image, 16, HALF)) < 1e-5


@torch.no_grad()
def test_the_hybrid_runs_away_from_its_training_size():
    stem = transformers.BitConfig(
        embedding_size=8,
        hidden_sizes=[16, 32, 64],
        depths=[1, 1, 1],
        num_groups=2,
        layer_type="bottleneck",
        global_padding="same",
        embedding_dynamic_padding=True,
        out_features=["stage1", "stage2", "stage3"],
    )
    config = transformers.DPTConfig(
        **VIT | {"num_hidden_layers": 4},
        is_hybrid=True,
        backbone_config=stem,
        image_size=64,
        intermediate_size=64,
        backbone_out_indices=[0, 1, 2, 3],
        backbone_featmap_shape=[1, 64, 4, 4],
        neck_hidden_sizes=[16, 32, 32, 32],
        fusion_hidden_size=16,
    )
    library = tiny.randomise(transformers.DPTForDepthEstimation(config))
    model, views = load_model(library), torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(model(views)[:, 0], library(views).predicted_depth)
    assert model.map_size((64, 96)) == (64, 96)


def test_a_mean_given_for_pixels_up_to_255_is_rescaled(tmp_path):
    folder = saved("dpt-dinov2", tmp_path)
    settings = {"do_rescale": False, "image_mean": [51, 102, 153], "image_std": 25.5}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    info = load_model(folder).info
    assert (*info.mean, *info.std) == pytest.approx((0.2, 0.4, 0.6, 0.1, 0.1, 0.1))


def test_only_weights_that_nothing_reads_may_be_missing(tmp_path):
    folder = saved("dpt-depth", tmp_path)

    def drop(part):
        weights = load_file(folder / "model.safetensors")
        kept = {name: tensor.clone() for name, tensor in weights.items() if part not in name}
        assert len(kept) < len(weights)
        save_file(kept, folder / "model.safetensors", {"format": "pt"})

    drop("fusion_stage.layers.0.residual_layer1")
    assert load_model(folder).info.source == load_model(folder).info.source
    drop("fusion_stage.layers.1.residual_layer1")
    with pytest.raises(InputError, match="lacks 4 of its weights"):
        load_model(folder)


def test_a_range_that_the_configuration_contradicts_is_refused():
    with pytest.raises(InputError, match="gives relative depth"):
        load_model(make("depth-anything"), depth_range=(1, 10))
