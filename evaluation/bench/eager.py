"""The PyTorch rows."""

import copy
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from phasebake.common.progress import Progress
from phasebake.exporter.calibration import Calibration, as_seen
from phasebake.exporter.method.variant import UNSHIFTED, Variant
from phasebake.exporter.model.dense import DenseModel
from phasebake.exporter.replay import export_again, fused_model_of
from phasebake.exporter.vit.plan import Plan, torch_dtype
from phasebake.runtime.backends.session import Session
from phasebake.runtime.base.pixels import RGB
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.bundle.precisions import FP32, PRECISIONS, Precision
from phasebake.runtime.errors import BackendUnavailable
from phasebake.runtime.machine.cpu import instruction_sets
from phasebake.runtime.verify.first_load import stored_reference

from .torch_framing import TorchFraming
from .torch_session import Compute, Pipeline, TorchSession

_BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
_ONEDNN_LIMITS_BELOW_BF16 = ("SSE41", "AVX", "AVX2", "VNNI", "AVX512_CORE")


def has_bf16_products(flags: str) -> bool:
    """On a CPU without such instructions, PyTorch emulates BF16, more slowly than FP32."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", "ALL")).upper()
    return bool(_BF16_FLAGS & set(flags.split())) and not limit.endswith(_ONEDNN_LIMITS_BELOW_BF16)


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

        def maps(pictures: Tensor) -> dict[str, Tensor]:
            with torch.autocast(self._device.type, dtype) if autocast else nullcontext():
                return model.reference(pictures, variant)

        return self._session("eager-loop", graph, precision, self._pipeline(maps, variant))

    def bake(self, graph: Graph, plan: Plan) -> nn.Module:
        return self._model.bake_graph(Variant.of_graph(self._bundle, graph), plan).to(self._device)

    def batched(self, graph: Graph, plan: Plan, compiled: bool, for_frames: bool = False) -> Session:
        """With `for_frames`, the model stops at its float maps, and PyTorch's own operators do the rest."""
        variant, names = Variant.of_graph(self._bundle, graph), graph.output_names
        if for_frames := for_frames or variant.is_framed:
            names = ("dense", *({"variance"} & {*names}))
        baked = self._model.bake(replace(variant, frame=None, form=RGB, outputs=names), plan).to(self._device)
        forward = torch.compile(baked, dynamic=False) if compiled else baked

        def maps(pictures: Tensor) -> dict[str, Tensor]:
            # Floats are planar there. One layout also spares `compile` a second graph.
            images = pictures.permute(0, 3, 1, 2).float().contiguous() if for_frames else pictures
            return dict(zip(names, forward(images), strict=True))

        compute = self._pipeline(maps, variant) if for_frames else lambda images, _: maps(images)
        return self._session("compiled" if compiled else "eager-batched", graph, plan.precision, compute)

    @cached_property
    def plans(self) -> dict[Precision, Plan]:
        exported = PRECISIONS[self._bundle.manifest.precision]
        precision = exported.floats("portable") if self._device.type == "cuda" else FP32
        return self._model.plans((FP32, precision), self._calibration())

    def _pipeline(self, maps: Callable[[Tensor], dict[str, Tensor]], variant: Variant) -> Pipeline:
        return Pipeline(maps, TorchFraming(variant.framing, variant.form, self._device))

    def _session(self, name: str, graph: Graph, precision: Precision, compute: Compute) -> Session:
        graph = graph.model_copy(update={"precision": precision.name})
        return TorchSession(name, graph, self._device, compute, self._threads)

    def _has_bf16_kernels(self) -> bool:
        if self._device.type == "cuda":
            return torch.cuda.get_device_capability(self._device) >= (8, 0)
        return torch.backends.mkldnn.is_available() and has_bf16_products(instruction_sets() or "")

    def _calibration(self) -> Calibration:
        bundle = self._bundle
        graphs = [bundle.exact_graph(bundle.ks[-1], size) for size in bundle.sizes]
        inputs = ((Variant.of_graph(bundle, graph), stored_reference(bundle, graph)[0]) for graph in graphs)
        return [(variant, as_seen(images, variant)) for variant, images in inputs]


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
