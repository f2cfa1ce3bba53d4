"""ONNX Runtime on the CPU."""

from collections.abc import Sequence

import numpy as np

from ...base.extras import import_required, require
from ...bundle import Bundle
from ...bundle.manifest import Graph
from ...errors import PhasebakeError
from ..backend import Backend
from ..placement import ANYWHERE, Placement
from ..session import Session, as_input
from .library import IN_TRITON, ort_errors, session_options


class OrtCpuSession(Session):
    """With `rounded`, each tensor of a half-precision graph is rounded to its type, as on a GPU.

    That is also the only way to run a precision that ONNX Runtime has no kernels for.
    """

    backend = "ort-cpu"

    def __init__(
        self, bundle: Bundle, graph: Graph, placement: Placement = ANYWHERE, rounded: bool = False
    ) -> None:
        ort = import_required("cpu", "This backend", "onnxruntime")
        self.graph = graph
        precision = graph.floats
        self.rounded = not precision.has_ort_kernels or (rounded and not precision.exact)
        self.where = f"ONNX Runtime {ort.__version__}"
        self.identity = placement.with_threads(self.where)
        path = bundle.graph_file(graph)
        options = session_options(ort)
        options.intra_op_num_threads = placement.threads or 0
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
            arrays = session.run(list(outputs), {self.graph.input.name: as_input(self.graph, images)})
        return dict(zip(outputs, arrays, strict=True))

    def close(self) -> None:
        self._session = None


BACKENDS = (
    Backend(
        name=OrtCpuSession.backend,
        device="cpu",
        target="ort",
        load=OrtCpuSession,
        checked_at_first_load=False,  # every export has been validated on it
        runs_in_forks=True,
        emulate=OrtCpuSession,
        triton=IN_TRITON,
    ),
)
