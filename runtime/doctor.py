"""What is installed, what works, and how to mend what does not."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import numpy as np

from .backends.ort.library import ORT_WHEELS, import_onnxruntime, ort_errors, session_options, wheel_clash
from .backends.ort.on_gpu import create_session, import_gpu_onnxruntime
from .errors import PhasebakeError
from .extras import require, require_exporter
from .gpu.devices import find_gpu, tensorrt_libraries

PACKAGES = (
    *("phasebake", "numpy", *ORT_WHEELS, "tensorrt", "tensorrt-rtx", "polygraphy", "cuda-bindings"),
    *("torch", "transformers", "timm", "onnx", "av"),
)


@dataclass(frozen=True)
class Finding:
    name: str
    works: bool
    detail: str


def installed_versions() -> dict[str, str | None]:
    return {name: next((d.version for d in metadata.distributions(name=name)), None) for name in PACKAGES}


def examine_backends() -> list[Finding]:
    return [
        _examine("tensorrt", _try_tensorrt),
        *(_examine(name, partial(_try_ort_gpu, name)) for name in ("ort-tensorrt", "ort-cuda")),
        _examine("ort-cpu", _try_ort_cpu),
    ]


def examine_tools() -> list[Finding]:
    return [_examine("GPU", _try_gpu), _examine("build", _try_builder), _examine("export", _try_exporter)]


def problems() -> list[str]:
    return [clash] if (clash := wheel_clash()) else []


def _examine(name: str, attempt: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, attempt())
    except PhasebakeError as error:
        return Finding(name, False, str(error))


def _try_gpu() -> str:
    gpu = find_gpu()
    return f"{gpu.name}, {gpu.arch}, driver for CUDA {gpu.driver // 1000}.{gpu.driver % 1000 // 10}"


def _try_tensorrt() -> str:
    libraries = ", ".join(f"{library.builder} {library.version}" for library in tensorrt_libraries())
    return f"{libraries} on {find_gpu().name}; each engine is checked when it first loads"


def _try_builder() -> str:
    libraries = tensorrt_libraries()
    require(libraries[0].builder, "Building an engine", "polygraphy")
    if any(library.builder == "rtx" for library in libraries):
        return "TensorRT-RTX builds for a named --gpu, with or without one here"
    return f"TensorRT {libraries[0].version} builds for {find_gpu().name}"


def _try_exporter() -> str:
    require_exporter("Exporting")
    require("cpu", "Validating an export", "onnxruntime")
    return "its libraries are installed"


def _try_ort_cpu() -> str:
    ort = import_onnxruntime("cpu")
    with ort_errors("start"):
        return _run_example(ort.InferenceSession(_example(), session_options(ort), ["CPUExecutionProvider"]))


def _try_ort_gpu(backend: str) -> str:
    ort = import_gpu_onnxruntime(backend)
    with tempfile.TemporaryDirectory() as cache:
        return _run_example(create_session(ort, _example(), backend, find_gpu().index, Path(cache)))


def _example() -> str:
    return import_module("onnxruntime.datasets").get_example("sigmoid.onnx")


def _run_example(session: Any) -> str:
    spec = session.get_inputs()[0]
    with ort_errors("run a one-operator graph"):
        session.run(None, {spec.name: np.zeros(spec.shape, np.float32)})
    return f"ran a graph on {session.get_providers()[0]}"
