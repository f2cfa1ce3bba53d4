"""TensorRT 10.3 to 11 and TensorRT-RTX, which share the calls used here."""

import sys
import weakref
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...base.files import user_cache
from ...bundle import Bundle
from ...bundle.engine_store import Engine, find_engine
from ...bundle.manifest import Graph
from ...errors import BackendUnavailable
from ...machine.cuda import on_device
from ...machine.gpus import find_gpu
from ...machine.libraries import BUILDERS, TensorRtLibrary, tensorrt_libraries
from ..backend import Backend, TritonBackend
from ..placement import Placement
from ..session import Session
from .contexts import Contexts, could_not
from .cuda_runner import CudaRunner
from .kernel_cache import KernelCache


class TensorRtSession(Session):
    backend = "tensorrt"

    def __init__(self, bundle: Bundle, graph: Graph, placement: Placement) -> None:
        gpu = find_gpu(device := placement.gpu or 0)
        engine, library = find_engine(
            bundle, graph, gpu, tensorrt_libraries(gpu), placement.cache_dir, placement.allow_host_code
        )
        self.graph = graph
        self.where = f"{library.module.__name__} {library.version}, {gpu.name}"
        self.identity = f"{engine.record.sha256}, {self.where}, driver {gpu.driver}"
        self._runner = CudaRunner(device, graph)
        self._objects: list[Any] = []
        self._finalizer = weakref.finalize(self, _release, self._runner, self._objects)
        try:
            with on_device(device):
                self._load(library, engine, (placement.cache_dir or user_cache()) / library.builder)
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

    def _load(self, library: TensorRtLibrary, engine: Engine, folder: Path) -> None:
        trt = library.module
        try:
            self._objects.append(runtime := trt.Runtime(_logger(trt)))
        except TypeError:  # the bindings' word for a factory that returned nothing
            raise could_not(f"start for {engine.path}") from None
        if engine.record.version_compatible:
            runtime.engine_host_code_allowed = True
        if (loaded := runtime.deserialize_cuda_engine(engine.path.read_bytes())) is None:
            raise could_not(f"load {engine.path}")
        self._objects.append(loaded)
        self._check_tensors(trt, loaded, engine)
        is_standard = BUILDERS[library.builder].standard
        self._objects.append(kernels := None if is_standard else KernelCache(loaded, folder, self.identity))
        self._objects.append(contexts := Contexts(trt, loaded, kernels, self.graph, self._runner))
        self._runner.capture(contexts.enqueue)

    def _check_tensors(self, trt: Any, loaded: Any, engine: Engine) -> None:
        """The buffers are sized from the manifest, and another engine would write past them."""
        types = {"uint8": trt.DataType.UINT8, "int32": trt.DataType.INT32, "float32": trt.DataType.FLOAT}
        graph = self.graph
        batch = -1 if graph.variable_batch else graph.batch
        expected = {s.name: (s.shape_for(batch), types[s.dtype]) for s in (graph.input, *graph.outputs)}
        names = [loaded.get_tensor_name(index) for index in range(loaded.num_io_tensors)]
        found = {
            name: (tuple(loaded.get_tensor_shape(name)), loaded.get_tensor_dtype(name)) for name in names
        }
        if found != expected:
            raise BackendUnavailable(f"{engine.path} has the tensors {found}; the bundle has {expected}.")


@cache
def _logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""

    class ToStderr(trt.ILogger):  # TensorRT's own logger prints to stdout, which may be a JSON document
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.WARNING, trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
                print(f"TensorRT: {message}", file=sys.stderr)

    return ToStderr()


def _release(runner: CudaRunner, objects: list[Any]) -> None:
    runner.close()  # waits for a run in progress, and drops the CUDA graphs that point into the contexts
    while objects:
        objects.pop()  # contexts, then any kernel cache, then engine, then runtime


BACKENDS = (
    Backend(
        name=TensorRtSession.backend,
        device="gpu",
        target="portable",
        load=TensorRtSession,
        runs_engines=True,
        triton=TritonBackend("tensorrt", "tensorrt_plan"),
    ),
)
