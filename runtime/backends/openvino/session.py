"""OpenVINO on the CPU."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.files import digest_of, user_cache
from ...bundle import Bundle
from ...bundle.manifest import Graph
from ...bundle.precisions import PRECISIONS
from ...errors import BackendUnavailable, PhasebakeError
from ...machine.cpu import cpu_name, instruction_sets
from ..backend import Backend
from ..compiled_cache import KEY_LENGTH, find_compiled, store_compiled
from ..placement import Placement
from ..session import Session, as_input
from . import library
from .library import PRECISION_HINT, core, import_openvino, openvino_errors, openvino_type, version_of


class OpenVinoSession(Session):
    """`graph.precision` is the arithmetic to run in: the file of a BF16 graph is the FP32 one.

    A variable batch is compiled for one image, and its images run in turn: on a CPU that is the faster way.
    """

    backend = "openvino"

    def __init__(self, bundle: Bundle, graph: Graph, placement: Placement) -> None:
        self._openvino = import_openvino()
        self.graph, precision = graph, PRECISIONS[graph.precision]
        floats = library.native_arithmetics()[0] if precision.quantized else precision
        self.where = f"OpenVINO {version_of(self._openvino)}"
        if precision.quantized:
            self.where += f", the rest in {floats.name}"
        compiler = f"OpenVINO {self._openvino.__version__}, {floats.name}, {cpu_name()}, {instruction_sets()}"
        self.identity = placement.with_threads(compiler)
        settings = {
            PRECISION_HINT: openvino_type(floats),
            "INFERENCE_NUM_THREADS": placement.threads or 0,
            # Pinned, every process would take the same first cores.
            "ENABLE_CPU_PINNING": False,
        }
        path, key = bundle.graph_file(graph), digest_of(bundle.graph_digest(graph), compiler)[:KEY_LENGTH]
        folder = (placement.cache_dir or user_cache()) / self.backend
        with openvino_errors(f"load {path}", BackendUnavailable):
            if stored := find_compiled(folder, key):
                compiled = core().import_model(stored.read_bytes(), "CPU", settings)
            else:
                model: Any = str(path)
                if graph.variable_batch:
                    model = core().read_model(model)
                    model.reshape(list(graph.input.shape_for(1)))
                compiled = core().compile_model(model, "CPU", settings)
                store_compiled(folder, key, compiled.export_model().getbuffer())
            if compiled.get_property(PRECISION_HINT) != settings[PRECISION_HINT]:
                raise BackendUnavailable(f"OpenVINO does not run {floats.name} on this CPU.")
            self._request: Any = compiled.create_infer_request()
        self._unread = {name: self._request.get_tensor(name) for name in graph.output_names}
        self._lock = threading.Lock()

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        specs = {spec.name: spec for spec in self.graph.outputs}
        arrays = {name: np.empty(specs[name].shape_for(len(images)), specs[name].dtype) for name in outputs}
        with self._lock, openvino_errors(f"run {self.graph.label}"):
            request = self._request
            if request is None:
                raise PhasebakeError("This session is closed.")
            parts = [slice(i, i + 1) for i in range(len(images))] if self.graph.variable_batch else [...]
            try:
                for part in parts:
                    # The graph writes straight into the new arrays.
                    for name, array in arrays.items():
                        request.set_tensor(name, self._openvino.Tensor(array[part], shared_memory=True))
                    request.infer([as_input(self.graph, images[part])], share_outputs=True)
            finally:
                for name in arrays:
                    request.set_tensor(name, self._unread[name])
        return arrays

    def close(self) -> None:
        with self._lock:
            self._request, self._unread = None, {}


BACKENDS = (
    Backend(
        name=OpenVinoSession.backend,
        device="cpu",
        target="ort",
        load=OpenVinoSession,
        arithmetics=lambda: library.native_arithmetics(),
        optional_module="openvino",
    ),
)
