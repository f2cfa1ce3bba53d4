"""The GPUs of this machine."""

import ctypes
import math
import sys
from contextlib import suppress
from dataclasses import dataclass

from ..base.extras import is_installed
from ..errors import BackendUnavailable, NotInstalled
from .cuda import CudaError, cuda_call
from .installation import cuda_packages, remedy, too_new_for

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


def driver_version() -> int | None:
    """The version of CUDA that the driver serves, such as 12040. It can be read where CUDA does not start."""
    if is_installed("cuda.bindings"):
        with suppress(CudaError, RuntimeError):
            return cuda_call("cudaDriverGetVersion") or None
    version = ctypes.c_int()
    with suppress(OSError):
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value or None


def has_gpu() -> bool:
    """Whether advice about CUDA could help. A driver counts, since CUDA may be what is broken."""
    if is_installed("cuda.bindings"):
        with suppress(CudaError, RuntimeError):
            return cuda_call("cudaGetDeviceCount") > 0
    return driver_version() is not None


def check_driver(driver: int, packages: dict[str, int]) -> None:
    """Before a library is used: on too old a driver, TensorRT seems to start and then crashes."""
    if fault := too_new_for(driver, packages):
        raise BackendUnavailable(f"{fault} {remedy(driver)}")


def find_gpu(index: int = 0) -> Gpu:
    if not is_installed("cuda.bindings"):
        raise NotInstalled(f"Finding a GPU needs cuda.bindings. {remedy(driver_version())}")
    try:
        count = cuda_call("cudaGetDeviceCount")
    except (CudaError, RuntimeError) as error:  # the bindings raise RuntimeError if there is no driver
        if driver := driver_version():
            check_driver(driver, cuda_packages())
        raise BackendUnavailable(f"No usable CUDA GPU ({error}). Check `nvidia-smi`.") from error
    if not 0 <= index < count:
        raise BackendUnavailable(f"There is no GPU {index}: this machine has {count}, counted from 0.")
    properties = cuda_call("cudaGetDeviceProperties", index)
    name = properties.name.split(b"\0")[0].decode()
    if properties.integrated:  # Jetson's AGX, NX and Nano are all called Orin
        name += f" ({properties.multiProcessorCount} SMs, {math.ceil(properties.totalGlobalMem / 2**30)} GiB)"
    return Gpu(index, name, (properties.major, properties.minor), cuda_call("cudaDriverGetVersion"))
