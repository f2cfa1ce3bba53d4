"""The TensorRT backend, short of running an engine."""

import json
import os
import shutil
from pathlib import Path

import pytest
import tensorrt_rtx

from phasebake.engines.inventory import list_engines
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.engine_store import find_engine
from phasebake.runtime.errors import BackendUnavailable
from phasebake.runtime.machine.gpus import Gpu, find_gpu
from phasebake.runtime.machine.libraries import TensorRtLibrary
from tests.support import doubles

TENSORRT_BUILDS = [Path(folder) for folder in os.environ["PHASEBAKE_TENSORRT_BUILDS"].split(":") if folder]
NO_HEADERS = "the TensorRT backend was not compiled: give tests/cpp/run a folder of {} headers"
ORIN = ("Orin (8 SMs, 8 GiB)", 87, "tensorrt", "10.3.0")


def builds(pattern, kind):
    found = [pytest.param(folder, id=folder.name) for folder in TENSORRT_BUILDS if folder.match(pattern)]
    return found or [pytest.param(None, marks=pytest.mark.skip(reason=NO_HEADERS.format(kind)))]


def python_finds(root, name, capability, builder, version, allow_host_code=False):
    bundle = Bundle(root)
    graph = bundle.find_graph(4, (60, 90), "fp16", "portable")
    gpu, library = Gpu(0, name, divmod(capability, 10), 0), TensorRtLibrary(builder, version, None)
    try:
        return str(find_engine(bundle, graph, gpu, [library], None, allow_host_code)[0].path)
    except BackendUnavailable:
        return ""


def test_cpp_finds_what_phasebake_build_wrote(cpp, cli, own_bundle):
    assert cli("build", own_bundle, "--gpu", "sm89").status == 0
    (engine,) = (engine for engine in list_engines(Bundle(own_bundle)) if engine.record.k == 4)
    found = cpp("store_probe", "find", own_bundle, "RTX 4090", 89, "rtx", engine.record.version)
    assert found.stdout == str(engine.path)


@pytest.mark.parametrize(
    ("changes", "action", "refusal"),
    [
        ({}, "find", None),
        ({"gpu": "sm80+", "gpu_name": None}, "find", None),
        ({"version_compatible": True, "version": "10.1.0"}, "trust", None),
        ({"version_compatible": True}, "find", "holds host code"),
        ({"version_compatible": True, "version": "10.16.1.11"}, "trust", "version 10.16.1.11"),
        ({"version": "10.1.0"}, "find", "version 10.1.0"),
        ({"gpu": "sm89"}, "find", "built for sm89"),
        ({"gpu_name": "Orin (16 SMs, 62 GiB)"}, "find", "built for Orin (16 SMs"),
        ({"gpu_name": "Orin"}, "find", None),
        ({"platform": "windows-amd64"}, "find", "built for windows"),
        ({"builder": "rtx"}, "find", "needs the rtx library"),
        ({"graph_digest": "0" * 64}, "find", "other weights"),
        ({"sha256": "0" * 64}, "find", "is damaged"),
        ({"format_version": 2}, "find", ""),
    ],
)
def test_both_runtimes_take_and_refuse_the_same_engines(cpp, own_bundle, changes, action, refusal):
    plan = cpp("store_probe", "add", own_bundle, *ORIN).stdout
    record = Path(plan).with_suffix(".json")
    record.write_text(json.dumps(json.loads(record.read_text()) | changes))
    found = cpp("store_probe", action, own_bundle, *ORIN)
    expected = plan if refusal is None else ""
    assert found.stdout == python_finds(own_bundle, *ORIN, allow_host_code=action == "trust") == expected
    assert (refusal or "") in found.stderr


@pytest.mark.parametrize(
    ("capability", "fits"), [(86, True), (87, False), (90, False), (100, False), (120, True)]
)
def test_an_rtx_engine_for_any_gpu_fits_only_those_that_rtx_knows(cpp, own_bundle, capability, fits):
    doubles.add_engines(Bundle(own_bundle), builder="rtx", version="1.7.1", gpu="sm80+", gpu_name=None)
    found = cpp("store_probe", "find", own_bundle, "GPU", capability, "rtx", "1.7.1")
    assert bool(found.stdout) == fits == (f"SM{capability}" in tensorrt_rtx.ComputeCapability.__members__)


def test_an_engine_goes_to_the_user_cache_if_the_bundle_cannot_take_it(cpp, own_bundle):
    shutil.rmtree(own_bundle / "engines", ignore_errors=True)
    (own_bundle / "engines").write_text("a file in the way")
    plan = cpp("store_probe", "add", own_bundle, *ORIN).stdout
    assert plan.startswith(os.environ["XDG_CACHE_HOME"])
    assert cpp("store_probe", "find", own_bundle, *ORIN).stdout == python_finds(own_bundle, *ORIN) == plan


def test_streams_and_buffers_against_a_cuda_double(cpp, build):
    if not (build / "sanitized/bin/cuda_runner_test").exists():
        pytest.skip("CMake found no CUDA toolkit to take the headers from")
    cpp("cuda_runner_test")


@pytest.mark.parametrize("folder", builds("*", "TensorRT"))
def test_streams_and_buffers_on_a_gpu(cpp, folder):
    try:
        find_gpu()
    except BackendUnavailable as error:
        pytest.skip(str(error))
    cpp(folder / "bin/gpu_test")


@pytest.mark.parametrize("folder", builds("*", "TensorRT"))
def test_without_a_gpu_the_backend_says_so(cpp, folder, segmentation_bundle):
    program = folder / "bin/phasebake-run"
    done = cpp(program, "validate", segmentation_bundle, "--build", status=1, CUDA_VISIBLE_DEVICES="")
    assert "No usable CUDA GPU" in done.stderr
    cpp(program, "validate", segmentation_bundle, "--backend", "ort-cpu")


@pytest.mark.parametrize("folder", builds("*", "TensorRT"))
def test_the_bgr_kernel_has_machine_code_for_each_generation(folder):
    library = (folder / "phasebake/libphasebake.so").read_bytes()
    assert all(f"-arch sm_{capability} ".encode() in library for capability in (75, 80, 87, 90))


@pytest.mark.parametrize("folder", builds("rtx-*", "TensorRT-RTX"))
@pytest.mark.parametrize("exported", ["segmentation_bundle", "any_batch_bundle", "frame_bundle"])
def test_python_finds_the_engine_that_cpp_built(cpp, folder, request, exported, tmp_path):
    own_bundle = shutil.copytree(request.getfixturevalue(exported), tmp_path / "bundle")
    plan = cpp(folder / "bin/build_probe", own_bundle).stdout
    assert python_finds(own_bundle, "RTX 4090", 89, "rtx", folder.name.removeprefix("rtx-")) == plan
    assert Path(plan).read_bytes().count(b"__global__ void _gemm_mha") == 2  # both attention blocks fused
