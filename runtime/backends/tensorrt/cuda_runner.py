"""Fixed buffers, a stream, and a CUDA graph for each batch size, around one piece of GPU work."""

import ctypes
import logging
import math
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from ...bundle.manifest import Graph, TensorSpec
from ...errors import InputError, PhasebakeError
from ...machine.cuda import CudaError, cuda_call, cuda_release, cudart, on_device
from .device_array import DeviceArray, Pool, Source, read_interface

logger = logging.getLogger("phasebake")

LEGACY_DEFAULT_STREAM = 1

Enqueue = Callable[[int, int], None]
"""Launches the work on a stream, for that many images."""


class CudaRunner:
    """Bind the work to `addresses`, `capture` it, then `run` it. Calls from several threads take turns."""

    def __init__(self, device: int, graph: Graph) -> None:
        self.device = device
        self.device_ms: float | None = None
        self._graph, self._input = graph, graph.input
        self._specs = {spec.name: spec for spec in (graph.input, *graph.outputs)}
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._replays: dict[int, Any] = {}
        self._enqueue: Enqueue | None = None
        self._pool = Pool()
        self._resources.callback(self._pool.close)
        self._pinned: dict[str, np.ndarray] = {}
        try:
            with on_device(device):
                flags = cudart().cudaStreamNonBlocking
                self._stream = self._own("cudaStreamCreateWithFlags", "cudaStreamDestroy", flags)
                self._ready, self._started, self._ended = (
                    self._own("cudaEventCreate", "cudaEventDestroy") for _ in range(3)
                )
                self.addresses = {name: self.allocate(_byte_count(s)) for name, s in self._specs.items()}
        except BaseException:
            self._resources.close()
            raise

    def allocate(self, length: int) -> int:
        """Freed on closing. cudaMalloc aligns to the 256 bytes that TensorRT asks for."""
        return int(self._own("cudaMalloc", "cudaFree", length))

    def capture(self, enqueue: Enqueue) -> None:
        """Record what `enqueue` launches, as one launch. Failing that, each run calls it.

        A full batch is recorded now, and any other size when it is first met.
        """
        with on_device(self.device):
            self._prepare(enqueue, self._graph.batch)
        self._enqueue = enqueue

    @property
    def replays(self) -> bool:
        return all(replay is not None for replay in self._replays.values())

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        graph, count = self._graph, len(images)
        if (
            count not in graph.batch_sizes
            or images.shape[1:] != graph.images_shape[1:]
            or images.dtype != np.uint8
        ):
            raise InputError(f"Expected uint8 {graph.images_shape}; got {images.dtype} {images.shape}.")
        with self._turn() as enqueue:
            source = self._pinned_buffer(self._input.name)
            staged = {name: self._pinned_buffer(name) for name in outputs}
            source[:count] = images.transpose(0, 3, 1, 2) if graph.planar else images
            destinations = {name: staged[name].ctypes.data for name in outputs}
            self._launch(enqueue, count, Source(source.ctypes.data), destinations)
            return {name: staged[name][:count].copy() for name in outputs}

    def run_on_device(self, images: Any, outputs: Sequence[str]) -> dict[str, DeviceArray]:
        with self._turn() as enqueue:
            source, producer, leading = read_interface(images, self._graph, self.device)
            specs = (self._specs[name] for name in outputs)
            results = {s.name: DeviceArray((*leading, *s.shape[1:]), s.dtype, self._pool) for s in specs}
            # These waits also let the caller finish reading the results whose memory is used again.
            if producer is None and hasattr(images, "__dlpack__"):
                images.__dlpack__(stream=int(self._stream))  # its library makes ours wait for its current one
            for stream in {producer or LEGACY_DEFAULT_STREAM, LEGACY_DEFAULT_STREAM}:
                cuda_call("cudaEventRecord", self._ready, stream)
                cuda_call("cudaStreamWaitEvent", self._stream, self._ready, 0)
            self._launch(enqueue, math.prod(leading), source, {n: r.address for n, r in results.items()})
            return results

    def close(self) -> None:
        with self._lock:
            self._enqueue = None
            self._pinned.clear()
            self._resources.close()

    @contextmanager
    def _turn(self) -> Generator[Enqueue]:
        with self._lock:
            if self._enqueue is None:
                raise PhasebakeError("This session is closed.")
            with on_device(self.device):
                yield self._enqueue

    def _prepare(self, enqueue: Enqueue, count: int) -> None:
        cuda_call(
            "cudaMemsetAsync", self.addresses[self._input.name], 0, _byte_count(self._input), self._stream
        )
        try:
            # The first call allocates and compiles, which a capture forbids.
            enqueue(int(self._stream), count)
        finally:
            cuda_call("cudaStreamSynchronize", self._stream)
        try:
            self._replays[count] = self._record(enqueue, count)
        except PhasebakeError as error:
            cudart().cudaGetLastError()  # or the next call would take this error for its own
            logger.warning("No CUDA graph was captured, so each kernel is launched alone: %s", str(error))
            self._replays[count] = None

    def _record(self, enqueue: Enqueue, count: int) -> Any:
        mode = cudart().cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        cuda_call("cudaStreamBeginCapture", self._stream, mode)
        try:
            enqueue(int(self._stream), count)
        except BaseException:
            with suppress(CudaError):  # a broken capture fails to end too, which would hide the cause
                self._own("cudaStreamEndCapture", "cudaGraphDestroy", self._stream)
            raise
        recording = self._own("cudaStreamEndCapture", "cudaGraphDestroy", self._stream)
        return self._own("cudaGraphInstantiate", "cudaGraphExecDestroy", recording, 0)

    def _launch(self, enqueue: Enqueue, count: int, source: Source, destinations: dict[str, int]) -> None:
        try:
            if count not in self._replays:
                self._prepare(enqueue, count)
            self._copy(self.addresses[self._input.name], source, self._input, count)
            cuda_call("cudaEventRecord", self._started, self._stream)
            if (replay := self._replays[count]) is not None:
                cuda_call("cudaGraphLaunch", replay, self._stream)
            else:
                enqueue(int(self._stream), count)
            cuda_call("cudaEventRecord", self._ended, self._stream)
            for name, destination in destinations.items():
                self._copy(destination, Source(self.addresses[name]), self._specs[name], count)
        finally:  # even when interrupted, no copy may outlive the turn that owns the buffers
            cuda_call("cudaStreamSynchronize", self._stream)
        self.device_ms = cuda_call("cudaEventElapsedTime", self._started, self._ended)

    def _copy(self, destination: int, source: Source, spec: TensorSpec, count: int) -> None:
        kind, length = cudart().cudaMemcpyKind.cudaMemcpyDefault, _byte_count(spec) // spec.shape[0] * count
        if source.rows:
            row, pitch = source.rows
            layout = (destination, row, source.address, pitch, row, length // row)
            cuda_call("cudaMemcpy2DAsync", *layout, kind, self._stream)
        else:
            cuda_call("cudaMemcpyAsync", destination, source.address, length, kind, self._stream)

    def _pinned_buffer(self, name: str) -> np.ndarray:
        """Made on first use: a caller who only takes labels never pins room for the dense map."""
        if name not in self._pinned:
            spec = self._specs[name]
            address = int(self._own("cudaMallocHost", "cudaFreeHost", _byte_count(spec)))
            memory = (ctypes.c_byte * _byte_count(spec)).from_address(address)
            self._pinned[name] = np.frombuffer(memoryview(memory), spec.dtype).reshape(spec.shape)
        return self._pinned[name]

    def _own(self, create: str, release: str, *arguments: Any) -> Any:
        handle = cuda_call(create, *arguments)
        self._resources.callback(cuda_release, release, handle)
        return handle


def _byte_count(spec: TensorSpec) -> int:
    return math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
