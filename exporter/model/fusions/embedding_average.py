"""The paper's negative control: average the phases' patch embeddings, and run the transformer once."""

import torch
from torch import Tensor, nn

from phasebake.runtime.bundle.manifest import Phase

from ...families.backbone import patch_embedding
from ...method.align import Align
from ...method.baked import Shift
from ...method.reference import align, at_stride, views
from ...method.variant import Variant
from ...vit.layers import Features
from ...vit.plan import Plan
from .base import Fusion
from .graph import FusionStage


class EmbeddingAverage(Fusion):
    fusion_name = "embedding-average"
    tasks = ("segmentation", "depth", "descriptors")

    def fuse(self, images: Tensor, variant: Variant) -> Tensor:
        embed = patch_embedding(self.backbone)
        shifted = list(views(self, images, variant))
        mean = torch.stack([embed(view) for view in shifted]).mean(dim=0)
        with embed.register_forward_hook(lambda *_: mean):
            maps = self.head_maps(self.backbone(shifted[0], self.head.taps))
        return at_stride(align(maps, _mean_phase(variant), variant), variant)

    def bake_views(self, variant: Variant) -> nn.Module:
        return _MeanView(Shift(self.info, variant), variant.k)

    def bake_stage(self, variant: Variant, plan: Plan) -> FusionStage:
        resample = Align(variant, [_mean_phase(variant)], self.map_size(variant.canvas), plan.align_dtype)
        return _HeadOnly(self.bake_head(plan), resample)


def _mean_phase(variant: Variant) -> Phase:
    """Where an averaged token lies, to the pixel."""
    dxs, dys = zip(*variant.phases, strict=True)
    return sum(dxs) // variant.k, sum(dys) // variant.k


class _MeanView(nn.Module):
    """The embedding is linear, so the mean of the embeddings is the embedding of the mean view."""

    def __init__(self, shift: Shift, k: int) -> None:
        super().__init__()
        self.shift, self.k = shift, k

    def forward(self, image: Tensor) -> list[Tensor]:
        return [torch.cat(self.shift(image)).unflatten(0, (self.k, -1)).mean(dim=0)]


class _HeadOnly(FusionStage):
    def __init__(self, head: nn.Module, resample: Align) -> None:
        super().__init__()
        self.head, self.resample = head, resample

    def forward(self, features: list[Features]) -> Tensor:
        return self.head(features)
