"""The original ViT, and those that only train it otherwise: DeiT, DINO and MAE."""

from typing import Any

import torch
from torch import Tensor

from ..checkpoints.preprocessing import OF_VITS
from . import from_timm
from .from_transformers import at_any_size, family


def _run_mae(model: Any, views: Tensor) -> Tensor:
    """MAE sorts the patches by noise and keeps the first few, even in evaluation."""
    model.config.mask_ratio = 0.0
    patches = views.shape[2] * views.shape[3] // model.config.patch_size**2
    return at_any_size(model, views, noise=torch.arange(patches, device=views.device).expand(len(views), -1))


FAMILIES = (
    family("ViT", ["vit"], at_any_size, usual=lambda _: OF_VITS),
    family("DeiT", ["deit"], at_any_size),
    family("MAE", ["vit_mae"], _run_mae, unused=["decoder."]),
    # timm keeps its CLIP and SigLIP towers in the first of these.
    from_timm.family("ViT", from_timm.defined_in("vision_transformer", "deit")),
)
