"""Wherever a command that writes for TensorRT is killed, it can be run again, and finishes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from phasebake.engines.inventory import intact_engines
from phasebake.runtime.bundle import Bundle
from tests.engines.serving.test_single_file import renamed
from tests.engines.serving.test_triton import add_plans


def visible(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path: (folder / path).read_bytes() for path in files if not str(path).startswith(".")}


@pytest.fixture
def kills(cli, tmp_path):
    """Runs a command, and gives a copy of its folder as it was before each move or removal in it."""

    def run(folder, *arguments):
        states = []

        def watched(change):
            def changed(*paths, **options):
                if Path(paths[-1]).is_relative_to(folder):
                    states.append(shutil.copytree(folder, tmp_path / f"killed-{len(states)}"))
                return change(*paths, **options)

            return changed

        with pytest.MonkeyPatch.context() as patch:
            for owner, name in ((os, "rename"), (Path, "replace"), (Path, "unlink"), (Path, "rmdir")):
                patch.setattr(owner, name, watched(getattr(owner, name)))
            assert cli(*arguments).status == 0
        assert len(states) > 1
        return states

    return run


@pytest.mark.parametrize("again", [False, True], ids=["first", "forced"])
@pytest.mark.parametrize("command", ["triton", "deepstream", "references"])
def test_the_same_command_finishes(cli, kills, segmentation_bundle, planar_bundle, tmp_path, command, again):
    earlier = renamed(planar_bundle, tmp_path / "earlier/bundle", list("abcde"))
    bundle = shutil.copytree(
        segmentation_bundle if command == "triton" else planar_bundle, tmp_path / "bundle"
    )
    if command == "deepstream":
        add_plans(earlier, "sm86", ks=[4]), add_plans(bundle, "sm87", ks=[4])
    out, options = tmp_path / "out", ["--force"] * (again and command != "references")
    if again:
        assert cli(command, earlier, "--out", out).status == 0
    for killed in kills(out, command, bundle, "--out", out, *options):
        finished = cli(command, bundle, "--out", killed, *options)
        assert finished.status == 0, finished.err
        assert visible(killed) == visible(out) and not list(killed.rglob(".partial-*"))


def test_a_forced_build_never_leaves_a_plan_with_anothers_record(cli, kills, own_bundle, monkeypatch):
    def another_plan(command, **_):
        """As TensorRT's process, whose plans differ from build to build."""
        Path(json.loads(command[-1])["plan"]).write_bytes(os.urandom(16))
        return subprocess.CompletedProcess(command, 0, json.dumps({"products": {"HALF": 1}}))

    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setattr(subprocess, "run", another_plan)
    assert cli("build", own_bundle, "--gpu", "sm89").status == 0
    for killed in kills(own_bundle, "build", own_bundle, "--gpu", "sm89", "--force"):
        assert intact_engines(Bundle(killed))
        assert cli("build", killed, "--gpu", "sm89").status == 0 and len(intact_engines(Bundle(killed))) == 2
