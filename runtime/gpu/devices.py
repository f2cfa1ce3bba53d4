"""What this machine has: a GPU, and TensorRT libraries."""

import re
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from ..errors import BackendUnavailable
from ..extras import install_command, is_installed, require
from .cuda import CudaError, cuda_call

Builder = Literal["tensorrt", "rtx"]
TENSORRT_MODULES: dict[Builder, str] = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}
OLDEST_TENSORRT = (10, 3)


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    driver: int

    @property
    def arch(self) -> str:
        return f"sm{self.capability[0]}{self.capability[1]}"


@dataclass(frozen=True)
class TensorRtLibrary:
    builder: Builder
    version: str
    module: Any


def version_tuple(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:4]))


def find_gpu(index: int = 0) -> Gpu:
    require("rtx", "Finding a GPU", "cuda.bindings")
    try:
        count = cuda_call("cudaGetDeviceCount")
    except (CudaError, RuntimeError) as error:  # the bindings raise RuntimeError if there is no driver
        raise BackendUnavailable(
            f"No usable CUDA GPU ({error}). Check `nvidia-smi`; a CUDA 12 driver needs: "
            'pip install "cuda-bindings<13"'
        ) from error
    if not 0 <= index < count:
        raise BackendUnavailable(f"There is no GPU {index}: this machine has {count}, counted from 0.")
    properties = cuda_call("cudaGetDeviceProperties", index)
    name = properties.name.split(b"\0")[0].decode()
    return Gpu(index, name, (properties.major, properties.minor), cuda_call("cudaDriverGetVersion"))


def load_tensorrt(builder: Builder) -> TensorRtLibrary:
    name = TENSORRT_MODULES[builder]
    require(builder, f"The {builder} builder", name)
    try:
        module = import_module(name)
    except (ImportError, OSError) as error:
        raise BackendUnavailable(f"{name} is installed but does not load: {error}") from error
    if builder == "tensorrt" and version_tuple(module.__version__) < OLDEST_TENSORRT:
        raise BackendUnavailable(f"TensorRT {module.__version__} is too old: install 10.3 or later.")
    return TensorRtLibrary(builder, module.__version__, module)


def tensorrt_libraries() -> list[TensorRtLibrary]:
    """The libraries that load, standard TensorRT first."""
    libraries, problems = [], []
    for builder, module in TENSORRT_MODULES.items():
        if is_installed(module):
            try:
                libraries.append(load_tensorrt(builder))
            except BackendUnavailable as error:
                problems.append(str(error))
    if not libraries:
        missing = f"TensorRT is not installed. Run: {install_command('tensorrt')}; or use the rtx extra."
        raise BackendUnavailable(" ".join(problems) or missing)
    return libraries
