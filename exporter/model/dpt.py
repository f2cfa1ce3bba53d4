"""Whole dense models from transformers: DPT, for depth or segmentation, and Depth Anything."""

from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from phasebake.runtime.bundle.manifest import Depth, ModelInfo
from phasebake.runtime.errors import InputError

from ..checkpoints.hub import Repository
from ..checkpoints.licence import licence_of
from ..checkpoints.preprocessing import (
    HALVES,
    IMAGENET,
    Normalisation,
    named_normalisation,
    read_image_processor,
)
from ..checkpoints.pretrained import load_transformers
from ..checkpoints.provenance import describe_source
from ..families.backbone import Backbone
from ..families.dinov2 import DINOV2, bare_dinov2
from ..vit.layers import Taps
from .dense import DenseModel
from .headed import HeadedBackbone
from .heads.neck import NeckHead
from .wrapped import WrappedModule, as_maps

MODEL_TYPES = ("dpt", "depth_anything")
CLASSES = ("DPTForDepthEstimation", "DPTForSemanticSegmentation", "DepthAnythingForDepthEstimation")
# No output depends on these, and published checkpoints leave them out.
_UNUSED_WEIGHTS = ("mask_token", "fusion_stage.layers.0.residual_layer1.", "auxiliary_head.")


def read_dense_model(repository: Repository) -> Any:
    named = repository.config.get("architectures") or ["model of no named class"]
    if named[0] not in CLASSES:
        raise InputError(f"{repository.location} is a {named[0]}, not one of {', '.join(CLASSES)}.")
    return load_transformers(repository, named[0], _UNUSED_WEIGHTS)


def as_dense_model(
    model: Any,
    repository: Repository | None,
    depth_range: tuple[float, float] | None,
    normalisation: Normalisation | None = None,
) -> DenseModel:
    """One on a DINOv2 goes through the baked ViT, for its precision plan and fused attention."""
    model = model.eval().requires_grad_(False)
    config, encoder = model.config, getattr(getattr(model, "backbone", None), "config", None)
    on_dinov2 = encoder is not None and DINOV2.recognises(encoder.to_dict())
    usual = IMAGENET if on_dinov2 or config.model_type != "dpt" else HALVES
    given = normalisation or named_normalisation(repository)
    normalisation = given or read_image_processor(model, repository, usual)
    source = describe_source(model, repository, "transformers", licence_of(model, repository))
    segments = type(model).__name__ == "DPTForSemanticSegmentation"
    depth = None if segments else _describe_depth(config, on_dinov2, depth_range)

    # Stage 0 is the embeddings, which the baked ViT does not tap.
    if depth and on_dinov2 and 0 not in model.backbone.out_indices:
        backbone = Backbone(DINOV2, bare_dinov2(model.backbone), repository, normalisation, source)
        stages = sorted(stage % (backbone.depth + 1) for stage in model.backbone.out_indices)
        taps = Taps(tuple(stage - 1 for stage in stages), model.backbone.config.apply_layernorm)
        return _OnDinov2(model, backbone, NeckHead(model, taps, depth))

    patch = getattr(encoder, "patch_size", config.patch_size)
    info = ModelInfo(
        source=source,
        task="segmentation" if segments else "depth",
        patch_size=patch,
        mean=normalisation.mean,
        std=normalisation.std,
        class_names=tuple(config.id2label[i] for i in range(config.num_labels)) if segments else None,
        depth=depth,
    )
    return WrappedModule(_Maps(model, patch), info, (8 * patch, 8 * patch))


class _OnDinov2(HeadedBackbone):
    """Its reference is the whole of transformers' model, untouched."""

    def __init__(self, model: nn.Module, backbone: Backbone, head: NeckHead) -> None:
        super().__init__(backbone, head)
        self.whole = model

    def forward(self, views: Tensor) -> Tensor:
        return self.whole(pixel_values=views).predicted_depth[:, None]


class _Maps(nn.Module):
    """A model's map, on a canvas of any shape.

    Left alone, DPT's neck takes the tokens for a square: it fails on most other grids, and scrambles
    those whose count is a square number. The hybrid's embeddings take their training size only.
    On an odd grid the map is larger than the canvas, and covers it stretched.
    """

    def __init__(self, model: Any, patch: int) -> None:
        super().__init__()
        self.model: Any = model
        self.patch = patch

    def forward(self, views: Tensor) -> Tensor:
        grid = {"patch_height": views.shape[2] // self.patch, "patch_width": views.shape[3] // self.patch}
        with ExitStack() as hooks:
            hooks.enter_context(_set_arguments(self.model.neck, grid))
            if getattr(self.model.config, "is_hybrid", False):
                hooks.enter_context(
                    _set_arguments(self.model.dpt.embeddings, {"interpolate_pos_encoding": True})
                )
            return as_maps(self.model(pixel_values=views)[0])


def _set_arguments(module: nn.Module, arguments: dict[str, Any]) -> Any:
    """Replace all but the first argument of each call, until the returned hook is removed."""
    return module.register_forward_pre_hook(
        lambda _, given, named: (given[:1], named | arguments), with_kwargs=True
    )


def _describe_depth(config: Any, on_dinov2: bool, given: tuple[float, float] | None) -> Depth:
    if config.model_type == "dpt":
        # DPT's configuration does not say. Intel's give disparity; those on DINOv2 grow with distance.
        return Depth(unit="metres", range=given) if given else Depth(unit="relative", inverse=not on_dinov2)
    metric = config.depth_estimation_type == "metric"
    depth = (
        Depth(unit="metres", range=(0, config.max_depth)) if metric else Depth(unit="relative", inverse=True)
    )
    if given not in (None, depth.range):
        own = f"0 to {config.max_depth:g} m" if metric else "relative depth"
        raise InputError(f"This Depth Anything gives {own}, by its configuration. Leave --depth-range out.")
    return depth
