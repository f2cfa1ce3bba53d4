"""Checked calls into the CUDA runtime."""

from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

from ..errors import PhasebakeError


class CudaError(PhasebakeError):
    pass


@cache
def cudart() -> Any:
    return import_module("cuda.bindings.runtime")


def cuda_call(name: str, *arguments: Any) -> Any:
    """Call a CUDA function, raise unless it succeeded, and return its one value, if it has one."""
    status, *values = getattr(cudart(), name)(*arguments)
    if status != cudart().cudaError_t.cudaSuccess:
        raise CudaError(f"{name} failed: {status.name}")
    return values[0] if values else None


def cuda_release(name: str, handle: Any) -> None:
    # After a fault every call repeats it, and the first report names the cause. At exit CUDA may be gone.
    with suppress(CudaError):
        cuda_call(name, handle)


@contextmanager
def on_device(device: int) -> Generator[None]:
    """The current device belongs to the calling thread, which gets its own back."""
    previous = cuda_call("cudaGetDevice")
    cuda_call("cudaSetDevice", device)
    try:
        yield
    finally:
        if previous != device:
            cuda_call("cudaSetDevice", previous)
