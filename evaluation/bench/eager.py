"""The PyTorch rows, behind the same interface as the backends."""

import copy
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from phasebake.common.progress import Progress
from phasebake.exporter.calibration import Calibration
from phasebake.exporter.method.baked import compact_labels
from phasebake.exporter.method.variant import UNSHIFTED, Variant
from phasebake.exporter.model.dense import DenseModel
from phasebake.exporter.replay import export_again, fused_model_of
from phasebake.exporter.vit.plan import Plan, torch_dtype
from phasebake.runtime.backends.session import Session
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.bundle.precisions import FP32, PRECISIONS, Precision
from phasebake.runtime.errors import BackendUnavailable
from phasebake.runtime.machine.cpu import instruction_sets
from phasebake.runtime.verify.first_load import stored_reference

Compute = Callable[[Tensor, Sequence[str]], dict[str, Tensor]]
_BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
_ONEDNN_LIMITS_BELOW_BF16 = ("SSE41", "AVX", "AVX2", "VNNI", "AVX512_CORE")


def has_bf16_products(flags: str) -> bool:
    """On a CPU without such instructions, PyTorch emulates BF16, more slowly than FP32."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", "ALL")).upper()
    return bool(_BF16_FLAGS & set(flags.split())) and not limit.endswith(_ONEDNN_LIMITS_BELOW_BF16)


@contextmanager
def without_tf32() -> Generator[None]:
    """Convolutions use TF32 by default, which is not the FP32 that a row claims."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


@contextmanager
def on_threads(threads: int | None) -> Generator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(threads or usual)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


class TorchSession(Session):
    def __init__(
        self, name: str, graph: Graph, device: torch.device, compute: Compute, threads: int | None = None
    ) -> None:
        self._threads = threads
        self.backend, self.graph, self._device, self._compute = name, graph, device, compute
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
        self.where = self.identity = f"torch {torch.__version__}, {hardware}"

    @torch.inference_mode()
    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        pixels = torch.from_numpy(images).to(self._device)
        if self._device.type == "cpu":
            with on_threads(self._threads):
                results = self._compute(pixels, outputs)
        else:
            with torch.cuda.device(self._device), without_tf32():
                started, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                started.record()
                results = self._compute(pixels, outputs)
                ended.record()
                ended.synchronize()
            self.device_ms = started.elapsed_time(ended)
        return {name: results[name].cpu().numpy() for name in outputs}

    def close(self) -> None:
        del self._compute


class EagerModels:
    """Opens the PyTorch rows of one bundle. Each row gets its own weights, so that its memory shows."""

    def __init__(self, bundle: Bundle, gpu: int | None, threads: int | None = None) -> None:
        if gpu is not None and not torch.cuda.is_available():
            raise BackendUnavailable("This torch has no CUDA. Install a CUDA build, or pass --device cpu.")
        self._bundle, self._threads = bundle, threads
        self._device = torch.device("cpu" if gpu is None else f"cuda:{gpu}")
        self._model = fused_model_of(bundle)

    def release_cached_memory(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.empty_cache()

    def loop(self, graph: Graph, precision: Precision) -> Session:
        """The reference itself: the library's model, once for each phase.

        A precision that is too coarse to align in runs as users run it, under autocast.
        """
        dtype, autocast = torch_dtype(precision), not precision.aligns
        if autocast and not self._has_bf16_kernels():
            raise BackendUnavailable(f"PyTorch has no fast {precision.name} product on this device.")
        model: DenseModel = copy.deepcopy(self._model).to(self._device, torch.float32 if autocast else dtype)
        variant = Variant.of_graph(self._bundle, graph)

        def compute(images: Tensor, outputs: Sequence[str]) -> dict[str, Tensor]:
            with torch.autocast(self._device.type, dtype) if autocast else nullcontext():
                maps = model.reference(images, variant)
            results = {name: maps[name].float() for name in outputs if name != "labels"}
            if "labels" in outputs:
                results["labels"] = compact_labels(maps["dense"].max(dim=1).indices, model.channels)
            return results

        return TorchSession(
            "eager-loop",
            graph.model_copy(update={"precision": precision.name}),
            self._device,
            compute,
            self._threads,
        )

    def bake(self, graph: Graph, plan: Plan) -> nn.Module:
        return self._model.bake_graph(Variant.of_graph(self._bundle, graph), plan).to(self._device)

    def batched(self, graph: Graph, plan: Plan, compiled: bool) -> Session:
        baked = self.bake(graph, plan)
        forward = torch.compile(baked, dynamic=False) if compiled else baked
        return TorchSession(
            "compiled" if compiled else "eager-batched",
            graph.model_copy(update={"precision": plan.precision.name}),
            self._device,
            lambda images, _: dict(zip(graph.output_names, forward(images), strict=True)),
            self._threads,
        )

    @cached_property
    def plans(self) -> dict[Precision, Plan]:
        exported = PRECISIONS[self._bundle.manifest.precision]
        precision = exported.floats("portable") if self._device.type == "cuda" else FP32
        return self._model.plans((FP32, precision), self._calibration())

    def _has_bf16_kernels(self) -> bool:
        if self._device.type == "cuda":
            return torch.cuda.get_device_capability(self._device) >= (8, 0)
        return torch.backends.mkldnn.is_available() and has_bf16_products(instruction_sets() or "")

    def _calibration(self) -> Calibration:
        bundle = self._bundle
        graphs = [bundle.exact_graph(bundle.ks[-1], size) for size in bundle.sizes]
        return [(Variant.of_graph(bundle, graph), stored_reference(bundle, graph)[0]) for graph in graphs]


def export_baseline(
    bundle: Bundle, graphs: Sequence[Graph], folder: Path, on_gpu: bool, progress: Progress
) -> Bundle:
    """The same model at K=1."""
    exported = PRECISIONS[bundle.manifest.precision]
    return export_again(
        bundle,
        graphs[0],
        folder,
        phases=UNSHIFTED,
        size=[graph.size for graph in graphs],
        precision=exported.name if on_gpu or exported.quantized else FP32.name,
        engines=on_gpu,
        progress=lambda step: progress(f"K=1 baseline: {step}"),
    )
