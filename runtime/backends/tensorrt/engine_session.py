"""TensorRT 10.3 to 11 and TensorRT-RTX, which share the calls used here."""

import sys
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ...bundle import Bundle
from ...bundle.engine_store import Engine, find_engine
from ...bundle.manifest import Graph
from ...errors import BackendUnavailable, PhasebakeError
from ...gpu.cuda import on_device
from ...gpu.devices import find_gpu
from ...gpu.libraries import tensorrt_libraries
from ..backend import Backend, TritonBackend
from ..placement import Placement
from ..session import Session
from .cuda_runner import CudaRunner


class TensorRtSession(Session):
    backend = "tensorrt"

    def __init__(self, bundle: Bundle, graph: Graph, placement: Placement) -> None:
        libraries, device = tensorrt_libraries(), placement.gpu or 0
        gpu = find_gpu(device)
        engine, library = find_engine(
            bundle, graph, gpu, libraries, placement.cache_dir, placement.allow_host_code
        )
        self.graph = graph
        self.where = f"{library.module.__name__} {library.version}, {gpu.name}"
        self.identity = f"{engine.record.sha256}, {self.where}, driver {gpu.driver}"
        self._runner = CudaRunner(device, graph.input, graph.outputs)
        self._objects: list[Any] = []
        self._finalizer = weakref.finalize(self, _release, self._runner, self._objects)
        try:
            with on_device(device):
                self._load(library.module, engine)
            self._runner.capture(self._enqueue)
        except BaseException:
            self.close()
            raise

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        results = self._runner.run(images, outputs)
        self.device_ms = self._runner.device_ms
        return results

    def run_on_device(self, images: Any, outputs: Sequence[str]) -> dict[str, Any]:
        return self._runner.run_on_device(images, outputs)

    def close(self) -> None:
        self._finalizer()

    def _load(self, trt: Any, engine: Engine) -> None:
        def keep(created: Any, action: str) -> Any:
            if created is None:
                raise BackendUnavailable(
                    f"TensorRT could not {action} {engine.path}; its message is above. "
                    "Run `phasebake build --force` on this machine."
                )
            self._objects.append(created)
            return created

        runtime = keep(trt.Runtime(_logger(trt)), "start for")
        if engine.record.version_compatible:
            runtime.engine_host_code_allowed = True
        loaded = keep(runtime.deserialize_cuda_engine(engine.path.read_bytes()), "load")
        self._check_tensors(trt, loaded, engine)
        context = keep(loaded.create_execution_context(), "make a context for")
        for name, address in self._runner.addresses.items():
            if not context.set_tensor_address(name, address):
                raise PhasebakeError(f"TensorRT refused the buffer for {name}.")

    def _check_tensors(self, trt: Any, loaded: Any, engine: Engine) -> None:
        """The buffers are sized from the manifest, and another engine would write past them."""
        types = {"uint8": trt.DataType.UINT8, "int32": trt.DataType.INT32, "float32": trt.DataType.FLOAT}
        expected = {
            spec.name: (spec.shape, types[spec.dtype]) for spec in (self.graph.input, *self.graph.outputs)
        }
        names = [loaded.get_tensor_name(index) for index in range(loaded.num_io_tensors)]
        found = {
            name: (tuple(loaded.get_tensor_shape(name)), loaded.get_tensor_dtype(name)) for name in names
        }
        if found != expected:
            raise BackendUnavailable(f"{engine.path} has the tensors {found}; the bundle has {expected}.")

    def _enqueue(self, stream: int) -> None:
        if not self._objects[-1].execute_async_v3(stream):
            raise PhasebakeError(f"TensorRT could not run {self.graph.label}; its message is above.")


@cache
def _logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""

    class ToStderr(trt.ILogger):  # TensorRT's own logger prints to stdout, which may be a JSON document
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
                print(f"TensorRT: {message}", file=sys.stderr)

    return ToStderr()


def _release(runner: CudaRunner, objects: list[Any]) -> None:
    runner.close()  # waits for a run in progress, and drops the CUDA graph that points into the context
    while objects:
        objects.pop()  # context, then engine, then runtime


def _probe() -> str:
    libraries = ", ".join(f"{library.builder} {library.version}" for library in tensorrt_libraries())
    return f"{libraries} on {find_gpu().name}; each engine is checked when it first loads"


BACKENDS = (
    Backend(
        name=TensorRtSession.backend,
        device="gpu",
        target="portable",
        load=TensorRtSession,
        probe=_probe,
        runs_engines=True,
        triton=TritonBackend("tensorrt", "tensorrt_plan"),
    ),
)
