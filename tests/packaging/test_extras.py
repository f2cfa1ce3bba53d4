"""Each CUDA extra resolves to one major version of CUDA, on each Python."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.slow


def majors(pins):
    found = {int(major) for name in pins for major in re.findall(r"-cu(\d\d)\b", name)}
    found |= {
        int(pins[name].split(".")[0]) for name in ("cuda-bindings", "nvidia-cuda-runtime") if name in pins
    }
    if "onnxruntime-gpu" in pins:  # which cuDNN it asks for is what shows its own
        assert any(name.startswith("nvidia-cudnn") for name in pins) and "onnxruntime" not in pins
    return found


@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12", "3.13"])
@pytest.mark.parametrize(("major", "others"), [(12, []), (13, ["export"])])
def test_one_major_version(python, major, others):
    """The PyTorch on PyPI is for CUDA 13, so `export` goes only with that."""
    extras = [f"--extra={name}" for name in (f"cuda{major}", f"rtx-cuda{major}", *others)]
    platform = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_35"]
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--system-certs", *platform, *extras]
    done = subprocess.run([*command, ROOT / "pyproject.toml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", done.stdout, re.MULTILINE))
    assert majors(pins) == {major} and f"tensorrt-cu{major}" in pins
    assert ("onnxruntime-gpu" in pins) == ((python, major) != ("3.10", 13))
