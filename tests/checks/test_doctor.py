"""`doctor` runs each backend in a child, and gives one command."""

from importlib import metadata
from types import SimpleNamespace

import pytest

from phasebake.checks import trial
from phasebake.engines.build import build_engines
from phasebake.engines.targets import resolve_targets
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import PhasebakeError

FRESH = 'python -m venv .venv-cuda{0} && .venv-cuda{0}/bin/pip install ".[cuda{0}]"'
CUDA_12 = {"tensorrt-cu12-libs": "10.16", "cuda-bindings": "12.9", "onnxruntime-gpu": "1.26.0"}


@pytest.mark.parametrize(
    ("driver", "packages", "problem", "remedy"),
    [
        (13000, {}, None, 'run: pip install ".[cuda13]"'),
        (12040, {"onnxruntime": "1.32"}, None, 'onnxruntime onnxruntime-gpu && pip install ".[cuda12]"'),
        (13010, CUDA_12, None, 'run: pip install ".[cuda12]"'),
        (12040, {"onnxruntime-gpu": "1.32.0"}, "driver 580 or later) is needed by onnx", FRESH.format(12)),
        (13000, {"nvidia-cudnn-cu12": "9.1", "nvidia-cudnn-cu13": "9.2"}, "overwrite", FRESH.format(13)),
        (11080, CUDA_12, "serves CUDA 11.8", "Install NVIDIA's driver 580 or later."),
    ],
)
def test_the_command_suits_the_driver_and_the_packages(
    cli, gpu_double, monkeypatch, driver, packages, problem, remedy
):
    def only_on_the_cpu(backend):
        if backend.on_gpu:
            raise PhasebakeError("broken")
        return "ran"

    gpu_double.cuda.driver = driver
    monkeypatch.setattr(trial, "try_in_child", only_on_the_cpu)
    found = {name: [SimpleNamespace(version=version)] for name, version in packages.items()}
    monkeypatch.setattr(metadata, "distributions", lambda name: found.get(name, []))
    finished = cli("doctor", "--json")
    assert finished.json["remedy"].endswith(remedy) and finished.status == bool(problem)
    assert [problem in text for text in finished.json["problems"]] == [True] * bool(problem)


def test_a_backend_that_crashes_is_reported(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import signal\nsignal.raise_signal(signal.SIGSEGV)\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(PhasebakeError, match=r"crashed on a small graph \(Segmentation fault"):
        trial.try_in_child(BACKENDS["ort-cpu"])


def test_the_trial_graph_has_a_fused_attention(tmp_path):
    (engine,) = build_engines(Bundle(trial.BUNDLE), resolve_targets(gpus="sm75"), tmp_path)
    assert engine.record.fused_attention == 1
