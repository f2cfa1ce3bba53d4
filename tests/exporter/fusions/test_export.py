"""Each shape of fusion goes from its name or file to a validated FP16 bundle and an engine."""

import shlex
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from phasebake.exporter import export
from phasebake.exporter.model.fusions.catalogue import TRAINED
from phasebake.exporter.model.sources import load_model
from phasebake.runtime import Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import relative_l2
from tests.support.fusion_cases import SIZE, disturbed, photos, save, variant_for
from tests.support.tensorrt_rules import assert_keeps_the_rules

HAS_BUILDER = find_spec("tensorrt_rtx") is not None
# The other three differ from tuned-attention in their weights and one activation. test_forms.py has them all.
SHAPES = {
    "lattice": "segmentation",
    "tuned-attention": "segmentation",
    "gated-residual": "depth",
    "local-variance": "depth",
    "embedding-average": "segmentation",
}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=SHAPES.items(), ids="-".join)
def exported(request, tiny_backbone, heads, tmp_path_factory):
    (name, task), folder = request.param, tmp_path_factory.mktemp("fusion")
    fusion = disturbed(load_model(tiny_backbone, heads[task]), name, 2)
    options = {"fusion": save(fusion, folder / "file")} if name in TRAINED else {"fusion": name, "k": 2}
    options |= {"gpu": "sm89"} if HAS_BUILDER else {"engines": False}
    return fusion, export(tiny_backbone, head=heads[task], size=SIZE, out=folder / "bundle", **options)


def test_bundle_validates_and_predicts(exported):
    fusion, result = exported
    assert result.report.passed and any(check.rounded for check in result.report.checks)
    assert {(graph.fusion, graph.k) for graph in Bundle(result).manifest.graphs} == {(fusion.fusion_name, 2)}
    with torch.no_grad():
        expected = fusion.reference(photos(), variant_for(fusion, 2))["dense"][0].numpy()
    assert relative_l2(Predictor.load(result, backend="ort-cpu")(photos()[0].numpy()).dense, expected) < 1e-4


@pytest.mark.skipif(not HAS_BUILDER, reason="needs tensorrt-rtx")
def test_engine_builds(exported):
    (engine,) = exported[1].engines
    assert engine.record.precision == "fp16" and engine.is_intact()


def test_its_graph_keeps_tensorrts_rules(exported):
    assert_keeps_the_rules(exported[1])


def test_no_node_lands_on_the_cpu(exported, ort_gpu):
    ort_gpu.assert_all_on_cuda(exported[1])


def test_from_labels_to_predictions(cli, tiny_backbone, tiny_head, labelled, tmp_path):
    fitted = cli(
        *("fit-fusion", "--backbone", tiny_backbone, "--head", tiny_head, "--fusion", "lattice", "--k", 2),
        *("--images", labelled / "images", "--labels", labelled / "segmentation", "--train-head"),
        *("--steps", 10, "--hold-out", 0.25, "--out", tmp_path / "my fusion.safetensors"),
    )
    assert fitted.status == 0 and "mIoU on 1 held-out" in fitted.out
    suggested, bundle = shlex.split(fitted.out.split("Next: phasebake")[1]), tmp_path / "bundle"
    refused = cli(*suggested, "--k", 4, "--out", bundle)
    assert refused.status == 2 and "trained for K=2" in refused.err and not bundle.exists()
    assert (
        cli(*suggested, "--precision", "fp32", "--outputs", "labels", "--no-engines", "--out", bundle).status
        == 0
    )
    (tmp_path / "my fusion.safetensors").unlink()
    assert cli("validate", bundle, "--backend", "ort-cpu", "--images", labelled / "images").status == 0
    assert len(np.unique(Predictor.load(bundle, backend="ort-cpu")(photos()[0].numpy()).labels)) > 1
