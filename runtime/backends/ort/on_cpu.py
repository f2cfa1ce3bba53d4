"""ONNX Runtime on the CPU."""

from collections.abc import Sequence

import numpy as np

from ...bundle import Bundle
from ...bundle.manifest import Graph
from ...errors import PhasebakeError
from ...extras import require
from ..session import Session
from .library import import_onnxruntime, ort_errors, session_options


class OrtCpuSession(Session):
    """With `rounded`, each tensor of a half-precision graph is rounded to its type, as on a GPU."""

    backend = "ort-cpu"

    def __init__(self, bundle: Bundle, graph: Graph, rounded: bool = False) -> None:
        ort = import_onnxruntime("cpu")
        self.graph = graph
        # The CPU provider has no BF16 kernels, so rounding is the only way to run such a graph.
        self.rounded = graph.precision == "bf16" or (rounded and graph.precision == "fp16")
        self.where = self.identity = f"ONNX Runtime {ort.__version__}"
        path = bundle.graph_file(graph)
        options = session_options(ort)
        # Idle threads that spin would take the cores from decoding, and from other sessions.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A memory pattern is a second copy of the arena, allocated on the second run.
        options.enable_mem_pattern = False
        model: str | bytes = str(path)
        if self.rounded:
            require("cpu", "Half-precision arithmetic on a CPU", "onnx")
            from .rounding import with_rounding

            model = with_rounding(path)
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(path.parent)
            )
        with ort_errors(f"load {path}"):
            self._session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        session = self._session
        if session is None:
            raise PhasebakeError("This session is closed.")
        with ort_errors(f"run {self.graph.label}"):
            arrays = session.run(list(outputs), {self.graph.input.name: np.ascontiguousarray(images)})
        return dict(zip(outputs, arrays, strict=True))

    def close(self) -> None:
        self._session = None
