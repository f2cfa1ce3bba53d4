"""What is installed, what works, and how to mend what does not."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from phasebake.runtime.backends.backend import Backend
from phasebake.runtime.backends.ort.library import ORT_WHEELS, wheel_clash
from phasebake.runtime.backends.registry import BACKENDS
from phasebake.runtime.base.extras import require, require_exporter
from phasebake.runtime.errors import NotInstalled, PhasebakeError
from phasebake.runtime.machine.cpu import cpu_name, instruction_sets
from phasebake.runtime.machine.gpus import NO_GPU, driver_version, find_gpu, has_gpu
from phasebake.runtime.machine.installation import (
    builds_of,
    cuda_packages,
    describe_driver,
    installed_version,
    reinstall_command,
    remedy,
    too_new_for,
)
from phasebake.runtime.machine.libraries import BUILDERS, tensorrt_libraries

PACKAGES = (
    *("phasebake", "numpy", *ORT_WHEELS, "openvino", "tensorrt", "tensorrt-rtx", "polygraphy"),
    *("tensorrt-cu12", "tensorrt-cu13", "tensorrt-rtx-cu12", "tensorrt-rtx-cu13"),
    *("cuda-bindings", "torch", "transformers", "timm", "onnx", "av"),
)


@dataclass(frozen=True)
class Finding:
    name: str
    works: bool
    detail: str


def installed_versions() -> dict[str, str | None]:
    return {"python": platform.python_version()} | {name: installed_version(name) for name in PACKAGES}


def examine_backends(run_on: Callable[[Backend], str]) -> list[Finding]:
    """`run_on` says what it ran, or raises."""

    def attempt(backend: Backend) -> str:
        if backend.on_gpu:
            _require_gpu()
        return run_on(backend)

    return [_examine(name, partial(attempt, backend)) for name, backend in BACKENDS.items()]


def examine_tools() -> list[Finding]:
    cpu = Finding("CPU", True, ": ".join(filter(None, (cpu_name(), instruction_sets()))))
    tools = {"GPU": _try_gpu, "build": _try_builder, "export": _try_exporter}
    return [cpu, *(_examine(name, attempt) for name, attempt in tools.items())]


def problems() -> list[str]:
    found = [wheel_clash()]
    if driver := driver_version():
        if len(cudnn := builds_of("nvidia-cudnn-cu{}")) > 1:
            found.append(f"{' and '.join(cudnn)} are both installed, and overwrite each other.")
        found.append(too_new_for(driver, cuda_packages()))
    return [problem for problem in found if problem]


def mending(backends: list[Finding]) -> str | None:
    """The one step to take, where there is a problem or a GPU that no backend runs on."""
    if not has_gpu():
        return f"Run: {reinstall_command('cpu')}" if wheel_clash() else None
    on_gpu = any(found.works and BACKENDS[found.name].on_gpu for found in backends)
    return None if on_gpu and not problems() else remedy(driver_version())


def _examine(name: str, attempt: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, attempt())
    except PhasebakeError as error:
        return Finding(name, False, str(error))


def _require_gpu() -> None:
    """Where there is none, advice about CUDA would mislead."""
    if not has_gpu():
        raise NotInstalled(NO_GPU)


def _try_gpu() -> str:
    _require_gpu()
    gpu = find_gpu()
    return f"{gpu.name}, {gpu.arch}, driver for {describe_driver(gpu.driver)}"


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
