"""Each step of the GPU path fails in turn, in the doubles."""

import gc
import re
import sys

import numpy as np
import pytest

from phasebake.runtime import BackendUnavailable, PhasebakeError, Predictor
from phasebake.runtime.bundle import Bundle
from tests.support import doubles
from tests.support.models import tiny

IMAGE = tiny.photo((60, 90))
TENSORRT_STEPS = ("runtime", "engine", "context", "address", "enqueue")
CUDA_STEPS = (
    *("cudaGetDeviceProperties", "cudaSetDevice", "cudaStreamCreateWithFlags", "cudaEventCreate"),
    *("cudaMalloc", "cudaMemsetAsync", "cudaMallocHost", "cudaMemcpyAsync", "cudaGraphLaunch"),
)


def fail(trt, step):
    trt.cuda.fail(step) if step.startswith("cuda") else trt.failing.add(step)


@pytest.fixture
def rtx_bundle(own_bundle, gpu_double, monkeypatch):
    monkeypatch.delitem(sys.modules, "tensorrt")
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", gpu_double)
    doubles.add_engines(Bundle(own_bundle), builder="rtx", gpu="sm80+", gpu_name=None)
    return own_bundle


@pytest.mark.parametrize("step", [*TENSORRT_STEPS, *CUDA_STEPS])
def test_a_named_backend_raises_and_auto_goes_on_and_tells(
    engine_bundle, gpu_double, caplog, monkeypatch, step
):
    monkeypatch.setitem(sys.modules, "openvino", None)  # which would compile the graph each time
    fail(gpu_double, step)
    cause = step if step in CUDA_STEPS else "TensorRT (could not|refused)"
    with pytest.raises(PhasebakeError, match=cause):
        Predictor.load(engine_bundle.root, backend="tensorrt")
    assert Predictor.load(engine_bundle.root).backend == "ort-cpu"
    assert re.search(f"passed over tensorrt: {cause}", caplog.text)
    gc.collect()
    assert not gpu_double.cuda.memory and not gpu_double.cuda.handles


@pytest.mark.parametrize(
    "step", ["captured enqueue", "cudaStreamBeginCapture", "cudaStreamEndCapture", "cudaGraphInstantiate"]
)
def test_a_failed_capture_is_told_and_the_engine_still_runs(engine_bundle, gpu_double, caplog, step):
    with Predictor.load(engine_bundle.root, backend="tensorrt") as predictor:
        expected, launches = predictor(IMAGE).dense, gpu_double.cuda.launches
    fail(gpu_double, step)
    with Predictor.load(engine_bundle.root, backend="tensorrt") as predictor:
        np.testing.assert_array_equal(predictor(IMAGE).dense, expected)
    assert gpu_double.cuda.launches == launches and "No CUDA graph was captured" in caplog.text
    assert not gpu_double.cuda.memory and not gpu_double.cuda.handles


@pytest.mark.parametrize("bindings_start", [True, False])
def test_too_old_a_driver_is_named_before_tensorrt_is_touched(rtx_bundle, gpu_double, bindings_start):
    gpu_double.cuda.driver, gpu_double.Runtime = 12040, lambda _: pytest.fail("the real one would crash")
    if not bindings_start:
        gpu_double.cuda.fail("cudaGetDeviceCount", doubles.Status.cudaErrorInsufficientDriver)
    with pytest.raises(BackendUnavailable, match=r"serves CUDA 12\.4.*driver 580.*rtx-cu13.*\[cuda12\]"):
        Predictor.load(rtx_bundle, backend="tensorrt")


def test_rtx_refuses_a_gpu_that_is_not_on_its_list(rtx_bundle, gpu_double):
    gpu_double.cuda.gpu.major, gpu_double.cuda.gpu.minor = 9, 0
    with pytest.raises(BackendUnavailable, match=r"is sm90\. It needs standard TensorRT"):
        Predictor.load(rtx_bundle, backend="tensorrt")


def test_rtx_compiles_an_engine_once_for_each_driver(rtx_bundle, gpu_double, tmp_path):
    def compiles_so_far():
        Predictor.load(rtx_bundle, backend="tensorrt", cache_dir=tmp_path).close()
        return gpu_double.compiles

    assert [compiles_so_far(), compiles_so_far()] == [1, 1]
    next(tmp_path.glob("rtx/*.blob")).write_bytes(b"damaged")
    assert [compiles_so_far(), compiles_so_far()] == [2, 2]
    gpu_double.cuda.driver += 10
    assert compiles_so_far() == 3


def test_one_orin_refuses_anothers_engine_and_tensorrts_warnings_show(engine_bundle, gpu_double, capsys):
    vars(gpu_double.cuda.gpu).update(
        name=b"Orin", integrated=1, multiProcessorCount=8, totalGlobalMem=7620 << 20
    )
    doubles.add_engines(engine_bundle, gpu_name="Orin (16 SMs, 62 GiB)")
    with pytest.raises(BackendUnavailable, match=r"fits Orin \(8 SMs, 8 GiB\).*built for Orin \(16 SMs"):
        Predictor.load(engine_bundle.root, backend="tensorrt")
    doubles.add_engines(engine_bundle, gpu_name="Orin")
    gpu_double.warnings = ["built on another model of device"]
    Predictor.load(engine_bundle.root, backend="tensorrt")
    assert "another model of device" in capsys.readouterr().err
