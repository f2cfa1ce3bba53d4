"""Each CUDA extra resolves to one major version of CUDA, on each Python."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CASES = [(python, major) for python in ("3.10", "3.11", "3.12", "3.13") for major in (12, 13)]

pytestmark = pytest.mark.slow


def majors(pins):
    found = {int(major) for name in pins for major in re.findall(r"-cu(\d\d)\b", name)}
    found |= {
        int(pins[name].split(".")[0]) for name in ("cuda-bindings", "nvidia-cuda-runtime") if name in pins
    }
    if "onnxruntime-gpu" in pins:  # which cuDNN it asks for is what shows its own
        assert any(name.startswith("nvidia-cudnn") for name in pins) and "onnxruntime" not in pins
    return found


def resolve(python, major):
    """The PyTorch on PyPI is for CUDA 13, so `export` goes only with that."""
    names = f"cuda{major}", f"rtx-cuda{major}", *["export"] * (major == 13)
    platform = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_35"]
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--system-certs", *platform]
    extras = (f"--extra={name}" for name in names)
    return subprocess.run([*command, *extras, ROOT / "pyproject.toml"], capture_output=True, text=True)


@pytest.fixture(scope="module")
def resolved():
    """All at once, since they mostly wait for the index."""
    with ThreadPoolExecutor(len(CASES)) as pool:
        return dict(zip(CASES, pool.map(lambda case: resolve(*case), CASES), strict=True))


@pytest.mark.parametrize(("python", "major"), CASES)
def test_one_major_version(resolved, python, major):
    done = resolved[python, major]
    assert done.returncode == 0, done.stderr
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", done.stdout, re.MULTILINE))
    assert majors(pins) == {major} and f"tensorrt-cu{major}" in pins
    assert ("onnxruntime-gpu" in pins) == ((python, major) != ("3.10", 13))
