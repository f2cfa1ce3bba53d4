"""ONNX Runtime on a GPU, through its CUDA or TensorRT provider, with buffers bound once for a batch size."""

import ctypes
import logging
import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...base.extras import import_required, is_installed, pip_command
from ...base.files import digest_of, user_cache
from ...bundle import Bundle
from ...bundle.manifest import Graph
from ...errors import BackendUnavailable, NotInstalled, PhasebakeError
from ...machine.gpus import check_driver, driver_version, find_gpu
from ...machine.installation import onnxruntime_build, remedy, version_tuple
from ...machine.libraries import STANDARD, load_tensorrt
from ..backend import Backend
from ..placement import Placement
from ..session import Session, as_input
from .library import IN_TRITON, ort_errors, session_options, wheel_clash

logger = logging.getLogger("phasebake")

PROVIDER_PRECISION_NOTE = (
    "On ort-tensorrt, ONNX Runtime's provider picks the arithmetic: recent releases build a weakly typed "
    "network, which may run an FP16 graph in FP32 or TF32. The tensorrt backend keeps the graph's precision."
)

# The provider of ONNX Runtime 1.21 to 1.32 links this major version.
PROVIDER_TENSORRT = 10
CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
_BACKEND_OF = {CUDA: "ort-cuda", TENSORRT: "ort-tensorrt"}


def load_providers_tensorrt() -> None:
    """The provider finds pip's libraries only once they are loaded."""
    version = load_tensorrt(STANDARD).version if is_installed(STANDARD.module) else None
    if version and version_tuple(version)[0] == PROVIDER_TENSORRT:
        return
    try:  # the system may have it
        ctypes.CDLL(
            f"nvinfer_{PROVIDER_TENSORRT}.dll" if os.name == "nt" else f"libnvinfer.so.{PROVIDER_TENSORRT}"
        )
    except OSError as error:
        package = f"tensorrt-cu{max(onnxruntime_build().values(), default=13)}"
        raise NotInstalled(
            f"ONNX Runtime's provider needs TensorRT {PROVIDER_TENSORRT}, and this machine has "
            f"{version or 'none'}. Use --backend tensorrt, or run: "
            + pip_command("install", f"{package}=={PROVIDER_TENSORRT}.*")
        ) from error


def profile_settings(graph: Graph) -> dict[str, str]:
    """Without them, the TensorRT provider builds again for each larger batch that it meets."""
    counts = {"min": 1, "opt": graph.batch, "max": graph.batch} if graph.variable_batch else {}
    shapes = {bound: "x".join(map(str, graph.input.shape_for(count))) for bound, count in counts.items()}
    return {f"trt_profile_{bound}_shapes": f"{graph.input.name}:{shape}" for bound, shape in shapes.items()}


def create_session(
    ort: Any, model: str, provider: str, device: int, cache: Path, profile: dict[str, str] | None = None
) -> Any:
    """A session that is really on the GPU: left alone, ONNX Runtime moves to the CPU without an error."""
    # TF32 would put FP32 products outside their gate.
    providers: list[tuple[str, dict[str, Any]]] = [(CUDA, {"device_id": device, "use_tf32": 0})]
    if provider == TENSORRT:
        cache.mkdir(parents=True, exist_ok=True)
        # No FP16 flag: it would let TensorRT undo the precision plan's FP32 steps.
        settings = {"device_id": device, "trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache)}
        providers.insert(0, (provider, settings | (profile or {})))
        load_providers_tensorrt()
    # ONNX Runtime prints its complaints, and stdout may be a JSON document.
    with ort_errors(f"start {provider}", BackendUnavailable), redirect_stdout(sys.stderr):
        ort.preload_dlls()
        session = ort.InferenceSession(model, session_options(ort), providers=providers, enable_fallback=0)
    if session.get_providers()[0] != provider:
        raise BackendUnavailable(f"ONNX Runtime could not start {provider}. {remedy(driver_version())}")
    return session


class OrtGpuSession(Session):
    def __init__(self, provider: str, bundle: Bundle, graph: Graph, placement: Placement) -> None:
        ort, device = import_required("gpu", "This backend", "onnxruntime"), placement.gpu or 0
        if provider not in ort.get_available_providers():
            if clash := wheel_clash():
                raise BackendUnavailable(f"{clash} {remedy(driver_version())}")
            raise NotInstalled(f"This ONNX Runtime has no {provider}. {remedy(driver_version())}")
        gpu = find_gpu(device)
        check_driver(gpu.driver, onnxruntime_build())
        self.backend, self.graph = _BACKEND_OF[provider], graph
        self.where = f"ONNX Runtime {ort.__version__}, {gpu.name}"
        self.identity = f"{self.backend}, {self.where}, driver {gpu.driver}"
        # The provider's own cache key ignores the weights.
        key = digest_of(bundle.graph_digest(graph), self.identity)[:16]
        cache = (placement.cache_dir or user_cache()) / self.backend / key
        self._lock = threading.Lock()
        self._ort, self._device, model = ort, device, str(bundle.graph_file(graph))
        self._session = create_session(ort, model, provider, device, cache, profile_settings(graph))
        if provider == TENSORRT:
            logger.warning(PROVIDER_PRECISION_NOTE)
        self._bind(self._session, graph.batch)

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        with self._lock, ort_errors(f"run {self.graph.label}"):
            if self._session is None:
                raise PhasebakeError("This session is closed.")
            if self.graph.variable_batch and len(images) != self._bound:
                self._bind(self._session, len(images))
            self._buffers[self.graph.input.name].update_inplace(as_input(self.graph, images))
            self._binding.synchronize_inputs()
            started = time.perf_counter()
            self._session.run_with_iobinding(self._binding)
            self._binding.synchronize_outputs()
            self.device_ms = (time.perf_counter() - started) * 1e3
            return {name: self._buffers[name].numpy() for name in outputs}

    def warm_up(self) -> None:
        """ONNX Runtime starts without cuDNN, and takes its memory only when it runs."""
        try:
            self.run(np.zeros(self.graph.images_shape, np.uint8), [])
        except PhasebakeError as error:
            advice = (
                f"The GPU may lack memory. If a CUDA library is missing instead: {remedy(driver_version())}"
            )
            raise BackendUnavailable(f"{error} {advice}") from error

    def close(self) -> None:
        with self._lock:
            self._binding = None
            self._buffers = {}
            self._session = None

    def _bind(self, session: Any, count: int) -> None:
        graph = self.graph
        self._binding: Any = session.io_binding()
        self._buffers, self._bound = {}, 0  # first, so that two sets are never held
        with ort_errors("allocate GPU buffers"):
            for spec in (graph.input, *graph.outputs):
                self._buffers[spec.name] = self._ort.OrtValue.ortvalue_from_shape_and_type(
                    list(spec.shape_for(count)), np.dtype(spec.dtype).type, "cuda", self._device
                )
            self._binding.bind_ortvalue_input(graph.input.name, self._buffers[graph.input.name])
            for name in graph.output_names:
                self._binding.bind_ortvalue_output(name, self._buffers[name])
        self._bound = count


BACKENDS = (
    Backend(
        name=_BACKEND_OF[TENSORRT],
        device="gpu",
        target="portable",
        load=partial(OrtGpuSession, TENSORRT),
        only_when_named="it builds for minutes at first load",
    ),
    Backend(
        name=_BACKEND_OF[CUDA],
        device="gpu",
        target="ort",
        load=partial(OrtGpuSession, CUDA),
        triton=IN_TRITON,
    ),
)
