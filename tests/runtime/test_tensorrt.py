"""The tensorrt backend's own code, against the doubles."""

import gc
import inspect
import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorrt_rtx
from cuda.bindings import runtime as real_cuda

from phasebake.runtime import BackendUnavailable, CheckFailed, PhasebakeError, Predictor
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.verify.agreement import relative_l2
from tests.support import doubles
from tests.support.models import tiny

IMAGE = tiny.photo((60, 90))


@pytest.fixture
def bundle(engine_bundle):
    return engine_bundle


def test_the_cuda_double_has_the_real_names_and_parameters():
    names = [name for name in vars(doubles.Cuda) if name.startswith("cuda")]
    assert len(names) > 25
    for name in names:
        double, real = getattr(doubles.Cuda, name), getattr(real_cuda, name)
        if inspect.isfunction(double):
            assert list(inspect.signature(double).parameters)[1:] == list(
                inspect.signature(real).parameters
            ), name
        elif isinstance(double, int):
            assert double == real
        else:
            members = getattr(double, "__members__", None) or vars(double)
            assert all(getattr(real, member) == value for member, value in members.items())


def test_the_tensorrt_double_has_the_real_names_and_parameters():
    names = ("Runtime", "ICudaEngine", "IExecutionContext", "ILogger", "IRuntimeConfig", "IRuntimeCache")
    for double in (getattr(doubles, name) for name in names):
        for name, member in vars(double).items():
            if name.startswith("_"):
                continue
            real = getattr(getattr(tensorrt_rtx, double.__name__), name)
            if inspect.isfunction(member):
                # pybind11 keeps the signatures of the overloads in the docstring.
                overloads = re.findall(rf"{name}\((self:.*)\) ->", real.__doc__)
                real_names = [
                    [p for p, rest in re.findall(r"(\w+): ([^,]*)", o) if optional or "=" not in rest]
                    for o in overloads
                    for optional in (False, True)
                ]
                assert list(inspect.signature(member).parameters) in real_names, name
    for double in (doubles.DataType, doubles.Allocation, doubles.Specialization):
        assert set(double.__members__) <= set(getattr(tensorrt_rtx, double.__name__).__members__)


def test_results_match_the_cpu_and_own_their_memory(bundle):
    expected = Predictor.load(bundle.root, backend="ort-cpu")(IMAGE)
    with Predictor.load(bundle.root, backend="tensorrt") as predictor:
        result = predictor(IMAGE)
        predictor(np.zeros_like(IMAGE))
    assert relative_l2(result.dense, expected.dense) < 1e-2
    assert np.mean(result.labels == expected.labels) > 0.99


def test_a_frame_is_one_graph_launch_with_no_allocation_and_only_the_asked_copy(bundle, gpu_double):
    cuda = gpu_double.cuda
    with Predictor.load(bundle.root, backend="tensorrt") as predictor:
        before = (cuda.allocations, gpu_double.enqueues, cuda.launches + 1)
        cuda.copies.clear()
        predictor(IMAGE, outputs=["labels"])
    assert (cuda.allocations, gpu_double.enqueues, cuda.launches) == before
    assert cuda.copies == [("pinned", "device", IMAGE.nbytes), ("device", "pinned", 60 * 90)]


@pytest.mark.parametrize("release", ["close", "drop"])
def test_everything_is_released_in_order(bundle, gpu_double, release):
    predictor = Predictor.load(bundle.root, backend="tensorrt")
    if release == "close":
        predictor.close()
        with pytest.raises(PhasebakeError, match="closed"):
            predictor(IMAGE)
    else:
        del predictor
        gc.collect()
    assert gpu_double.destroyed == ["context", "engine", "runtime"]
    assert not gpu_double.cuda.memory and not gpu_double.cuda.handles


@pytest.mark.parametrize("allowed", range(6))
def test_a_failed_allocation_is_named_and_leaks_nothing(bundle, gpu_double, allowed):
    gpu_double.cuda.allocation_limit = allowed
    with pytest.raises(PhasebakeError, match=r"cudaMalloc\w* failed: cudaErrorMemoryAllocation"):
        Predictor.load(bundle.root, backend="tensorrt")
    assert not gpu_double.cuda.memory and not gpu_double.cuda.handles


def test_threads_get_their_own_results_and_keep_their_device(bundle, gpu_double):
    images = [np.roll(IMAGE, 5 * step, axis=1) for step in range(12)]
    with (
        Predictor.load(bundle.root, backend="tensorrt", device="cuda:1") as predictor,
        ThreadPoolExecutor(4) as pool,
    ):
        expected = [predictor(image).dense for image in images]
        for result, dense in zip(pool.map(predictor, images), expected, strict=True):
            np.testing.assert_array_equal(result.dense, dense)
    assert gpu_double.cuda.cudaGetDevice()[1] == 0


@pytest.mark.parametrize(
    "distort",
    [lambda x: np.roll(x, 1, axis=-1), lambda x: x * np.nan if x.dtype.kind == "f" else x, np.zeros_like],
)
def test_a_wrong_engine_is_refused_each_time(bundle, gpu_double, distort):
    gpu_double.distort = distort
    for _ in range(2):
        with pytest.raises(CheckFailed, match="disagrees with the reference"):
            Predictor.load(bundle.root, backend="tensorrt")
    assert not gpu_double.cuda.memory


@pytest.mark.slow
def test_auto_passes_over_a_wrong_engine_aloud_and_validate_fails_it(bundle, gpu_double, caplog, cli):
    gpu_double.distort = np.zeros_like
    assert Predictor.load(bundle.root).backend == "openvino"
    assert "passed over tensorrt" in caplog.text and "disagrees" in caplog.text
    assert cli("validate", bundle.root).status == 1


def test_a_pass_is_remembered_until_the_driver_changes_and_nothing_is_written_to_the_bundle(
    bundle, gpu_double
):
    def launches_at_load():
        before = gpu_double.cuda.launches
        assert Predictor.load(bundle.root).backend == "tensorrt"
        return gpu_double.cuda.launches - before

    files = set(bundle.root.rglob("*"))
    assert [launches_at_load(), launches_at_load()] == [2, 0]
    gpu_double.cuda.driver += 10
    assert launches_at_load() == 2
    assert set(bundle.root.rglob("*")) == files


def test_it_loads_with_nowhere_to_remember_the_pass(bundle, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(bundle.root / "manifest.json"))
    assert Predictor.load(bundle.root, backend="tensorrt")(IMAGE).labels.shape == (60, 90)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"graph_digest": "0" * 64}, "other weights"),
        ({"gpu": "sm86"}, "built for sm86, and this GPU is sm89"),
        ({"gpu_name": "Another GPU"}, "built for Another GPU"),
        ({"version": "10.4.0"}, r"version 10\.4\.0, and 10\.3\.0 is installed"),
        ({"version": "10.4.0", "version_compatible": True}, r"version 10\.4\.0"),
        ({"platform": "linux-riscv"}, "built for linux-riscv"),
        ({"sha256": "0" * 64}, "is damaged"),
        ({"version_compatible": True}, "--allow-host-code"),
    ],
)
def test_a_stale_engine_is_refused_with_the_reason(bundle, change, reason):
    doubles.add_engines(bundle, **change)
    with pytest.raises(BackendUnavailable, match=f"{reason}.*phasebake build"):
        Predictor.load(bundle.root, backend="tensorrt")


def test_compatible_engines_load_from_a_cache_folder(own_bundle, gpu_double, tmp_path):
    doubles.add_engines(
        Bundle(own_bundle), tmp_path / "cache", version_compatible=True, gpu="sm80+", gpu_name=None
    )
    gpu_double.__version__ = "10.16.1"
    predictor = Predictor.load(
        own_bundle, k=1, backend="tensorrt", cache_dir=tmp_path / "cache", allow_host_code=True
    )
    assert (predictor.k, predictor.backend) == (1, "tensorrt")


def test_a_plan_with_other_tensors_never_gets_the_buffers(bundle, descriptor_bundle):
    (other,) = doubles.add_engines(Bundle(descriptor_bundle), bundle.root / "other")
    sha256 = json.loads(other.with_suffix(".json").read_text())["sha256"]
    for plan in doubles.add_engines(bundle, sha256=sha256):
        plan.write_bytes(other.read_bytes())
    with pytest.raises(BackendUnavailable, match="has the tensors"):
        Predictor.load(bundle.root, backend="tensorrt")
