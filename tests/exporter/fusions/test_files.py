"""A fusion file gives back what was saved, and is refused wherever it does not fit."""

import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from phasebake.exporter.model.fusions.catalogue import TRAINED, apply_fusion, fusion_k
from phasebake.exporter.model.fusions.fusion_file import METADATA_KEY
from phasebake.exporter.model.own_module import wrap_module
from phasebake.exporter.model.sources import load_model
from phasebake.runtime.errors import InputError
from tests.support.fusion_cases import disturbed, photos, save, variant_for
from tests.support.models import tiny


@pytest.fixture(scope="module")
def model(tiny_backbone, tiny_head):
    return load_model(tiny_backbone, tiny_head)


@pytest.fixture
def lattice(model, tmp_path):
    return save(disturbed(model, "lattice", 2), tmp_path / "lattice.safetensors")


@pytest.mark.parametrize(
    ("name", "settings"), [*((name, {}) for name in TRAINED), ("lattice", {"kernel": 3, "train_head": False})]
)
@torch.no_grad()
def test_round_trip_leaves_the_model_alone(tiny_backbone, heads, tmp_path, name, settings):
    head = heads[TRAINED[name].tasks[0]]
    saved, model = (
        disturbed(load_model(tiny_backbone, head), name, 2, **settings),
        load_model(tiny_backbone, head),
    )
    path, variant = save(saved, tmp_path / "fusion.safetensors"), variant_for(model, 2)
    uniform = model.reference(photos(), variant)["dense"]
    loaded = apply_fusion(model, path, [variant])
    assert torch.equal(*(fusion.reference(photos(), variant)["dense"] for fusion in (loaded, saved)))
    assert torch.equal(model.reference(photos(), variant)["dense"], uniform)
    assert loaded.files() == model.files() | {"fusion": path.read_bytes()}
    assert fusion_k(path) == 2


def test_names(model):
    assert apply_fusion(model, "uniform", []) is model
    assert apply_fusion(model, "local-variance", []).fusion_name == "local-variance"
    assert fusion_k("uniform") is fusion_k("embedding-average") is None
    with pytest.raises(InputError, match="must be trained first"):
        fusion_k("lattice")
    with pytest.raises(InputError, match="neither a file nor one of: uniform, local-variance"):
        fusion_k("latice.safetensors")


def test_wrong_backbone(lattice, tiny_head):
    other = load_model(tiny.randomise(tiny.make_backbone("dinov2"), seed=1), tiny_head)
    with pytest.raises(InputError, match="another backbone"):
        apply_fusion(other, lattice, [])


def test_wrong_head(lattice, tiny_backbone, tiny_head, depth_head):
    retrained = load_model(tiny_backbone, tiny_head)
    retrained.head.bias[0] += 0.01
    for other in (retrained, load_model(tiny_backbone, depth_head)):
        with pytest.raises(InputError, match="another head"):
            apply_fusion(other, lattice, [])
    with pytest.raises(InputError, match="needs a head"):
        apply_fusion(load_model(tiny_backbone), lattice, [])


def test_wrong_phases(model, lattice):
    with pytest.raises(InputError, match="trained for the phases"):
        apply_fusion(model, lattice, [variant_for(model, 2), variant_for(model, 2, phases=((0, 0), (3, 3)))])


def test_whole_model():
    whole = wrap_module(tiny.PatchMean(14), 14, [(28, 28)], "segmentation", None, None)
    with pytest.raises(InputError, match="backbone with a linear head"):
        apply_fusion(whole, "local-variance", [])


@pytest.mark.parametrize(
    ("fields", "tensors", "message"),
    [
        ({"format_version": 2}, {}, "newer fusion file"),
        ({"name": "other"}, {}, "unknown here"),
        ({"settings": {"kernel": 10**6}}, {}, "not a readable fusion file"),
        ({"settings": {"kernel": 3}}, {}, "conv.weight is missing, unknown or of the wrong shape"),
        ({}, {"extra": torch.zeros(1)}, "extra is missing, unknown"),
        ({}, {"scale": torch.tensor(float("nan"))}, "NaN"),
    ],
)
def test_altered_file(model, lattice, tmp_path, fields, tensors, message):
    with safe_open(lattice, "pt") as file:
        record = json.loads(file.metadata()[METADATA_KEY]) | fields
    save_file(load_file(lattice) | tensors, tmp_path / "altered", {METADATA_KEY: json.dumps(record)})
    with pytest.raises(InputError, match=message):
        apply_fusion(model, tmp_path / "altered", [])


def test_other_files(lattice, tiny_head, depth_head):
    lattice.write_bytes(lattice.read_bytes()[:-100])
    for path, message in {
        lattice: "not a readable",
        tiny_head: "not a readable",
        depth_head: "not a fusion",
    }.items():
        with pytest.raises(InputError, match=message):
            fusion_k(path)
