"""These tests run the programs that tests/cpp/run builds, so only that script collects them."""

import os
import subprocess
from functools import cache
from pathlib import Path

import pytest
from PIL import Image
from torch import nn

from phasebake.exporter import export
from phasebake.runtime import Predictor
from tests.cpp.edits import edit_manifest
from tests.cpp.feeding import Feed
from tests.support.models import tiny

BUILD = os.environ.get("PHASEBAKE_CPP_BUILD")
collect_ignore_glob = [] if BUILD else ["test_*.py"]
PROGRAMS = {"phasebake-run": "installed/bin", "overlay": "example-cpp", "count": "example-c"}
LSAN_OPTIONS = f"suppressions='{Path(__file__).with_name('leaks.supp')}':print_suppressions=0"


@pytest.fixture(scope="session")
def build():
    return Path(BUILD)


def sanitized(**changes):
    own = {"LSAN_OPTIONS": LSAN_OPTIONS, "TBB_ENABLE_SANITIZERS": 1}  # or ASan refuses OpenVINO's threads
    return os.environ | {name: str(value) for name, value in (own | changes).items()}


@pytest.fixture
def cpp(build):
    """Run a program. Any other exit status than `status`, or a sanitizer's report, fails the test."""

    def run(program, *arguments, status=0, stdin=None, **environment):
        command = [build / PROGRAMS.get(program, "sanitized/bin") / program, *map(str, arguments)]
        done = subprocess.run(
            command, stdin=stdin, capture_output=True, text=True, timeout=120, env=sanitized(**environment)
        )
        assert "Sanitizer" not in done.stderr and "runtime error:" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def feed(build, tmp_path):
    """Start feed.cpp on a bundle. A sanitizer's report fails the test as it ends."""
    processes = []
    with (tmp_path / "feed.log").open("w") as log:

        def start(bundle):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            processes.append(
                subprocess.Popen([build / "sanitized/bin/feed", bundle], **pipes, env=sanitized())
            )
            return Feed(processes[-1], Predictor.load(bundle, backend="ort-cpu"))

        yield start
        for process in processes:
            process.communicate(timeout=120)
    assert not any(process.returncode for process in processes), (tmp_path / "feed.log").read_text()


@pytest.fixture(scope="session")
def colour_bundle(tmp_path_factory):
    """Labels each pixel with its strongest channel. K = 1 and 4, 28x42, batch 2."""
    out = tmp_path_factory.mktemp("colour") / "bundle"
    plain = {"patch_size": 14, "task": "segmentation", "mean": (0, 0, 0), "std": (1, 1, 1)}
    export(
        tiny.PatchMean(14), k=[1, 4], size="28x42", batch=2, precision="fp32", out=out, engines=False, **plain
    )
    edit_manifest(out, lambda fields: fields["model"].update(class_names=["red", "green", "blue"]))
    return out


@pytest.fixture(scope="session")
def many_classes_bundle(tmp_path_factory):
    """int32 labels and the variance, with no dense map."""
    out = tmp_path_factory.mktemp("many") / "bundle"
    module = tiny.randomise(nn.Conv2d(3, 300, 14, stride=14))
    options = {"patch_size": 14, "task": "segmentation", "outputs": "labels,variance", "precision": "fp32"}
    return export(module, size="60x90", out=out, engines=False, **options).path


@pytest.fixture(scope="session")
def camera_bundle(tmp_path_factory):
    """For a form: labels 60x90 frames with their strongest channel. K=1, at 26x38, an uneven ratio."""

    @cache
    def bundle(form, yuv=None):
        options = {"patch_size": 2, "task": "segmentation", "k": 1, "precision": "fp32", "engines": False}
        frames = {"frame": "60x90", "size": "26x38", "input": form, "yuv": yuv}
        return export(tiny.PatchMean(2), out=tmp_path_factory.mktemp(form) / "b", **options, **frames).path

    return bundle


@pytest.fixture
def photo_file(tmp_path):
    Image.fromarray(tiny.photo((60, 90))).save(tmp_path / "cat.png")
    return tmp_path / "cat.png"
