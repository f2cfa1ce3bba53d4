"""`export`: from a backbone and a head to a validated bundle."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

from torch import nn

from phasebake.checks.validation import Report
from phasebake.common.progress import Progress, no_progress
from phasebake.engines.build import build_engines
from phasebake.engines.targets import BuildTarget, resolve_targets
from phasebake.runtime.base.extras import require
from phasebake.runtime.base.files import StrPath
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle import DEFAULT_K, Bundle
from phasebake.runtime.bundle.engine_store import Engine
from phasebake.runtime.bundle.manifest import UINT8_NHWC, DepthAverage, Phase, Task, check_bit_depth
from phasebake.runtime.bundle.precisions import Precision
from phasebake.runtime.errors import BackendUnavailable, InputError
from phasebake.runtime.images.loading import load_image
from phasebake.runtime.machine.gpus import NO_GPU, has_gpu

from . import options
from .bundling.assembly import write_bundle
from .bundling.checks import check_refinable, check_tensor_sizes
from .bundling.staging import check_destination, staged
from .calibration import Photos, list_photos
from .checkpoints.hub import split_settings
from .checkpoints.module_file import split_function
from .checkpoints.preprocessing import Rgb
from .checkpoints.unused import check_no_head_dropped
from .families.registry import resolve
from .method.variant import Variant, check_phases, phase_set
from .model.dense import DenseModel
from .model.fusions.catalogue import apply_fusion, fusion_k
from .model.own_module import wrap_for
from .model.sources import check_head_options, is_own_module, load_model

logger = logging.getLogger("phasebake")

CALIBRATION_PHOTOS = 16


@dataclass(frozen=True)
class Exported:
    """Usable wherever the bundle's path is."""

    path: Path
    report: Report
    engines: tuple[Engine, ...]
    why_no_engines: str | None
    holds_own_photos: bool = False

    def __fspath__(self) -> str:
        return str(self.path)


def export(
    backbone: StrPath | nn.Module,
    *,
    head: StrPath | None = None,
    k: int | str | Sequence[int] | None = None,
    size: str | Size | Sequence[str | Size] = "512x512",
    precision: str = "fp16",
    output_stride: int | None = None,
    batch: int = 1,
    max_batch: int | None = None,
    input: str = UINT8_NHWC,
    images: Photos | None = None,
    store_images: bool = False,
    bit_depth: int | None = None,
    out: StrPath | None = None,
    phases: str | Sequence[Phase] | None = None,
    outputs: str | Sequence[str] | None = None,
    depth_range: str | tuple[float, float] | None = None,
    depth_average: DepthAverage | None = None,
    phase_chunk: int | None = None,
    fusion: StrPath | None = None,
    rolling: bool = False,
    refine: float | None = None,
    scale: float = 1.0,
    gpu: str | Sequence[str] | None = None,
    engines: bool = True,
    patch_size: int | None = None,
    task: Task | None = None,
    mean: Rgb | None = None,
    std: Rgb | None = None,
    class_names: Sequence[str] | None = None,
    progress: Progress = no_progress,
) -> Exported:
    """Export, validate and, where a builder has a GPU to build for, build engines. See docs/export.md.

    `patch_size`, `task`, `mean`, `std` and `class_names` describe an nn.Module that maps normalised
    [N, 3, H, W] images to [N, C, h, w] maps. `mean` and `std` also go with any model that is already loaded.
    """
    if not isinstance(backbone, str | PathLike | nn.Module):
        raise InputError(
            f"The backbone is a name, a folder, a file or an nn.Module; got a {type(backbone).__name__}. "
            "A state dict has no architecture: load it into its model, and give that."
        )
    if phases is not None and k is not None:
        raise InputError("Give either --k or --phases, not both.")
    if gpu is not None and not engines:
        raise InputError("--gpu names what to build engines for, so it cannot go with --no-engines.")
    if store_images and images is None:
        raise InputError("--store-images keeps some of the --images in the bundle, and none were given.")
    default_k = (None if fusion is None else fusion_k(fusion)) or (1 if refine else DEFAULT_K)
    ks = options.read_ks(default_k if k is None else k)
    listed = None if phases is None else options.read_phases(phases)
    sizes, chosen = options.read_sizes(size), options.read_precision(precision)
    metres = None if depth_range is None else options.read_depth_range(depth_range)
    options.check_refine(refine)
    check_bit_depth(bit_depth)
    options.check_scale(scale, sizes)
    batch, variable_batch = options.read_batch(batch, max_batch)
    planar = options.is_planar(input)
    options.check_count("--output-stride", output_stride, 64)
    options.check_count("--phase-chunk", phase_chunk, options.MAX_PHASES)
    options.check_count("patch_size", patch_size, 256)
    options.check_class_names(class_names)
    check_head_options(head, depth_average)
    require("cpu", "Validating an export", "onnxruntime")
    destination = Path(_default_folder(backbone) if out is None else out).expanduser().resolve()
    check_destination(destination)
    targets, why_no_engines = _build_targets(gpu, chosen) if engines else ([], "none were asked for.")
    photos = [] if images is None else list_photos(images, CALIBRATION_PHOTOS)
    if chosen.quantized and images is None:
        logger.warning(
            "With no --images, %s is calibrated on two stock photos. Give your own for its best accuracy.",
            chosen.name,
        )

    def geometries(patch: int) -> list[Variant]:
        phase_sets = [check_phases(listed, patch)] if listed else [phase_set(k, patch) for k in ks]
        fed = partial(Variant, batch=batch, variable_batch=variable_batch, planar=planar)
        shaped = partial(fed, phase_chunk=phase_chunk, scale=scale, refine=refine)
        return [shaped(phases, size, patch) for size in sizes for phases in phase_sets]

    progress("Loading the model")
    source = resolve(backbone)
    if isinstance(source, DenseModel):
        model = source
    elif isinstance(source, nn.Module) and is_own_module(source):
        if any(option is not None for option in (head, metres, depth_average)):
            raise InputError("An nn.Module is the whole model, and takes no head or depth option.")
        model = wrap_for(source, geometries, patch_size, task, mean, std, class_names)
    elif task not in (None, "descriptors") or class_names is not None:
        raise InputError(
            "A task and class names describe an nn.Module of your own; a backbone's are its head's."
        )
    else:
        given = options.read_normalisation(mean, std, isinstance(source, nn.Module))
        model = load_model(source, head, depth_range=metres, depth_average=depth_average, normalisation=given)
        if task not in (None, model.info.task):
            raise InputError(f"--task descriptors is for a backbone alone, and this gives {model.info.task}.")
        if task is None and model.info.task == "descriptors":
            check_no_head_dropped(model)
    if patch_size not in (None, model.info.patch_size):
        raise InputError(f"This backbone's patch size is {model.info.patch_size}, not {patch_size}.")

    stride = output_stride or (4 if model.info.task == "descriptors" else 1)
    names = options.read_outputs(outputs, model.info.task)
    variants = [replace(v, stride=stride, outputs=names) for v in geometries(model.info.patch_size)]
    if fusion is not None:
        model = apply_fusion(model, fusion, variants)
    if refine:
        check_refinable(model, names, rolling)
    if rolling:
        variants += _rolling_variants(model, variants)
    check_tensor_sizes(model, variants, targets)
    if bit_depth:
        model.info = model.info.model_copy(update={"bit_depth": bit_depth})
    pixels = [load_image(photo, model.info.bit_depth) for photo in photos]

    with staged(destination) as folder:
        report = write_bundle(folder, model, variants, chosen, pixels, store_images, progress)
    built = build_engines(Bundle(destination), targets, progress=progress)
    return Exported(destination, report, tuple(built), why_no_engines, store_images)


def _rolling_variants(model: DenseModel, variants: Sequence[Variant]) -> list[Variant]:
    if model.finish or model.fusion_name != "uniform":
        raise InputError(
            "--rolling averages finished maps, so it needs the uniform mean and --depth-average depth."
        )
    if all(variant.k == 1 for variant in variants):
        raise InputError("--rolling needs a K above 1.")
    return [
        replace(variant.plain(), rolling_phase=index)
        for variant in variants
        for index in range(variant.k if variant.k > 1 else 0)
    ]


def _build_targets(
    gpu: str | Sequence[str] | None, precision: Precision
) -> tuple[list[BuildTarget], str | None]:
    try:
        return resolve_targets(gpus=gpu, precision=precision.name), None
    except BackendUnavailable as error:
        if gpu is not None:
            raise
        return [], str(error) if has_gpu() else NO_GPU


def _default_folder(backbone: StrPath | nn.Module) -> Path:
    if isinstance(backbone, nn.Module):
        name = type(backbone).__name__
    elif function := split_function(backbone):
        name = f"{function[0].stem}-{function[1]}"
    else:
        path = Path(split_settings(backbone)[0]).expanduser().resolve()
        name = path.stem if path.is_file() else path.name
    return Path("bundles") / re.sub(r"[^\w.-]+", "-", name)
