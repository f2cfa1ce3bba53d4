"""`export`: from a backbone and a head to a validated bundle."""

import inspect
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from phasebake.checks.validation import Report
from phasebake.engines.build import build_engines
from phasebake.engines.targets import BuildTarget, resolve_targets
from phasebake.runtime.base.extras import require
from phasebake.runtime.base.files import StrPath
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.engine_store import Engine
from phasebake.runtime.errors import BackendUnavailable
from phasebake.runtime.images.loading import load_image
from phasebake.runtime.machine.gpus import NO_GPU, has_gpu

from .bundling.assembly import write_bundle
from .bundling.staging import check_destination, staged
from .calibration import list_photos
from .families.registry import resolve
from .model.dense import DenseModel
from .model.fusions.catalogue import apply_fusion
from .model.own_module import wrap_module
from .model.sources import is_own_module, load_model
from .option_values import read_precision
from .options import ExportOptions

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


def export(backbone: StrPath | nn.Module, **keywords: Any) -> Exported:
    """Export, validate and, where a builder has a GPU to build for, build engines. See docs/guides/export.md.

    `patch_size`, `task`, `mean`, `std` and `class_names` describe an nn.Module that maps normalised
    [N, 3, H, W] images to [N, C, h, w] maps. `mean` and `std` also go with any model that is already loaded.
    """
    options = ExportOptions(backbone, **keywords)
    destination, precision = options.destination, read_precision(options.precision)
    require("cpu", "Validating an export", "onnxruntime")
    check_destination(destination)
    targets, why_no_engines = _build_targets(options)
    photos = [] if options.images is None else list_photos(options.images, CALIBRATION_PHOTOS)
    if precision.quantized and not photos:
        logger.warning(
            "With no --images, %s is calibrated on two stock photos. Give your own for its best accuracy.",
            precision.name,
        )

    progress = options.progress
    progress("Loading the model")
    model = load(options)
    variants = options.variants(model, targets)
    if options.fusion is not None:
        model = apply_fusion(model, options.fusion, variants)
    if options.bit_depth:
        model.info = model.info.model_copy(update={"bit_depth": options.bit_depth})
    pixels = [load_image(photo, model.info.bit_depth) for photo in photos]

    with staged(destination) as folder:
        report = write_bundle(folder, model, variants, precision, pixels, options.store_images, progress)
    built = build_engines(Bundle(destination), targets, progress=progress)
    return Exported(destination, report, tuple(built), why_no_engines, options.store_images)


# So that `help` lists the keywords, which are the options' fields.
vars(export)["__signature__"] = inspect.signature(ExportOptions).replace(return_annotation=Exported)


def load(options: ExportOptions) -> DenseModel:
    """With the uniform mean."""
    source = resolve(options.backbone)
    options.check_source(source)
    if not is_own_module(source):
        return load_model(
            source,
            options.head,
            depth_range=options.metres,
            depth_average=options.depth_average,
            normalisation=options.normalisation,
        )
    patch = options.patch_size_of(source)
    canvases = [variant.canvas for variant in options.geometries(patch)]
    return wrap_module(source, patch, canvases, options.task, options.mean, options.std, options.class_names)


def _build_targets(options: ExportOptions) -> tuple[list[BuildTarget], str | None]:
    """Or why there are none."""
    if not options.engines:
        return [], "none were asked for."
    try:
        return resolve_targets(gpus=options.gpu, precision=read_precision(options.precision).name), None
    except BackendUnavailable as error:
        if options.gpu is not None:
            raise
        return [], str(error) if has_gpu() else NO_GPU
