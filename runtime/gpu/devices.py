"""The GPUs of this machine."""

import ctypes
import sys
from contextlib import suppress
from dataclasses import dataclass

from ..errors import BackendUnavailable
from ..extras import is_installed, require
from .cuda import CudaError, cuda_call

NO_GPU = "this machine has no NVIDIA GPU."


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    driver: int

    @property
    def arch(self) -> str:
        return f"sm{self.capability[0]}{self.capability[1]}"


def has_gpu() -> bool:
    """Whether advice about CUDA could help. A driver counts, since CUDA may be what is broken."""
    if is_installed("cuda.bindings"):
        with suppress(CudaError, RuntimeError):
            return cuda_call("cudaGetDeviceCount") > 0
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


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
