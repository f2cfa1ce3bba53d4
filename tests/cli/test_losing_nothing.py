"""Across the commands: what they refuse to replace, and what a killed one leaves."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time

import psutil
import pytest
from PIL import Image

from phasebake.exporter import export
from phasebake.runtime.base.scratch import clear_leftovers, scratch_path
from tests.released.frozen import FROZEN
from tests.support.clips import read_clip, write_clip
from tests.support.models import tiny
from tests.support.scenes import write_scenes

pytestmark = pytest.mark.slow
PHASEBAKE = [sys.executable, "-m", "phasebake.cli"]
BRIEF_BENCH = ["--rows", "ort-cpu", "--k", 1, "--rounds", 1]
KILLED = """
import os, sys
from pathlib import Path
from phasebake.runtime.base.files import atomic_path
from phasebake.runtime.base.scratch import scratch_path
from phasebake.common.temporary import temporary_folder
root = Path(sys.argv[1])
with scratch_path(root, folder=True) as bundle, temporary_folder("") as features:
    with atomic_path(root / "bundle/engines/k4-a.plan"), atomic_path(root / "out/a.npy"):
        (bundle / "weights").touch(), (features / "tokens").touch()
        os.kill(os.getpid(), 9)
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture
def training(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    backbone, data = shutil.copytree(FROZEN / "backbone", tmp_path / "backbone"), write_scenes(tmp_path, 2)
    return ["--backbone", backbone, "--images", data / "images", "--labels", data / "labels", "--steps", 1]


def test_training_replaces_only_its_own_kind_of_file(cli, training, own_bundle, tmp_path):
    head, fusion = (
        shutil.copy(FROZEN / f"{name}.safetensors", tmp_path) for name in ("depth-head", "lattice")
    )
    fit = ["fit", *training, "--task", "segmentation"]
    fuse = [
        "fit-fusion",
        *training,
        "--head",
        FROZEN / "segmentation-head.safetensors",
        "--fusion",
        "lattice",
    ]
    others = [
        tmp_path / "backbone/model.safetensors",
        tmp_path / "images/0.png",
        own_bundle / "head.safetensors",
    ]
    for command, own, other in ((fit, head, fusion), (fuse, fusion, head)):
        for path in (*others, tmp_path / other):
            before, finished = path.read_bytes(), cli(*command, "--out", path)
            assert (finished.status, path.read_bytes()) == (2, before) and "would replace" in finished.err
        assert cli(*command, "--out", own).status == 0


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        (["diagnose", "BUNDLE", FROZEN / "photo.png", "--out", "FILE"], "phases.jpg"),
        (["bench", "BUNDLE", *BRIEF_BENCH, "--plot", "FILE"], "bench.svg"),
        (["bench", "BUNDLE", *BRIEF_BENCH, "--csv", "FILE"], "bench.csv"),
        (["references", "BUNDLE", "--out", "FOLDER"], "inputs.json"),
    ],
)
def test_a_report_replaces_an_earlier_one_and_nothing_else(cli, segmentation_bundle, tmp_path, flags, name):
    path = tmp_path / name
    arguments = [{"BUNDLE": segmentation_bundle, "FILE": path, "FOLDER": tmp_path}.get(f, f) for f in flags]
    assert [cli(*arguments).status for _ in range(2)] == [0, 0]
    Image.fromarray(tiny.photo((20, 20))).save(path, "JPEG")
    before, finished = path.read_bytes(), cli(*arguments)
    assert (finished.status, path.read_bytes()) == (2, before) and "would replace" in finished.err


def test_a_full_temporary_folder_is_named(cli, training, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        finished = cli("fit", *training, "--task", "segmentation", "--out", tmp_path / "head")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert finished.status == 1 and "temporary has no room for the images' features" in finished.err


def test_later_runs_clear_what_a_killed_one_left(cli, training, own_bundle, tiny_backbone, tmp_path):
    def leftovers():
        return [*tmp_path.rglob(".partial-*"), *tmp_path.rglob("phasebake-scratch-*")]

    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == -signal.SIGKILL
    assert len(leftovers()) == 4
    cli("build", own_bundle, "--gpu", "sm89")
    cli("predict", own_bundle, FROZEN / "photo.png", "--out", tmp_path / "out")
    export(tiny_backbone, k=1, size="28x28", precision="fp32", engines=False, out=tmp_path / "other")
    assert len(leftovers()) == 1
    cli("fit", *training, "--task", "segmentation", "--out", tmp_path / "head")
    assert not leftovers()


def test_a_living_runs_files_are_left_alone(tmp_path):
    (tmp_path / ".partial-notes").touch()
    with scratch_path(tmp_path, ".npy"), scratch_path(tmp_path, folder=True):
        clear_leftovers(tmp_path)
        assert len(list(tmp_path.iterdir())) == 3


def test_a_hangup_during_a_video_leaves_its_frames_so_far(segmentation_bundle, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [tiny.photo((48, 64))] * 3000)
    arguments = ["predict", segmentation_bundle, clip, "--out", tmp_path / "out", "--backend", "ort-cpu"]
    usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may be running under nohup
    with subprocess.Popen([*PHASEBAKE, *arguments]) as run:
        signal.signal(signal.SIGHUP, usual)
        wait_for(lambda: (tmp_path / "out/a.unfinished.overlay.mp4").exists())
        run.send_signal(signal.SIGHUP)
    assert run.returncode == 128 + signal.SIGHUP and not list(tmp_path.glob("out/.*"))
    record = json.loads((tmp_path / "out/a.unfinished.result.json").read_text())
    assert len(read_clip(tmp_path / "out/a.unfinished.overlay.mp4")[0]) == record["frames"] > 0


def test_the_builder_ends_with_its_parent(own_bundle):
    with subprocess.Popen([*PHASEBAKE, "build", own_bundle, "--gpu", "sm89"]) as run:
        wait_for(lambda: list(own_bundle.glob("engines/.partial-*")))
        (builder,) = wait_for(psutil.Process(run.pid).children)
        run.kill()
    wait_for(lambda: not builder.is_running() or builder.status() == psutil.STATUS_ZOMBIE)
    assert [path.stat().st_size for path in own_bundle.glob("engines/.partial-*")] == [0]


@pytest.mark.parametrize(("backend", "said"), [("ort-cpu", "ran"), ("openvino", "cannot run in a forked")])
def test_a_forked_child_can_close_its_predictor_and_exit(segmentation_bundle, backend, said):
    code = f"""
import os, numpy
from phasebake.runtime import PhasebakeError, Predictor
predictor = Predictor.load({str(segmentation_bundle)!r}, backend={backend!r}, threads=2)
image = numpy.zeros((60, 90, 3), numpy.uint8)
predictor(image)
if os.fork():
    assert os.wait()[1] == 0
    predictor(image)
else:
    try:
        print(predictor(image) and "ran")
    except PhasebakeError as error:
        print(error)
predictor.close()
"""
    assert said in subprocess.check_output([sys.executable, "-c", code], timeout=60, text=True)
