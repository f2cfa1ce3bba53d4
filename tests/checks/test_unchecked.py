"""A check that did not happen is never a pass."""

from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

from phasebake.checks import validation
from phasebake.exporter import export
from phasebake.runtime import CheckFailed, Predictor
from phasebake.runtime.base.files import user_cache
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.verify.first_load import stored_reference
from tests.cpp.edits import edit_reference
from tests.support.altered import Replanned
from tests.support.models import tiny

QUICK = {"size": "42x56", "precision": "fp32", "engines": False}
pytestmark = pytest.mark.slow


def test_a_graph_too_large_to_check_is_told_recorded_and_checked_when_it_loads(
    cli, tiny_backbone, tmp_path, monkeypatch
):
    def export_with_memory(available, *more):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: type("", (), {"available": available}))
        flags = ["--k", "1,4", "--size", "140x140", "--precision", "fp32", "--output-stride", 14, *more]
        return cli("export", "--backbone", tiny_backbone, *flags, "--out", tmp_path / "b", "--no-engines")

    assert "No graph could be validated" in export_with_memory(0).err
    finished = export_with_memory(1_000_000, "--verbose")
    bundle = Bundle(tmp_path / "b")
    assert finished.status == 0 and "K=4 140x140 fp32 ort has NOT been checked" in finished.err
    assert "2 of 4 checks were skipped" in finished.out and "2 of 4 graphs agree" in finished.out
    assert "Tracing k4-140x140" in finished.err and finished.out.count("  pass\n") == 2
    assert bundle.manifest.unchecked == tuple(graph.path for graph in bundle.manifest.graphs if graph.k == 4)
    assert "Not checked at export" in cli("inspect", bundle.root).out
    again = cli("validate", bundle.root, "--backend", "ort-cpu", "--json")
    assert (again.status, again.json["passed"], again.json["complete"]) == (1, False, False)

    edit_reference(bundle.root, lambda arrays: {"dense": 2 * arrays["dense"]})
    with pytest.raises(CheckFailed, match="disagrees with the reference"):
        Predictor.load(bundle.root, backend="ort-cpu")
    assert Predictor.load(bundle.root, k=1, backend="ort-cpu").k == 1
    assert not (user_cache() / "passed").exists(), "K=1 was checked at export, and is not checked again"


def test_the_raised_fp32_gate_is_measured_told_and_still_fails_a_fault(tmp_path):
    model = tiny.make_backbone("dinov2")
    model.embeddings.position_embeddings.data += 3000  # FP32 then loses digits in each LayerNorm
    model = Replanned(model, FP32, lambda plan: replace(plan, largest_logit=1e4, largest_baked_logit=1e4))
    exported = export(model, out=tmp_path / "b", **QUICK)
    bundle = Bundle(exported)
    floor = stored_reference(bundle, bundle.manifest.graphs[0])[1].gate_floor.item()
    assert bundle.manifest.beyond_fp32 and 1e-4 < floor <= 1e-2
    assert {check.agreement.gate for check in exported.report.checks} == {floor}
    assert validation.BEYOND_FP32_NOTE in exported.report.notes
    edit_reference(bundle.root, lambda arrays: {"dense": arrays["dense"] * np.float32(1 + 2 * floor)})
    assert not validation.validate(Bundle(exported), backend="ort-cpu").passed


def test_engines_that_cannot_run_here_are_still_checked_for_damage(cli, no_gpu, own_bundle):
    cli("build", own_bundle, "--gpu", "sm89")
    finished = cli("validate", own_bundle, "--backend", "ort-cpu")
    assert finished.status == 0 and "none was run" in finished.out
    plan = next(own_bundle.glob("engines/k4-*.plan"))
    content = bytearray(plan.read_bytes())
    content[len(content) // 2] ^= 1
    for damage in (lambda: plan.write_bytes(content), lambda: plan.with_suffix(".json").write_text("{")):
        damage()
        finished = cli("validate", own_bundle)
        assert finished.status == 2 and plan.stem in finished.err and "is damaged" in finished.err


def test_a_modules_engine_shows_its_fused_attentions(cli, tmp_path):
    class Maps(torch.nn.Sequential):
        def forward(self, images):
            return self[0].forward_intermediates(images, 1)[1][0]

    export(
        Maps(tiny.make_backbone("timm-dinov2", embed_dim=64)),
        patch_size=14,
        k=1,
        size="70x70",
        out=tmp_path / "b",
        engines=False,
    )
    assert cli("build", tmp_path / "b", "--gpu", "sm89").out.splitlines()[2].split()[-1] == "2"
