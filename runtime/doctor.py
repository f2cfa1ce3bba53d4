"""What is installed, what works, and how to mend what does not."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata

from .backends.ort.library import ORT_WHEELS, wheel_clash
from .backends.registry import BACKENDS
from .cpu import cpu_name, instruction_sets
from .errors import PhasebakeError
from .extras import require, require_exporter
from .gpu.devices import find_gpu
from .gpu.libraries import BUILDERS, tensorrt_libraries

PACKAGES = (
    *("phasebake", "numpy", *ORT_WHEELS, "openvino", "tensorrt", "tensorrt-rtx", "polygraphy"),
    *("cuda-bindings", "torch", "transformers", "timm", "onnx", "av"),
)


@dataclass(frozen=True)
class Finding:
    name: str
    works: bool
    detail: str


def installed_versions() -> dict[str, str | None]:
    return {name: next((d.version for d in metadata.distributions(name=name)), None) for name in PACKAGES}


def examine_backends() -> list[Finding]:
    return [_examine(name, backend.probe) for name, backend in BACKENDS.items()]


def examine_tools() -> list[Finding]:
    tools = {"CPU": _describe_cpu, "GPU": _try_gpu, "build": _try_builder, "export": _try_exporter}
    return [_examine(name, attempt) for name, attempt in tools.items()]


def problems() -> list[str]:
    return [clash] if (clash := wheel_clash()) else []


def _examine(name: str, attempt: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, attempt())
    except PhasebakeError as error:
        return Finding(name, False, str(error))


def _describe_cpu() -> str:
    return ": ".join(filter(None, (cpu_name(), instruction_sets())))


def _try_gpu() -> str:
    gpu = find_gpu()
    return f"{gpu.name}, {gpu.arch}, driver for CUDA {gpu.driver // 1000}.{gpu.driver % 1000 // 10}"


def _try_builder() -> str:
    libraries = tensorrt_libraries()
    require(libraries[0].builder, "Building an engine", "polygraphy")
    if any(not BUILDERS[library.builder].standard for library in libraries):
        return "TensorRT-RTX builds for a named --gpu, with or without one here"
    return f"TensorRT {libraries[0].version} builds for {find_gpu().name}"


def _try_exporter() -> str:
    require_exporter("Exporting")
    require("cpu", "Validating an export", "onnxruntime")
    return "its libraries are installed"
