import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

import phasebake.exporter
from phasebake.exporter import export, options
from phasebake.exporter.bundling import assembly
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.sources import load_model
from phasebake.runtime import CheckFailed, InputError, Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny

QUICK = {"size": "42x56", "precision": "fp32", "engines": False}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_public_names():
    assert phasebake.exporter.__all__ == ["Exported", "export"]


@pytest.mark.parametrize("kind", ["dinov3", "timm-dinov3"])
def test_portable_graphs_have_one_input_and_no_control_flow(kind, tmp_path):
    backbone = tiny.save_backbone(tiny.make_backbone(kind), tmp_path / "backbone")
    bundle = Bundle(export(backbone, size="48x70", out=tmp_path / "b", engines=False))
    path = bundle.graph_file(bundle.find_graph(4, (48, 70), "fp16", "portable"))
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    (image,) = model.graph.input
    assert onnx.helper.printable_type(image.type) == "UINT8, 1x48x70x3"
    assert model.ir_version <= 10
    assert [(opset.domain, opset.version <= 20) for opset in model.opset_import] == [("", True)]
    operators = [node.op_type for node in model.graph.node]
    assert not {"If", "Loop", "Scan", "Shape"} & set(operators)
    assert operators.count("Softmax") == 2  # one for each block: the phases share a batch
    assert str(Path(__file__).parents[2]).encode() not in path.read_bytes()


def test_weights_are_stored_once_for_every_k_and_size(tmp_path):
    model = tiny.make_backbone("dinov2", hidden_size=256, num_hidden_layers=1)
    bundle = Bundle(
        export(model, k="1,2", size="28x42,42x28", precision="fp32", out=tmp_path / "b", engines=False)
    )
    assert len(bundle.manifest.graphs) == 8
    stored = sum(path.stat().st_size for path in (bundle.root / "graphs").iterdir())
    assert stored < 1.1 * 4 * sum(parameter.numel() for parameter in model.parameters())


def test_batches_chunks_listed_phases_and_variance(tiny_backbone, tiny_head, tmp_path):
    phases = [(0, 0), (5, 2), (13, 2)]
    bundle = export(
        tiny_backbone,
        head=tiny_head,
        phases=phases,
        batch=3,
        phase_chunk=2,
        outputs="dense,variance",
        out=tmp_path / "b",
        **QUICK,
    )
    images = [tiny.photo((42, 56), name) for name in ("chelsea", "rocket", "coffee", "astronaut")]
    variant = Variant(tuple(phases), (42, 56), 14, outputs=("dense", "variance"))
    expected = load_model(tiny_backbone, tiny_head).reference(torch.tensor(np.stack(images)), variant)
    results = Predictor.load(bundle, backend="ort-cpu").batch(images)
    for name in variant.outputs:
        assert (
            relative_l2(np.stack([getattr(result, name) for result in results]), expected[name].numpy())
            < 1e-4
        )


def test_labels_alone_and_wider_than_a_byte(tiny_backbone, tmp_path):
    head = tiny.save_meta_head(tmp_path / "head.pth", classes=600)
    bundle = export(
        tiny_backbone, head=head, outputs="labels", size="60x90", out=tmp_path / "b", engines=False
    )
    result = Predictor.load(bundle, backend="ort-cpu")(tiny.photo((60, 90)))
    assert result.labels.dtype == np.int32 and result.labels.max() > 255
    with pytest.raises(InputError, match="no dense"):
        _ = result.dense


def test_any_module_exports_in_half_precision_and_is_left_as_it_was(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.BatchNorm2d(8), nn.GELU(), nn.Conv2d(8, 3, 3, padding=1))
    bundle = export(
        module, patch_size=8, size=(30, 50), task="segmentation", out=tmp_path / "b", engines=False
    )
    assert module.training and module[0].weight.dtype == torch.float32
    assert [check.rounded for check in bundle.report.checks] == [False, True]
    assert Predictor.load(bundle, backend="ort-cpu")(tiny.photo((30, 50))).labels.shape == (30, 50)
    with pytest.raises(InputError, match="patch_size"):
        export(module, out=tmp_path / "c")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--k", "3"), "K must be among"),
        (("--k", "4", "--phases", "0,0"), "not both"),
        (("--phases", "0,0 14,0"), "outside the patch"),
        (("--phases", "0,0 0,0"), "listed twice"),
        (("--phases", "0,0,7"), "not a list of phases"),
        (("--size", "0x64"), "too small"),
        (("--size", "9000x9000"), "too large"),
        (("--size", "360,480"), "one size or two"),
        (("--size", "big"), "HEIGHTxWIDTH"),
        (("--precision", "int4"), "fp16, bf16, fp32 or int8"),
        (("--batch", "0"), "--batch"),
        (("--outputs", "labels"), "outputs for descriptors"),
        (("--size", "2048x2048", "--batch", "8", "--output-stride", "1"), "limit is 2 GiB.*--output-stride"),
        (("--head", "absent.pth"), "no head file"),
        (("--images", "absent.png"), "absent.png"),
        (("--gpu", "sm87"), "on the device|to the device"),
    ],
)
def test_bad_options_get_one_message_and_write_nothing(cli, tiny_backbone, tmp_path, flags, message):
    finished = cli("export", "--backbone", tiny_backbone, "--out", tmp_path / "b", *flags)
    assert finished.status == 2
    assert re.match(f"error: .*({message})", finished.err.splitlines()[-1])
    assert list(tmp_path.iterdir()) == []


def test_a_size_that_reflection_cannot_fill_is_refused(tmp_path):
    for size in ("8x8", "16x64"):
        with pytest.raises(InputError, match=r"too small.*32x32"):
            export(tiny.make_backbone("dinov3"), size=size, out=tmp_path / "b")


def test_options_read_as_people_type_them():
    assert options.read_ks(" 4, 1,4,") == [1, 4]
    assert options.read_sizes("360X480, 512 x 512,224") == [(360, 480), (512, 512), (224, 224)]
    assert options.read_sizes((360, 480)) == options.read_sizes([[360, 480]]) == [(360, 480)]
    for text in ("0,0 7,3", "0,0;7,3", "0:0,7:3", "(0, 0), (7, 3)", "[(0,0),(7,3)]"):
        assert options.read_phases(text) == [(0, 0), (7, 3)]


@pytest.mark.parametrize("inside_a_bundle", [False, True])
def test_a_folder_with_other_files_is_left_alone(tiny_backbone, own_bundle, tmp_path, inside_a_bundle):
    out = own_bundle if inside_a_bundle else tmp_path / "documents"
    (out / "engines").mkdir(parents=True)
    (out / "engines" / "notes.json").write_text("mine")
    before = contents(out)
    with pytest.raises(InputError, match=r"holds other files, such as engines/notes\.json"):
        export(tiny_backbone, out=out)
    assert contents(out) == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt, CheckFailed])
def test_an_interrupted_export_leaves_the_earlier_bundle_whole(
    tiny_backbone, own_bundle, monkeypatch, failure
):
    def stop(*_):
        raise failure

    before = contents(own_bundle.parent)
    monkeypatch.setattr(assembly, "check_graphs", stop)
    with pytest.raises(failure):
        export(tiny_backbone, k=1, out=own_bundle, **QUICK)
    assert contents(own_bundle.parent) == before


def test_exporting_again_replaces_the_bundle(tiny_backbone, own_bundle):
    assert Bundle(export(tiny_backbone, k=2, out=own_bundle, **QUICK)).ks == [2]
    assert list(own_bundle.parent.iterdir()) == [own_bundle]


def test_changed_source_weights_are_not_used_as_the_reference(tmp_path, cli):
    folder = tiny.save_backbone(tiny.randomise(tiny.make_backbone("dinov2"), seed=4), tmp_path / "backbone")
    bundle = export(folder, k=1, out=tmp_path / "b", **QUICK)
    tiny.save_backbone(tiny.randomise(tiny.make_backbone("dinov2"), seed=5), folder)
    photo = tmp_path / "photo.png"
    Image.fromarray(tiny.photo((42, 56))).save(photo)
    finished = cli("validate", bundle.path, "--images", photo)
    assert finished.status == 2 and "have changed" in finished.err
