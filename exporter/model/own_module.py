"""Make a DenseModel of the user's own module."""

import logging
from collections.abc import Sequence

from torch import nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import ModelInfo, Task, class_count
from phasebake.runtime.errors import InputError

from ..checkpoints.licence import licence_of
from ..checkpoints.preprocessing import (
    IMAGENET,
    Normalisation,
    Rgb,
    ask_for_normalisation,
    home_with_processor,
    read_image_processor,
)
from ..checkpoints.provenance import describe_source
from ..families.backbone import patch_embedding
from ..families.registry import family_of, is_backbone
from .dense import DenseModel
from .graft import CannotGraft, held_backbone
from .grafted import GraftedModule
from .wrapped import WrappedModule

logger = logging.getLogger("phasebake")


def wrap_module(
    module: nn.Module,
    patch_size: int,
    canvases: Sequence[Size],
    task: Task | None,
    mean: Rgb | None,
    std: Rgb | None,
    class_names: Sequence[str] | None = None,
) -> DenseModel:
    """It is tried on each canvas, before any slow step."""
    normalisation = Normalisation.of(
        IMAGENET.mean if mean is None else mean, IMAGENET.std if std is None else std
    )
    backbone = _backbone_in(module)
    if backbone is not None and mean is None and std is None:
        _check_takes_imagenets(backbone)
    family = backbone and family_of(backbone)
    info = ModelInfo(
        source=describe_source(module, None, "torch", family and licence_of(backbone, None, family.licence)),
        task=task or ("dense" if class_names is None else "segmentation"),
        patch_size=patch_size,
        mean=normalisation.mean,
        std=normalisation.std,
        class_names=None if class_names is None else tuple(class_names),
    )
    whole = WrappedModule(module, info, canvases[0])
    if class_names is not None and len(class_names) != class_count(whole.channels):
        raise InputError(
            f"{len(class_names)} classes are named, and the module has {class_count(whole.channels)}."
        )
    for canvas in canvases:
        whole.map_size(canvas)
    return _grafted(whole, canvases) or whole


def _check_takes_imagenets(backbone: nn.Module) -> None:
    """The module may have been trained with its backbone's values or the default, so neither is taken."""
    home = home_with_processor(backbone)
    if home and not (own := read_image_processor(backbone, home, IMAGENET)).is_like(IMAGENET):
        choices = {"that checkpoint's values": own, "ImageNet's": IMAGENET}
        cause = f"This module holds {home.location}, which does not take ImageNet's mean and deviation"
        raise ask_for_normalisation(cause, None, choices)


def _grafted(whole: WrappedModule, canvases: Sequence[Size]) -> GraftedModule | None:
    try:
        if held := held_backbone(whole.traced):
            model = GraftedModule(whole, held)
            for canvas in canvases:
                model.graft(canvas)
            return model
    except CannotGraft as error:
        logger.warning(
            "This module is traced whole, with no precision plan or fused attention of ours. "
            "Its backbone cannot be taken over: %s.",
            error,
        )
    return None


def _backbone_in(module: nn.Module) -> nn.Module | None:
    return next(filter(is_backbone, module.modules()), module if family_of(module) else None)


def patch_size_in(module: nn.Module) -> int | None:
    """That of the backbone that it holds."""
    backbone = _backbone_in(module)
    return None if backbone is None else patch_embedding(backbone).stride[0]
