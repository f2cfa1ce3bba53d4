"""Deterministic reliability: a phase counts for less where its own map varies more among nearby patches."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...method.align import AlignEach, total
from ...method.reference import align_each, at_stride
from ...method.variant import Variant
from ...vit.layers import Features
from ...vit.plan import Plan
from .base import Fusion
from .graph import FusionStage

# This share of the phases' mean variance is added to each, so that no phase takes all the weight.
DAMPING = 0.1
EPSILON = 1e-6


class LocalVariance(Fusion):
    fusion_name = "local-variance"
    tasks = ("segmentation", "depth", "descriptors")

    def fuse(self, images: Tensor, variant: Variant) -> Tensor:
        maps = [self.head_maps(features) for features in self.features_by_phase(images, variant)]
        local = []
        for one in maps:
            per_patch = F.avg_pool2d(one, one.shape[2] // variant.grid[0])
            windows = F.pad(per_patch, (1, 1, 1, 1), mode="replicate").unfold(2, 3, 1).unfold(3, 3, 1)
            local.append(windows.var(dim=(4, 5), correction=0).mean(dim=1, keepdim=True))
        variances = torch.stack([at_stride(one, variant) for one in align_each(local, variant)])
        trust = 1 / (variances + DAMPING * variances.mean(dim=0) + EPSILON)
        weighted = zip(trust / trust.sum(dim=0), align_each(maps, variant), strict=True)
        return total([weight * at_stride(one, variant) for weight, one in weighted])

    def bake_stage(self, variant: Variant, plan: Plan) -> FusionStage:
        return _BakedLocalVariance(self, variant, plan)


class _BakedLocalVariance(FusionStage):
    """The weights are always FP32: they are ratios of squares, which are tiny where a map is flat."""

    def __init__(self, fusion: LocalVariance, variant: Variant, plan: Plan) -> None:
        super().__init__()
        map_size, self.grid = fusion.map_size(variant.canvas), variant.grid
        self.head, self.samples_a_patch = fusion.bake_head(plan), map_size[0] // self.grid[0]
        self.align_maps = AlignEach(variant, map_size, plan.align_dtype)
        self.align_variances = AlignEach(variant, self.grid, torch.float32)

    def forward(self, features: list[Features]) -> Tensor:
        maps, (rows, columns) = self.head(features), self.grid
        per_patch = maps if self.samples_a_patch == 1 else F.avg_pool2d(maps, self.samples_a_patch)
        padded = F.pad(per_patch, (1, 1, 1, 1), mode="replicate")
        window = [padded[:, :, y : y + rows, x : x + columns] for y in range(3) for x in range(3)]
        mean = total(window) / 9
        local = total([(one - mean) * (one - mean) for one in window]).mean(dim=1, keepdim=True) / 9
        variances = self.align_variances(local)
        floor = total(variances) * (DAMPING / len(variances)) + EPSILON
        trust = [floor / (variance + floor) for variance in variances]
        whole, aligned = total(trust), self.align_maps(maps)
        return total([(one / whole).to(x.dtype) * x for one, x in zip(trust, aligned, strict=True)])
