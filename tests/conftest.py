import gc
import json
import os
import shutil
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from huggingface_hub import constants as hub_constants
from PIL import Image

from phasebake.cli.app import main
from phasebake.runtime.backends.openvino import library as openvino_library
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import BF16, FP32
from phasebake.runtime.machine import cuda as cuda_backend
from phasebake.runtime.machine.cpu import instruction_sets
from tests.ort_gpu.library import OnnxRuntimeGpu
from tests.support import doubles
from tests.support.hub import Hub
from tests.support.models import tiny

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
ISA_LIMIT = "OV_CPU_MAX_ISA"

pytest_plugins = ["tests.support.bundles", "tests.support.machine"]


def pytest_configure():
    # So that `auto` computes in FP32 on every CPU. tests/cpp/test_openvino.py also runs without the limit.
    os.environ.setdefault(ISA_LIMIT, "AVX512_CORE")
    # A run in the background, or under nohup, would ignore the signals that tests stop a command with.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    # Importing and tracing make millions of lasting objects, and each full collection walks them all.
    gc.set_threshold(50_000)


@pytest.fixture(scope="module", autouse=True)
def earlier_objects_left_alone():
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def private_user_cache(tmp_path_factory, monkeypatch):
    """Each test gets an empty phasebake cache, and keeps the real model cache."""
    monkeypatch.setenv("HF_HOME", hub_constants.HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """scripts/test names an empty one for all its processes."""
    return Path(os.environ.get("PHASEBAKE_TEST_RUN") or tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="session", autouse=True)
def private_user_state(run_folder):
    """Where checkpoints are is known to the whole run, as its bundles are shared."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(run_folder / "state"))
        yield


@pytest.fixture
def no_known_checkpoints(tmp_path, monkeypatch):
    """Otherwise a bundle finds the copy of its weights that another test loaded."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def made_once(run_folder):
    """The path that `make` writes, in whichever process of the run asks first."""

    def path_of(name, make):
        path = run_folder / name
        with FileLock(run_folder / f"{name}.lock"):
            if not (done := run_folder / f"{name}.done").exists():
                make(path)
                done.touch()
        return path

    return path_of


@pytest.fixture
def empty_model_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("models")
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(folder))
    monkeypatch.setenv("HF_HUB_CACHE", str(folder))
    return folder


@pytest.fixture
def hub(empty_model_cache, monkeypatch):
    """An empty hub on loopback, in the real one's place for this process and its children."""
    with Hub() as server:
        template = hub_constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(hub_constants.ENDPOINT, server.url)
        monkeypatch.setattr(hub_constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(hub_constants, "ENDPOINT", server.url)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        for name, value in (("HF_HUB_OFFLINE", False), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", True)):
            monkeypatch.setattr(hub_constants, name, value)
            monkeypatch.setenv(name, str(int(value)))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the labelled data in ../shared/data is not here")
    return SHARED_DATA


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run `phasebake ...` in this process. An exception that would be a traceback fails the test."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Finished(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def gpu_double(monkeypatch):
    """The TensorRT double, with the CUDA double as its `.cuda`, in place of the real modules."""
    trt = doubles.TensorRt(doubles.Cuda())
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setattr(cuda_backend, "import_module", lambda _: trt.cuda)
    cuda_backend.cudart.cache_clear()
    yield trt
    gc.collect()  # finalizers must reach the double that allocated
    cuda_backend.cudart.cache_clear()


@pytest.fixture
def engine_bundle(own_bundle, gpu_double):
    """With plans that the double runs."""
    opened = Bundle(own_bundle)
    doubles.add_engines(opened)
    return opened


@pytest.fixture(scope="session")
def ort_gpu(made_once):
    if not shutil.which("nvcc"):
        pytest.skip("the stand-in CUDA libraries need the toolkit's headers")
    return OnnxRuntimeGpu(made_once("onnxruntime-gpu", OnnxRuntimeGpu.install))


@pytest.fixture
def bf16_cpu(monkeypatch):
    """OpenVINO takes this CPU for one with BF16. With AVX-512 alone it really computes in it, but slowly."""
    if "avx512f" not in instruction_sets() or os.environ[ISA_LIMIT] != "AVX512_CORE":
        pytest.skip("OpenVINO needs AVX-512 to compute in BF16")
    monkeypatch.setattr(openvino_library, "native_arithmetics", lambda: (BF16, FP32))


@pytest.fixture
def no_gpu(gpu_double, monkeypatch):
    """The same answer on a machine that has one."""
    monkeypatch.delitem(sys.modules, "tensorrt")
    gpu_double.cuda.cudaGetDeviceCount, gpu_double.cuda.driver = lambda: (doubles.OK, 0), 0


@pytest.fixture
def predict(cli, segmentation_bundle, tmp_path):
    """`phasebake predict` on the CPU, into `tmp_path / "out"`."""

    def run(*arguments, bundle=segmentation_bundle, out=tmp_path / "out"):
        return cli("predict", bundle, *arguments, "--out", out, "--backend", "ort-cpu")

    return run


@pytest.fixture
def save(tmp_path):
    """Write a photo under `tmp_path / "in"`."""

    def write(name, size=(45, 70), photo="chelsea"):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(tiny.photo(size, photo)).save(path)
        return path

    return write
