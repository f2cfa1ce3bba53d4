"""Each task takes the outputs that it can mean, and refuses the others."""

import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from phasebake.checks.validation import validate
from phasebake.exporter import export
from phasebake.exporter.bundling.writer import file_entries, write_manifest
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.own_module import wrap_module
from phasebake.exporter.model.sources import load_model
from phasebake.exporter.options import ExportOptions
from phasebake.exporter.pipeline import load
from phasebake.runtime import InputError, Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import Sample
from tests.support.models import tiny

QUICK = {"size": "42x56", "precision": "fp32", "engines": False}


class Module(nn.Module):
    def __init__(self, channels, finish=lambda maps: maps):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.finish = nn.Conv2d(3, channels, 14, 14), finish

    def forward(self, images):
        return self.finish(self.conv(images))


def assert_labels_follow_the_logit(bundle):
    with Predictor.load(bundle, backend="ort-cpu") as predictor:
        for size, sizing in (((42, 56), "resize"), ((101, 77), "resize"), ((101, 130), "tile")):
            result = predictor(tiny.photo(size), sizing=sizing)
            clear = np.abs(result.dense[0]) > 1e-5
            assert len(result.dense) == 1 and 0 < result.labels.mean() < 1
            np.testing.assert_array_equal(result.labels[clear], result.dense[0][clear] > 0)


@pytest.fixture(scope="module")
def one_logit(made_once):
    options = {"patch_size": 14, "task": "segmentation", "k": 2, "rolling": True} | QUICK
    return made_once("one-logit", lambda folder: export(Module(1), out=folder, **options))


@pytest.mark.slow
def test_one_logit_is_label_1_where_it_is_positive(one_logit):
    assert_labels_follow_the_logit(one_logit)
    photo, predictor = tiny.photo((42, 56)), Predictor.load(one_logit, backend="ort-cpu")
    expected, stream = predictor(photo).dense[0] > 0, predictor.rolling()
    in_graph = predictor.selection.session.run(photo[None], ["labels"])["labels"][0]
    np.testing.assert_array_equal(in_graph, expected)
    np.testing.assert_array_equal([stream(photo).labels for _ in range(2)][-1], expected)


@pytest.mark.slow
def test_a_head_of_one_logit_gives_labels_alone_and_builds(tiny_backbone, tmp_path):
    head, photo = tiny.save_meta_head(tmp_path / "head.pth", classes=1), tiny.photo((42, 56))
    alone = export(
        tiny_backbone, head=head, k=2, outputs="labels", size="42x56", gpu="sm89", out=tmp_path / "b"
    )
    variant = Variant(phase_set(2, 14), (42, 56), 14)
    expected = (
        load_model(tiny_backbone, head).reference(torch.tensor(photo[None]), variant)["dense"][0, 0] > 0
    )
    np.testing.assert_array_equal(Predictor.load(alone, backend="ort-cpu")(photo).labels, expected)
    assert len(alone.engines) == 1 and 0 < expected.float().mean() < 1


@pytest.mark.slow
def test_a_bundle_that_took_the_argmax_of_one_logit_is_mended_and_named(one_logit, tmp_path):
    bundle = Bundle(shutil.copytree(one_logit, tmp_path / "bundle"))
    for graph in (graph for graph in bundle.manifest.graphs if "labels" in graph.output_names):
        model = onnx.load(bundle.root / graph.path, load_external_data=False)
        (positive,) = (node for node in model.graph.node if node.op_type == "Greater")
        positive.input[1] = positive.input[0]
        (bundle.root / graph.path).write_bytes(model.SerializeToString())
        sample = Sample.read(bundle.root / graph.reference)
        (bundle.root / graph.reference).write_bytes(replace(sample, labels=0 * sample.labels).to_bytes())
    (bundle.root / "manifest.json").unlink()
    write_manifest(bundle.root, bundle.manifest.model_copy(update={"files": file_entries(bundle.root)}))
    assert_labels_follow_the_logit(bundle.root)
    first = validate(Bundle(bundle.root), backend="ort-cpu").checks[0]
    assert "export it again" in first.agreement.failures[0]


def test_a_probability_is_not_taken_for_a_logit(tmp_path):
    options = {"patch_size": 14, "k": 1, "out": tmp_path / "b", **QUICK}
    with pytest.raises(InputError, match=r"Remove its last sigmoid.*--task dense"):
        export(Module(1, torch.sigmoid), task="segmentation", **options)
    wrap_module(Module(1, torch.sigmoid), 14, [(42, 56)], "dense", None, None)
    wrap_module(Module(1, lambda maps: 0.5 + maps / 10), 14, [(42, 56)], "segmentation", None, None)


@pytest.mark.parametrize(
    ("module", "task", "size", "message"),
    [
        (
            Module(5, lambda m: m.permute(0, 2, 3, 1)),
            None,
            "42x56",
            r"\(1, 3, 4, 5\), with the channels last",
        ),
        (
            Module(3, lambda m: m.permute(0, 2, 3, 1)),
            None,
            "42x42",
            r"\(1, 3, 3, 3\), with the channels last",
        ),
        (Module(8), "depth", "42x56", r"\(1, 8, 3, 4\), and depth is one channel"),
        (Module(5, lambda m: m.argmax(1, keepdim=True)), "segmentation", "42x56", "return logits"),
        (Module(5, lambda m: m.transpose(0, 1)), None, "42x56", "one map for each image"),
    ],
)
def test_an_output_that_its_task_cannot_mean_is_refused(tmp_path, module, task, size, message):
    with pytest.raises(InputError, match=message):
        export(module, patch_size=14, task=task, k=1, size=size, out=tmp_path / "b")


def test_a_fixed_size_module_is_told_its_canvas(tmp_path):
    fixed, options = Module(2, lambda m: m + torch.ones(3, 4)), QUICK | {"patch_size": 14, "k": [1, 2]}
    with pytest.raises(InputError, match="fails on a 56x70 canvas, which is the size plus"):
        export(fixed, out=tmp_path / "b", **options)
    assert load(ExportOptions(fixed, **options | {"size": "35x49"})).map_size((42, 56)) == (3, 4)


@pytest.mark.slow
def test_control_flow_is_refused_with_its_line_and_no_graph(tmp_path, capfd):
    def branch(maps):
        return maps * 2 if maps.sum() > 0 else maps

    with pytest.raises(InputError, match=r"test_what_leaves\.py, line \d+: return maps \* 2 if"):
        export(Module(2, branch), patch_size=14, out=tmp_path / "b", **QUICK)
    assert len("".join(capfd.readouterr()).splitlines()) < 5
