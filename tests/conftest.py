import gc
import json
import os
import shutil
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import onnx
import pytest
from filelock import FileLock
from huggingface_hub import constants as hub_constants

from phasebake.cli.app import main
from phasebake.exporter import export
from phasebake.exporter.bundling.writer import file_entries, write_manifest
from phasebake.runtime.backends.openvino import library as openvino_library
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import BF16, FP32
from phasebake.runtime.cpu import instruction_sets
from phasebake.runtime.gpu import cuda as cuda_backend
from scripts.benchmarks.synthetic import tiny
from tests import doubles, shortcuts
from tests.hub import Hub
from tests.ort_gpu.library import OnnxRuntimeGpu

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
ISA_LIMIT = "OV_CPU_MAX_ISA"


def pytest_configure():
    # So that `auto` computes in FP32 on every CPU. tests/cpp/test_openvino.py also runs without the limit.
    os.environ.setdefault(ISA_LIMIT, "AVX512_CORE")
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


@pytest.fixture(scope="session", autouse=True)
def no_repeated_work():
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.keep_tables(patch)
        shortcuts.keep_photos(patch)
        yield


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


@pytest.fixture(scope="session")
def tiny_backbone(made_once):
    """The folder of a two-block DINOv2, 32 wide, with 14-pixel patches."""
    return made_once("backbone", lambda folder: tiny.save_backbone(tiny.make_backbone("dinov2"), folder))


@pytest.fixture(scope="session")
def tiny_head(made_once):
    return made_once("head.pth", tiny.save_meta_head)


@pytest.fixture(scope="session")
def exported_once(made_once, tiny_backbone):
    def bundle(name, **options):
        def make(folder):
            export(tiny_backbone, size="60x90", out=folder / "bundle", engines=False, **options)

        return made_once(name, make) / "bundle"

    return bundle


@pytest.fixture(scope="session")
def segmentation_bundle(exported_once, tiny_head):
    """Five classes, K = 1 and 4, 60x90, FP16. Shared: use `own_bundle` to change it."""
    return exported_once("segmentation", head=tiny_head, k=[1, 4])


@pytest.fixture(scope="session")
def descriptor_bundle(exported_once):
    """K=4, 60x90, stride 4, FP32."""
    return exported_once("descriptors", precision="fp32")


@pytest.fixture(scope="session")
def int8_bundle(exported_once, tiny_head):
    """Five classes, K=4, 60x90."""
    photos = [tiny.photo((60, 90), name) for name in ("astronaut", "coffee", "rocket")]
    return exported_once("int8", head=tiny_head, precision="int8", images=photos)


@pytest.fixture(scope="session")
def refined_bundle(exported_once, tiny_head):
    """Five classes, --refine 1, 60x90, FP16."""
    return exported_once("refined", head=tiny_head, refine=1)


@pytest.fixture(scope="session")
def any_batch_bundle(exported_once, tiny_head):
    """Five classes, K=4, 60x90, FP16, for 1 to 8 images."""
    return exported_once("any-batch", head=tiny_head, max_batch=8)


@pytest.fixture(scope="session")
def planar_bundle(exported_once, tiny_head):
    """Five classes, K=4, 60x90, FP32, for 1 or 2 images as planar floats."""
    return exported_once("planar", head=tiny_head, precision="fp32", max_batch=2, input="float-nchw")


@pytest.fixture
def leaky_bundle(planar_bundle, tmp_path):
    """Its graphs add a trace of the batch's mean to each image: too little for any other gate."""
    bundle = Bundle(shutil.copytree(planar_bundle, tmp_path / "leaky"))
    leak = """<ir_version: 9, opset_import: ["": 18]> leak (float[N, 3, H, W] image) => (leaked) {
        axes = Constant <value_ints = [0]> ()  share = Constant <value_float = 4e-5> ()
        mean = ReduceMean(image, axes)  gap = Sub(mean, image)  trace = Mul(gap, share)
        leaked = Add(image, trace) }"""
    for graph in bundle.manifest.graphs:
        model = onnx.load(bundle.root / graph.path, load_external_data=False)
        for node in model.graph.node:
            node.input[:] = ["leaked" if name == "image" else name for name in node.input]
        for node in reversed(onnx.parser.parse_model(leak).graph.node):
            model.graph.node.insert(0, node)
        (bundle.root / graph.path).write_bytes(model.SerializeToString())
    (bundle.root / "manifest.json").unlink()
    write_manifest(bundle.root, bundle.manifest.model_copy(update={"files": file_entries(bundle.root)}))
    return bundle.root


@pytest.fixture
def own_bundle(segmentation_bundle, tmp_path):
    return shutil.copytree(segmentation_bundle, tmp_path / "bundle")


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
