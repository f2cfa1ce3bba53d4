"""Every flag and name that a release offered is still there, and the README's commands run."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from importlib import import_module, metadata
from pathlib import Path

import pytest
from PIL import Image

from phasebake.runtime import Predictor
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.bundle.precisions import PRECISIONS
from tests.released import freeze
from tests.released.frozen import FROZEN, RELEASES, short_id
from tests.support.models import tiny

ROOT = Path(__file__).resolve().parents[2]
RELEASED = {release: json.loads((release / "interface.json").read_text()) for release in RELEASES}
RELEASED_README_COMMANDS = (
    "phasebake export --k 4 --backbone dinov3",
    "phasebake build bundles/dinov3",
    "phasebake predict bundles/dinov3 photo.jpg --out results",
    "phasebake bench bundles/dinov3",
)


def readme_block(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


def readme_commands(program):
    lines = (line.partition("#")[0].strip() for line in readme_block("sh").splitlines())
    return tuple(line for line in lines if line.startswith(program))


@pytest.mark.parametrize("release", RELEASES, ids=short_id)
def test_a_command_keeps_its_flags_and_their_defaults_and_requires_no_new_one(release):
    commands = freeze.describe_commands()
    for command, then in RELEASED[release]["commands"].items():
        now = commands[command]
        assert {flag: now[flag]["default"] for flag in then} == {flag: then[flag]["default"] for flag in then}
        assert all(then.get(flag, {}).get("required") for flag in now if now[flag]["required"]), command


@pytest.mark.parametrize("release", RELEASES, ids=short_id)
def test_each_python_name_keeps_its_parameters_and_requires_no_new_one(release):
    now = freeze.describe_names()
    for name, then in RELEASED[release]["names"].items():
        assert set(then) <= set(now[name]), name
        assert all("=" in new or new.startswith("is a ") for new in set(now[name]) - set(then)), name


def test_the_documented_attributes_and_choices_are_still_there():
    with Predictor.load(FROZEN / "bundles/segmentation", backend="ort-cpu") as predictor:
        assert (predictor.k, predictor.backend, predictor.sizes) == (4, "ort-cpu", (freeze.SIZE,))
        assert tuple(predictor(FROZEN / "photo.png").outputs) == ("dense", "labels", "variance")
    assert {"tensorrt", "ort-cuda", "ort-tensorrt", "ort-cpu"} <= set(BACKENDS)
    assert {"fp16", "bf16", "fp32"} <= set(PRECISIONS)
    extras = {"cpu", "gpu", "export", "eval", "tensorrt", "rtx", "jetson", "video", "triton"}
    assert extras <= set(metadata.metadata("phasebake").get_all("Provides-Extra"))


def test_fit_fusion_trains_from_its_documented_path(tmp_path):
    fit_fusion = import_module("phasebake.evaluation.fusion.fitting").fit_fusion
    inputs = (FROZEN / "backbone", FROZEN / "segmentation-head.safetensors", "lattice")
    fitted = fit_fusion(
        *inputs, FROZEN / "data/images", FROZEN / "data/labels", tmp_path / "out", k=2, steps=2
    )
    assert import_module("phasebake.exporter.fusion").fusion_k(fitted.path) == 2


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ("accuracy", "--data --only"),
        ("accuracy-fusion", "--data --retime"),
        ("peers", "speed kernels --rounds"),
        ("planted", ""),
        ("predict-limits", "--work"),
        ("speed-limits", "shares large export"),
    ],
)
def test_a_documented_benchmark_starts(script, flags, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, "--help"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit):
        runpy.run_path(str(ROOT / "scripts" / script), run_name="__main__")
    assert {script, *flags.split()} <= set(re.findall(r"[\w-]+", capsys.readouterr().out))


def test_a_benchmark_starts_from_any_folder(tmp_path):
    usage = subprocess.check_output([ROOT / "scripts/benchmark", "accuracy", "--help"], cwd=tmp_path)
    assert b"--only" in usage


@pytest.mark.parametrize("commands", sorted({readme_commands("phasebake "), RELEASED_README_COMMANDS}))
def test_the_readmes_commands_run(commands, hub, cli, no_gpu, tmp_path, monkeypatch):
    backbone = tiny.save_backbone(tiny.make_backbone("timm-dinov3"), tmp_path / "backbone")
    hub.add("timm/vit_small_patch16_dinov3.lvd1689m", backbone)
    monkeypatch.chdir(tmp_path)
    Image.fromarray(tiny.photo((60, 90))).save("photo.jpg")
    printed = {}
    for _, command, *arguments in map(shlex.split, commands):
        # As the README says to, on a machine with no GPU.
        arguments += ["--gpu", "sm89"] * (command == "build")
        finished = cli(command, *arguments, *["--rounds", "1"] * (command == "bench"))
        assert finished.status == 0, finished.err
        printed[command] = finished.out
    assert (
        "DINOv3 License" in printed["export"] and "sm89" in printed["build"] and "eager" in printed["bench"]
    )
    assert "phasebake build" in printed["export"] or "fused attention" in printed["export"]
    assert list(tmp_path.glob("results/photo*.png"))
    graphs = cli("inspect", "bundles/dinov3", "--json").json["graphs"]
    assert {(g["k"], g["size"], g["precision"], g["target"]) for g in graphs} == {
        (4, "512x512", "fp32", "ort"),
        (4, "512x512", "fp16", "ort"),
        (4, "512x512", "fp16", "portable"),
    }
    names = {}
    exec(readme_block("python"), names)
    assert names["descriptors"].shape == (tiny.WIDTH, 15, 23)


def test_the_readme_names_extras_and_scripts_that_exist():
    (install,) = readme_commands("pip ")
    extras = re.search(r"\[(.*)\]", install)[1].split(",")
    assert set(extras) <= set(metadata.metadata("phasebake").get_all("Provides-Extra"))
    assert [os.access(ROOT / script, os.X_OK) for script in readme_commands("scripts/")] == [True, True]
