from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from phasebake.exporter import export
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.sources import load_model
from phasebake.runtime import CheckFailed, InputError, Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.models import tiny

QUICK = {"size": "42x56", "precision": "fp32", "engines": False}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_portable_graphs_have_one_input_and_no_control_flow(segmentation_bundle):
    bundle = Bundle(segmentation_bundle)
    path = bundle.graph_file(bundle.find_graph(4, (60, 90), "fp16", "portable"))
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    (image,) = model.graph.input
    assert onnx.helper.printable_type(image.type) == "UINT8, 1x60x90x3"
    assert model.ir_version <= 10
    assert [(opset.domain, opset.version <= 20) for opset in model.opset_import] == [("", True)]
    operators = [node.op_type for node in model.graph.node]
    assert not {"If", "Loop", "Scan", "Shape"} & set(operators)
    assert operators.count("Softmax") == 2  # one for each block: the phases share a batch
    assert str(Path(__file__).parents[2]).encode() not in path.read_bytes()


@pytest.mark.slow
def test_exporting_again_replaces_the_bundle_and_stores_its_weights_once(own_bundle):
    model = tiny.make_backbone("dinov2", hidden_size=256, num_hidden_layers=1)
    bundle = Bundle(export(model, k=2, out=own_bundle, **QUICK | {"size": "28x42,42x28"}))
    assert (bundle.ks, len(bundle.manifest.graphs)) == ([2], 4)
    assert list(own_bundle.parent.iterdir()) == [own_bundle]
    stored = sum(path.stat().st_size for path in (bundle.root / "graphs").iterdir())
    assert stored < 1.1 * 4 * sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.slow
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


@pytest.mark.slow
def test_labels_alone_and_wider_than_a_byte(tiny_backbone, tmp_path):
    head = tiny.save_meta_head(tmp_path / "head.pth", classes=600)
    bundle = export(tiny_backbone, head=head, k=1, outputs="labels", out=tmp_path / "b", **QUICK)
    result = Predictor.load(bundle, backend="ort-cpu")(tiny.photo((42, 56)))
    assert result.labels.dtype == np.int32 and result.labels.max() > 255
    with pytest.raises(InputError, match="no dense"):
        _ = result.dense


@pytest.mark.slow
def test_any_module_exports_in_half_precision_and_is_left_as_it_was(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.BatchNorm2d(8), nn.GELU(), nn.Conv2d(8, 3, 3, padding=1))
    bundle = export(
        module, patch_size=8, size=(30, 50), task="segmentation", out=tmp_path / "b", engines=False
    )
    assert module.training and module[0].weight.dtype == torch.float32
    assert [check.rounded for check in bundle.report.checks] == [False, True]
    assert Predictor.load(bundle, backend="ort-cpu")(tiny.photo((30, 50))).labels.shape == (30, 50)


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
def test_an_interrupted_export_leaves_the_earlier_bundle_whole(tiny_backbone, own_bundle, failure):
    def stop_once_a_file_is_written(step):
        if contents(own_bundle.parent).keys() - before.keys() - set(own_bundle.parent.iterdir()):
            raise failure

    before = contents(own_bundle.parent)
    with pytest.raises(failure):
        export(tiny_backbone, k=1, out=own_bundle, progress=stop_once_a_file_is_written, **QUICK)
    assert contents(own_bundle.parent) == before


def test_changed_source_weights_are_not_used_as_the_reference(recorded, save, tmp_path, cli):
    folder = tiny.save_backbone(tiny.randomise(tiny.make_backbone("dinov2"), seed=4), tmp_path / "backbone")
    bundle = recorded(load_model(folder))
    tiny.save_backbone(tiny.randomise(tiny.make_backbone("dinov2"), seed=5), folder)
    finished = cli("validate", bundle.root, "--images", save("photo.png"))
    assert finished.status == 2 and "have changed" in finished.err
