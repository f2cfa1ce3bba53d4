"""A rehearsal of scripts/gpu-check: tiny models, the TensorRT double, and PyTorch on the CPU.

It cannot show `buffers`, or the K table's `cuda-graph` row, which need PyTorch on CUDA.
"""

import json
import sys
from functools import partial

import pytest

from phasebake.evaluation.bench.eager import EagerModels
from phasebake.runtime.bundle.precisions import FP16, FP32
from phasebake.runtime.errors import BackendUnavailable
from scripts.benchmarks import gpu_check as script
from scripts.benchmarks.synthetic import tiny
from tests import doubles


@pytest.fixture
def gpu_check(gpu_double, monkeypatch, tmp_path):
    start, make = EagerModels.__init__, tiny.make_backbone

    def start_on_the_cpu(self, bundle, gpu, threads=None):
        start(self, bundle, None)
        self.plans = self._model.plans((FP32, FP16), self._calibration())

    def no_cuda(*_):
        raise BackendUnavailable("no CUDA in PyTorch")

    monkeypatch.setattr(EagerModels, "__init__", start_on_the_cpu)
    monkeypatch.setattr(tiny, "make_backbone", lambda kind, **_: make(kind))
    monkeypatch.setattr(tiny, "full_size", make)
    monkeypatch.setattr(script, "write_head", lambda path, **_: tiny.save_meta_head(tmp_path / path.name))
    monkeypatch.setattr(script, "PLANTS", ["key_bias"])
    monkeypatch.setattr(script, "TABLE_KS", [1, 2])
    monkeypatch.setattr(script, "GraphedTorchSession", no_cuda)
    monkeypatch.setattr(script, "resolve_targets", list)
    monkeypatch.setattr(script, "build_engines", lambda bundle, *_, **__: doubles.add_engines(bundle))
    monkeypatch.setattr(script, "bench", partial(script.bench, rounds=1))

    def run(*parts):
        report = tmp_path / "report.json"
        options = ["--size", "48x64", "--work", str(tmp_path), "--report", str(report), "--only", *parts]
        monkeypatch.setattr(sys, "argv", ["gpu-check", *options])
        with pytest.raises(SystemExit) as stop:
            script.main()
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


def test_both_comparisons_have_their_rows(gpu_check):
    status, checks = gpu_check("peers", "benchmark")
    peers, table = ({(row["name"], row["k"]) for row in check["rows"]} for check in checks.values())
    names = ("eager-loop", "eager-batched", "tensorrt")
    assert peers == {(name, 4) for name in (*names, "stock-tensorrt")}
    assert table == {(name, k) for name in names for k in (1, 2)}
    assert status == 0
