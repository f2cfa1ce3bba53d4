"""A copy of phasebake gains a backend, or a family, through one new file and one line."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import save_file

from tests.architecture.made_up_family import MadeUpVit
from tests.architecture.sources import LAYERS, ROOT
from tests.released.frozen import FROZEN, assert_stored_results
from tests.support.models import tiny

DATA = ["--images", FROZEN / "data/images", "--labels", FROZEN / "data/labels"]
# One process for all the commands, since importing torch is most of their time.
DRIVER = """
import contextlib, io, json, sys
from phasebake.cli.app import main
printed = {}
for arguments in json.loads(sys.argv[1]):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            main(arguments)
        except SystemExit as stop:
            assert not stop.code, arguments
    printed[arguments[0]] = json.loads(out.getvalue()) if "--json" in arguments else out.getvalue()
print(json.dumps(printed))
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def extended(tmp_path):
    """Add a file to a folder and its name to that folder's registry, then run commands."""

    def run(file, folder, *commands):
        package = tmp_path / "copy/phasebake"
        for layer in LAYERS:
            shutil.copytree(
                ROOT / layer, package / layer, ignore=shutil.ignore_patterns("__pycache__", "cpp")
            )
        shutil.copy(Path(__file__).with_name(file), package / folder / "made_up.py")
        registry = package / folder / "registry.py"
        registry.write_text(registry.read_text().replace("MODULES = (\n", 'MODULES = (\n    ".made_up",\n'))
        finished = subprocess.run(
            [sys.executable, "-c", DRIVER, json.dumps(commands, default=str)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(package.parent)},
            capture_output=True,
            text=True,
        )
        assert finished.returncode == 0, finished.stderr
        return json.loads(finished.stdout)

    return run


def test_a_made_up_backend_joins_every_command(extended, hub, tmp_path):
    """The hub is empty, so `eval` skips the K=1 baseline that it would export."""
    bundle = FROZEN / "bundles/lattice"
    printed = extended(
        "made_up_backend.py",
        "runtime/backends",
        ["doctor", "--json"],
        ["predict", bundle, FROZEN / "photo.png", "--npy", "--out", "results"],
        ["validate", bundle, "--json"],
        ["bench", bundle, "--rows", "made-up,ort-cpu", "--no-baseline", "--rounds", "1", "--json"],
        ["eval", bundle, *DATA, "--device", "cpu", "--json"],
    )
    assert any(found["name"] == "made-up" for found in printed["doctor"]["backends"] if found["works"])
    assert (
        json.loads((tmp_path / "results/photo.result.json").read_text())["settings"]["backend"] == "made-up"
    )
    assert_stored_results("lattice", tmp_path / "results")
    assert list(Path(os.environ["XDG_CACHE_HOME"]).glob("phasebake/passed/*")), "checked at its first load"
    checked = [(c["target"], c["passed"]) for c in printed["validate"]["checks"] if c["backend"] == "made-up"]
    assert checked == [("portable", True)]
    assert [(row["name"], row["device"]) for row in printed["bench"]["rows"]] == [
        ("made-up", "cpu"),
        ("ort-cpu", "cpu"),
    ]
    scores = {row["backend"]: row["scores"] for row in printed["eval"]["rows"] if row["k"] == 2}
    assert scores["made-up"] == pytest.approx(scores["ort-cpu"])


def test_a_made_up_family_is_fitted_planned_exported_and_loaded_again(extended, hub, tmp_path):
    (folder := tmp_path / "checkpoint").mkdir()
    (folder / "config.json").write_text(json.dumps({"kind": "made-up"}))
    save_file(tiny.randomise(MadeUpVit()).state_dict(), folder / "model.safetensors")
    hub.add("someone/made-up", folder)
    model, brief = ["--backbone", "made-up", "--head", "head"], [*DATA, "--steps", "3"]
    printed = extended(
        "made_up_family.py",
        "exporter/families",
        ["fit", "--backbone", "made-up", "--task", "segmentation", *brief, "--out", "head"],
        ["fit-fusion", *model, *brief, "--fusion", "lattice", "--k", "2", "--out", "fusion"],
        ["export", *model, "--fusion", "fusion", "--size", "28x42", "--no-engines", "--out", "bundle"],
        ["inspect", "bundle", "--json"],
        ["validate", "bundle", "--images", FROZEN / "photo.png", "--backend", "ort-cpu", "--json"],
    )
    manifest = printed["inspect"]
    assert "A made-up licence" in printed["export"]
    assert (manifest["model"]["patch_size"], manifest["model"]["std"]) == (10, [0.25] * 3)
    assert {graph["attention_blocks"] for graph in manifest["graphs"]} == {2}
    assert any("keys centred" in change["change"] for change in manifest["precision_plan"])
    assert [check["passed"] for check in printed["validate"]["checks"]] == [True] * 3
