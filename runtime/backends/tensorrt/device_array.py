"""Arrays in GPU memory, exchanged through the CUDA array interface."""

import math
import weakref
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ...bundle.manifest import Graph
from ...errors import InputError
from ...machine.cuda import cuda_call, cuda_release

SPARES_OF_A_SIZE = 4


class Pool:
    """The memory of results that were dropped, kept for later ones: each cudaFree stalls the whole GPU.

    A finalizer may run at any point in any thread, so this takes no lock.
    """

    def __init__(self) -> None:
        self._spares: defaultdict[int, list[int]] = defaultdict(list)
        self._room = SPARES_OF_A_SIZE

    def take(self, nbytes: int) -> int:
        with suppress(IndexError):
            return self._spares[nbytes].pop()
        return int(cuda_call("cudaMalloc", nbytes))

    def give_back(self, nbytes: int, address: int) -> None:
        self._spares[nbytes].append(address)
        self._trim(self._spares[nbytes])

    def close(self) -> None:
        self._room = 0
        for spares in list(self._spares.values()):
            self._trim(spares)

    def _trim(self, spares: list[int]) -> None:
        with suppress(IndexError):
            while len(spares) > self._room:
                cuda_release("cudaFree", spares.pop())


class DeviceArray:
    """Owns its memory. `torch.as_tensor(array, device="cuda")` and `cupy.asarray` wrap it, uncopied."""

    def __init__(self, shape: tuple[int, ...], dtype: str, pool: Pool) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self.address = pool.take(self.nbytes)
        weakref.finalize(self, pool.give_back, self.nbytes, self.address)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # No stream: the data is complete before the array is handed out.
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.address, False), "version": 3}


class Source(NamedTuple):
    address: int
    rows: tuple[int, int] | None = None
    """Where there are gaps between the rows: the bytes of a row, and those from its start to the next's."""


def read_interface(array: Any, graph: Graph, device: int) -> tuple[Source, int | None, tuple[int, ...]]:
    """A device image's memory, any stream that it says produces it, and its batch axis if it has one."""
    interface, spec = array.__cuda_array_interface__, graph.input
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    leading = graph.batch_axes(shape, graph.input_size)
    if (
        leading is None
        or len(leading) > 1
        or math.prod(leading) not in graph.batch_sizes
        or dtype != spec.dtype
    ):
        wanted = spec.shape[1:] if 1 in graph.batch_sizes else spec.shape
        more = f", or up to {graph.batch} such" if graph.variable_batch else ""
        raise InputError(
            f"A device image is not resized: it must be {spec.dtype} {wanted}{more}; got {dtype} {shape}."
        )
    row_axis = len(leading) + graph.planar
    row = dtype.itemsize * math.prod(shape[row_axis + 1 :])
    strides = interface.get("strides")
    pitch = max(row, strides[row_axis]) if strides else row
    even = [pitch * math.prod(shape[axis + 1 : row_axis + 1]) for axis in range(row_axis + 1)]
    even += [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(row_axis + 1, len(shape))]
    if any(length > 1 and a != b for length, a, b in zip(shape, strides or even, even, strict=True)):
        raise InputError(
            f"A device image's rows must each be contiguous, and evenly spaced; its strides are {strides}."
        )
    address = interface["data"][0]
    if (owner := cuda_call("cudaPointerGetAttributes", address).device) != device:
        raise InputError(f"The image is on GPU {owner}, and the engine on GPU {device}.")
    return Source(address, (row, pitch) if pitch > row else None), interface.get("stream"), leading
