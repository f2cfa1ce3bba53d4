"""Fixed buffers, a stream and a CUDA graph around one piece of GPU work."""

import ctypes
import logging
import math
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from ...bundle.manifest import TensorSpec
from ...errors import InputError, PhasebakeError
from ...gpu.cuda import CudaError, cuda_call, cudart, on_device
from .device_array import DeviceArray, Pool, read_interface

logger = logging.getLogger("phasebake")

LEGACY_DEFAULT_STREAM = 1


class CudaRunner:
    """Bind the work to `addresses`, `capture` it, then `run` it. Calls from several threads take turns."""

    def __init__(self, device: int, input: TensorSpec, outputs: Sequence[TensorSpec]) -> None:
        self.device = device
        self.device_ms: float | None = None
        self._input = input
        self._specs = {spec.name: spec for spec in (input, *outputs)}
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._graph: Any = None
        self._enqueue: Callable[[int], None] | None = None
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
                # cudaMalloc aligns to the 256 bytes that TensorRT asks for.
                self.addresses = {
                    name: int(self._own("cudaMalloc", "cudaFree", _byte_count(spec)))
                    for name, spec in self._specs.items()
                }
        except BaseException:
            self._resources.close()
            raise

    def capture(self, enqueue: Callable[[int], None]) -> None:
        """Record what `enqueue(stream)` launches, as one launch. Failing that, each run calls it."""
        with on_device(self.device):
            cuda_call(
                "cudaMemsetAsync", self.addresses[self._input.name], 0, _byte_count(self._input), self._stream
            )
            try:
                enqueue(int(self._stream))  # the first call allocates and compiles, which a capture forbids
            finally:
                cuda_call("cudaStreamSynchronize", self._stream)
            try:
                self._graph = self._record(enqueue)
            except PhasebakeError as error:
                cudart().cudaGetLastError()  # or the next call would take this error for its own
                logger.warning("No CUDA graph was captured, so each kernel is launched alone: %s", str(error))
            self._enqueue = enqueue

    @property
    def replays(self) -> bool:
        return self._graph is not None

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        if images.shape != self._input.shape or images.dtype != np.uint8:
            raise InputError(f"Expected uint8 {self._input.shape}; got {images.dtype} {images.shape}.")
        with self._turn():
            staged = {name: self._pinned_buffer(name) for name in (self._input.name, *outputs)}
            staged[self._input.name][...] = images
            self._launch(
                staged[self._input.name].ctypes.data, {name: staged[name].ctypes.data for name in outputs}
            )
            return {name: staged[name].copy() for name in outputs}

    def run_on_device(self, images: Any, outputs: Sequence[str]) -> dict[str, DeviceArray]:
        with self._turn():
            address, producer, batched = read_interface(images, self._input, self.device)
            specs = (self._specs[name] for name in outputs)
            results = {
                s.name: DeviceArray(s.shape if batched else s.shape[1:], s.dtype, self._pool) for s in specs
            }
            # These waits also let the caller finish reading the results whose memory is used again.
            if producer is None and hasattr(images, "__dlpack__"):
                images.__dlpack__(stream=int(self._stream))  # its library makes ours wait for its current one
            for stream in {producer or LEGACY_DEFAULT_STREAM, LEGACY_DEFAULT_STREAM}:
                cuda_call("cudaEventRecord", self._ready, stream)
                cuda_call("cudaStreamWaitEvent", self._stream, self._ready, 0)
            self._launch(address, {name: result.address for name, result in results.items()})
            return results

    def close(self) -> None:
        with self._lock:
            self._graph = self._enqueue = None
            self._pinned.clear()
            self._resources.close()

    @contextmanager
    def _turn(self) -> Generator[None]:
        with self._lock:
            if self._enqueue is None:
                raise PhasebakeError("This session is closed.")
            with on_device(self.device):
                yield

    def _record(self, enqueue: Callable[[int], None]) -> Any:
        mode = cudart().cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        cuda_call("cudaStreamBeginCapture", self._stream, mode)
        try:
            enqueue(int(self._stream))
        except BaseException:
            with suppress(CudaError):  # a broken capture fails to end too, which would hide the cause
                self._own("cudaStreamEndCapture", "cudaGraphDestroy", self._stream)
            raise
        recording = self._own("cudaStreamEndCapture", "cudaGraphDestroy", self._stream)
        return self._own("cudaGraphInstantiate", "cudaGraphExecDestroy", recording, 0)

    def _launch(self, source: int, destinations: dict[str, int]) -> None:
        try:
            self._copy(self.addresses[self._input.name], source, self._input)
            cuda_call("cudaEventRecord", self._started, self._stream)
            if self.replays:
                cuda_call("cudaGraphLaunch", self._graph, self._stream)
            elif self._enqueue:
                self._enqueue(int(self._stream))
            cuda_call("cudaEventRecord", self._ended, self._stream)
            for name, destination in destinations.items():
                self._copy(destination, self.addresses[name], self._specs[name])
        finally:  # even when interrupted, no copy may outlive the turn that owns the buffers
            cuda_call("cudaStreamSynchronize", self._stream)
        self.device_ms = cuda_call("cudaEventElapsedTime", self._started, self._ended)

    def _copy(self, destination: int, source: int, spec: TensorSpec) -> None:
        kind = cudart().cudaMemcpyKind.cudaMemcpyDefault
        cuda_call("cudaMemcpyAsync", destination, source, _byte_count(spec), kind, self._stream)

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
        self._resources.callback(_release, release, handle)
        return handle


def _release(function: str, handle: Any) -> None:
    # After a fault every CUDA call repeats it, and the first report is the one that names the cause.
    with suppress(CudaError):
        cuda_call(function, handle)


def _byte_count(spec: TensorSpec) -> int:
    return math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
