"""Every flag and documented name that a release offered is still there."""

import ast
import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from phasebake.exporter import export
from phasebake.exporter.options import ExportOptions
from phasebake.runtime import InputError, Predictor
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.bundle.precisions import PRECISIONS
from scripts.benchmarks import __main__ as benchmarks
from tests.released import freeze
from tests.released.frozen import FROZEN, RELEASES, short_id

ROOT = Path(__file__).resolve().parents[2]
RELEASED = {release: json.loads((release / "interface.json").read_text()) for release in RELEASES}
MOVED = {"phasebake.evaluation.fusion.fitting.fit_fusion": "phasebake.training.fit_fusion"}
EXPORT = "phasebake.exporter.export"


@pytest.mark.parametrize("release", RELEASES, ids=short_id)
def test_a_command_keeps_its_flags_and_their_defaults_and_requires_no_new_one(release):
    commands = freeze.describe_commands()
    for command, then in RELEASED[release]["commands"].items():
        now = commands[command]
        if command == "export":  # with no --frame, which is new, the size is what it was
            assert now["--size"]["default"] == "None"
            now["--size"]["default"] = format_size(*ExportOptions("dinov2").sizes)
        if command == "fit":  # it now reads four blocks: CHANGELOG.md has the upgrade step
            assert now["--layers"]["default"] == "None"
            now["--layers"]["default"] = then["--layers"]["default"]
        assert {flag: now[flag]["default"] for flag in then} == {flag: then[flag]["default"] for flag in then}
        assert all(then.get(flag, {}).get("required") for flag in now if now[flag]["required"]), command


@pytest.mark.parametrize("release", RELEASES, ids=short_id)
def test_a_documented_name_keeps_its_parameters_and_requires_no_new_one(release):
    now = freeze.describe_names()
    then = {MOVED.get(name, name): described for name, described in RELEASED[release]["names"].items()}
    for name in (now.keys() & then.keys()) - {EXPORT}:
        assert set(then[name]) <= set(now[name]), name
        assert all("=" in new or new.startswith("is a ") for new in set(now[name]) - set(then[name])), name


@pytest.mark.parametrize("release", RELEASES, ids=short_id)
def test_export_takes_each_of_its_keywords(release, tmp_path):
    """They are accepted if it gets as far as the backbone."""
    _, *described, _ = RELEASED[release]["names"][EXPORT]
    pairs = (keyword.removeprefix("* ").split("=") for keyword in described)
    keywords = {name: ast.literal_eval(default) for name, default in pairs} | {"out": tmp_path / "out"}
    (tmp_path / "no-model").mkdir()
    with pytest.raises(InputError, match="no-model"):
        export(backbone=tmp_path / "no-model", **keywords, progress=lambda step: None)


def test_the_documented_attributes_and_choices_are_still_there():
    with Predictor.load(FROZEN / "bundles/segmentation", backend="ort-cpu") as predictor:
        assert (predictor.k, predictor.backend, predictor.sizes) == (4, "ort-cpu", (freeze.SIZE,))
        result = predictor(FROZEN / "photo.png")
        assert tuple(result.outputs) == predictor.outputs == ("dense", "labels", "variance")
        assert all(getattr(result, name) is not None for name in (*result.outputs, "cell_size"))
    assert {"tensorrt", "ort-cuda", "ort-tensorrt", "ort-cpu"} <= set(BACKENDS)
    assert {"fp16", "bf16", "fp32"} <= set(PRECISIONS)
    extras = {"cpu", "gpu", "export", "eval", "tensorrt", "rtx", "jetson", "video", "triton"}
    assert extras <= set(metadata.metadata("phasebake").get_all("Provides-Extra"))


@pytest.mark.slow
@pytest.mark.parametrize("name", benchmarks.NAMES)
def test_a_benchmark_starts(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmark", name, "--help"])
    with pytest.raises(SystemExit):
        benchmarks.main()
    assert f"usage: benchmark {name}" in capsys.readouterr().out


def test_the_benchmarks_are_listed_from_any_folder(tmp_path):
    assert b"speed-limits" in subprocess.check_output([ROOT / "scripts/benchmark"], cwd=tmp_path)
