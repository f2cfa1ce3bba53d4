"""A rehearsal of scripts/gpu-check: tiny models, the TensorRT double, and PyTorch on the CPU.

It cannot show `buffers`, the K table's `cuda-graph` row, or PyTorch in the engine's place, which need
PyTorch on CUDA.
"""

import json
import shutil
import sys
from functools import partial

import pytest

from phasebake.checks import trial
from phasebake.evaluation.bench.eager import EagerModels
from phasebake.evaluation.bench.frames import Camera
from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.bundle.precisions import FP16, FP32
from phasebake.runtime.errors import BackendUnavailable
from phasebake.runtime.machine.gpus import find_gpu
from scripts.benchmarks import gpu_check as script
from tests.support import doubles
from tests.support.models import tiny

pytestmark = pytest.mark.slow
CAMERA = Camera((126, 224), PixelForm("nv12", "bt709"))
SCOPE = script.Scope(
    tiny.make_backbone, partial(tiny.make_backbone, "dinov3"), ("key_bias",), (1, 2), 1, CAMERA
)


@pytest.fixture
def gpu_check(gpu_double, monkeypatch, tmp_path):
    """What is replaced stands in for the GPU: PyTorch's CUDA, the builder and the trial's child."""
    start = EagerModels.__init__

    def start_on_the_cpu(self, bundle, gpu, threads=None):
        start(self, bundle, None)
        self.plans = self._model.plans((FP32, FP16), self._calibration())

    def no_cuda(*_):
        raise BackendUnavailable("no CUDA in PyTorch")

    monkeypatch.setattr(EagerModels, "__init__", start_on_the_cpu)
    monkeypatch.setattr(script, "GraphedTorchSession", no_cuda)
    monkeypatch.setattr(script, "resolve_targets", list)
    monkeypatch.setattr(
        script, "build_engines", lambda bundle, *_, **__: doubles.add_engines(bundle, gpu=find_gpu().arch)
    )
    monkeypatch.setattr(trial, "resolve_targets", list)
    monkeypatch.setattr(trial, "build_engines", lambda bundle, _, folder: doubles.add_engines(bundle, folder))
    monkeypatch.setattr(script, "try_in_child", lambda backend: trial.try_here(backend, tmp_path / "trial"))

    def run(*parts):
        report = tmp_path / "report.json"
        options = ["--size", "48x64", "--work", str(tmp_path), "--report", str(report), "--only", *parts]
        monkeypatch.setattr(sys, "argv", ["gpu-check", *options])
        with pytest.raises(SystemExit) as stop:
            script.main(SCOPE)
        return stop.value.code, json.loads(report.read_text())["checks"]

    return run


def test_models_pass_where_a_backend_exists_and_a_wrong_engine_fails(gpu_check, gpu_double):
    status, checks = gpu_check("precision", "backends")
    expected = {
        "PyTorch FP16": "passed",
        "tensorrt": "passed",
        "ort-cuda": "skipped",
        "ort-tensorrt": "skipped",
    }
    assert {(name.split(",")[0], check["status"]) for name, check in checks.items()} == set(expected.items())
    assert status == 0 and not checks["PyTorch FP16, dinov3 key_bias"]["plain_fp16"]["passed"]
    gpu_double.distort = lambda output: output * 1.1
    status, checks = gpu_check("backends")
    assert status == 1 and checks["tensorrt, dinov3 key_bias"]["status"] == "FAILED"


def test_each_method_is_checked_and_a_backend_that_will_not_load_fails(gpu_check, gpu_double):
    names = ["tensorrt, a small graph", "tensorrt, refinement", "tensorrt, int8", "tensorrt, any-batch"]
    status, checks = gpu_check("doctor", "methods")
    assert status == 0 and [checks[name]["status"] for name in names] == ["passed"] * 4
    gpu_double.failing = {"engine"}
    status, checks = gpu_check("doctor", "methods", "peers")
    assert status == 1 and {checks[name]["status"] for name in [*names, "against a stock export"]} == {
        "FAILED"
    }


def test_the_plan_is_timed_beside_plain_fp16(gpu_check, gpu_double):
    """On Turing, since the double runs no BF16."""
    gpu_double.cuda.gpu.major, gpu_double.cuda.gpu.minor = 7, 5
    status, checks = gpu_check("plan")
    (times,) = checks.values()
    assert status == 0 and times["unplanted"] > 0 and times["query_key_weights"] > 0


def test_both_paths_of_a_frame_are_timed_from_both_memories(
    gpu_check, gpu_double, frame_bundle, segmentation_bundle, tmp_path
):
    for name, bundle in (("baked", frame_bundle), ("plain", segmentation_bundle)):  # in place of two exports
        shutil.copytree(bundle, tmp_path / f"dinov3-{name}-48x64/bundle")
    gpu_double.cuda.gpu.major, gpu_double.cuda.gpu.minor = 7, 5
    _, checks = gpu_check("frames")
    table, paths, _ = checks.values()
    assert table["status"] == paths["status"] == "passed"
    assert len(paths["ms"]) == 4 and paths["label_agreement"] < 1
    assert len({row["bundle"] for row in table["rows"] if row["name"] == "tensorrt" and row["in_ms"]}) == 2


def test_both_comparisons_have_their_rows(gpu_check):
    status, checks = gpu_check("peers", "benchmark")
    peers, table = ({(row["name"], row["k"]) for row in check["rows"]} for check in checks.values())
    names = ("eager-loop", "eager-batched", "tensorrt")
    assert peers == {(name, 4) for name in (*names, "stock-tensorrt")}
    assert table == {(name, k) for name in names for k in (1, 2)}
    assert status == 0
