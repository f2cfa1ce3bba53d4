"""`doctor` runs each backend in a child, and gives one command that works however phasebake was installed."""

import json
import shlex
import sys
from importlib import metadata

import pytest

from phasebake.checks import doctor, trial
from phasebake.engines.build import build_engines
from phasebake.engines.targets import resolve_targets
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.base.extras import install_command, pip_command
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.errors import PhasebakeError
from phasebake.runtime.machine.installation import remedy

OWN_METADATA = next(filter(None, map(metadata.distribution("phasebake").read_text, ("METADATA", "PKG-INFO"))))
PIP = [sys.executable, "-m", "pip"]
CUDA_12 = {"tensorrt-cu12-libs": "10.16", "cuda-bindings": "12.9", "onnxruntime-gpu": "1.26.0"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """The packages of an environment that holds nothing else, as an installer records them."""
    real = metadata.distributions
    monkeypatch.setattr(metadata, "distributions", lambda name: real(name=name, path=[str(tmp_path)]))

    def write(packages, origin=None):
        texts = {name: f"Name: {name}\nVersion: {version}\n" for name, version in packages.items()}
        for name, text in {"phasebake": OWN_METADATA, **texts}.items():
            (folder := tmp_path / f"{name.replace('-', '_')}.dist-info").mkdir()
            (folder / "METADATA").write_text(text)
        if origin:
            (tmp_path / "phasebake.dist-info/direct_url.json").write_text(json.dumps(origin))

    return write


@pytest.mark.parametrize(
    ("driver", "packages", "problem", "advice"),
    [
        (13000, {}, None, 'pip install "tensorrt-cu13'),
        (12040, {"onnxruntime": "1.32"}, None, "uninstall -y onnxruntime onnxruntime-gpu &&"),
        (13010, CUDA_12, None, 'pip install "tensorrt-cu12'),
        (12040, {"onnxruntime-gpu": "1.32.0"}, "driver 580 or later) is needed by onnx", "venv .venv-cuda12"),
        (13000, {"nvidia-cudnn-cu12": "9.1", "nvidia-cudnn-cu13": "9.2"}, "overwrite", "venv .venv-cuda13"),
        (11080, CUDA_12, "serves CUDA 11.8", "Install NVIDIA's driver 580 or later."),
    ],
)
def test_the_command_suits_the_driver_and_the_packages(
    gpu_double, install, driver, packages, problem, advice
):
    gpu_double.cuda.driver = driver
    install(packages)
    findings = [doctor.Finding(name, not backend.on_gpu, "") for name, backend in BACKENDS.items()]
    assert advice in doctor.mending(findings)
    assert [problem in text for text in doctor.problems()] == [True] * bool(problem)


def test_an_extra_is_installed_by_its_own_packages_into_this_interpreter():
    assert shlex.split(install_command("cpu")) == [*PIP, "install", "onnxruntime>=1.21", "onnx>=1.17"]
    assert "onnxruntime>=1.21; python_version < '3.11'" in shlex.split(install_command("cuda13"))
    for extra in metadata.metadata("phasebake").get_all("Provides-Extra"):
        packages = shlex.split(install_command(extra))[len(PIP) + 1 :]
        assert packages and not any("phasebake" in one or "extra" in one for one in packages)


def test_a_checkout_that_was_never_installed_is_named(monkeypatch):
    monkeypatch.setattr(metadata, "distributions", lambda name: [])
    folder, _, extra = shlex.split(install_command("cpu"))[-1].partition("[")
    assert extra == "cpu]" and trial.BUNDLE.resolve().is_relative_to(folder)


def test_without_pip_it_is_uv_or_else_pip_is_fetched(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert shlex.split(pip_command("install", "av")) == [*PIP[:2], "ensurepip", "&&", *PIP, "install", "av"]
    (tmp_path / "uv").touch(mode=0o755)
    assert shlex.split(pip_command("uninstall", "av")) == ["uv", "pip", "uninstall", "--python", PIP[0], "av"]


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        ({"url": "file:///"}, "phasebake[cuda12] @ file:///"),
        (
            {"url": "file:///r", "vcs_info": {"vcs": "git", "commit_id": "1a"}},
            "phasebake[cuda12] @ git+file:///r@1a",
        ),
        ({"url": "file:///deleted/phasebake.whl"}, "./phasebake-{}-py3-none-any.whl[cuda12]"),
        (None, "./phasebake-{}-py3-none-any.whl[cuda12]"),
    ],
)
def test_a_new_venv_gets_phasebake_from_where_this_one_did(install, origin, requirement):
    install({"onnxruntime-gpu": "1.32.0"}, origin)
    assert remedy(12040).endswith(f'pip install "{requirement.format(metadata.version("phasebake"))}"')


@pytest.mark.slow
def test_a_missing_tool_is_told_with_its_command_on_one_line(cli, no_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    finished = cli("doctor")
    assert f"export: Exporting needs timm. Run: {install_command('export')}" in finished.out.splitlines()
    assert finished.status == 0 and "Running a small graph on ort-cpu" in finished.err


@pytest.mark.slow
def test_a_backend_that_crashes_is_reported(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import signal\nsignal.raise_signal(signal.SIGSEGV)\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(PhasebakeError, match=r"crashed on a small graph \(Segmentation fault"):
        trial.try_in_child(BACKENDS["ort-cpu"])


@pytest.mark.slow
def test_the_trial_graph_has_a_fused_attention(tmp_path):
    (engine,) = build_engines(Bundle(trial.BUNDLE), resolve_targets(gpus="sm75"), tmp_path)
    assert engine.record.fused_attention == 1
