"""Arrays in GPU memory, exchanged through the CUDA array interface."""

import math
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from ...bundle.manifest import TensorSpec
from ...errors import InputError
from ...gpu.cuda import CudaError, cuda_call

LEGACY_DEFAULT_STREAM = 1


class DeviceArray:
    """Owns its memory. `torch.as_tensor(array, device="cuda")` and `cupy.asarray` wrap it, uncopied."""

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self.address = int(cuda_call("cudaMalloc", self.nbytes))
        weakref.finalize(self, _free, self.address)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # No stream: the data is complete before the array is handed out.
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.address, False), "version": 3}


def read_interface(array: Any, spec: TensorSpec, device: int) -> tuple[int, int, bool]:
    """A device image's address, the stream that produces it, and whether it has a batch axis."""
    interface = array.__cuda_array_interface__
    shape = tuple(interface["shape"])
    accepted = [spec.shape, spec.shape[1:]] if spec.shape[0] == 1 else [spec.shape]
    if shape not in accepted or np.dtype(interface["typestr"]) != np.uint8:
        raise InputError(
            f"A device image is not resized: it must be uint8 {accepted[-1]}; "
            f"got {np.dtype(interface['typestr'])} {shape}."
        )
    packed = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = interface.get("strides") or packed
    if any(length > 1 and a != b for length, a, b in zip(shape, strides, packed, strict=True)):
        raise InputError(f"A device image must be contiguous; its strides are {strides}.")
    address = interface["data"][0]
    if (owner := cuda_call("cudaPointerGetAttributes", address).device) != device:
        raise InputError(f"The image is on GPU {owner}, and the engine on GPU {device}.")
    return address, interface.get("stream") or LEGACY_DEFAULT_STREAM, shape == spec.shape


def _free(address: int) -> None:
    with suppress(CudaError):  # at exit the context may be gone, and its memory with it
        cuda_call("cudaFree", address)
