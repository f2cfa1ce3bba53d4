"""A known backbone with a head."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import ModelInfo

from ..families.backbone import Backbone
from ..method.baked_refinement import BakedHeads, BakedRefinement, RefinedMap
from ..method.refinement import Refinement
from ..method.variant import UNSHIFTED, Variant
from ..precision.trial import PhaseByPhase, SteadyChoice, Trial
from ..vit.layers import Vit
from ..vit.plan import Plan
from ..vit.two_pass import TwoPassVit
from .dense import DenseModel
from .heads.head import Head


class HeadedBackbone(DenseModel):
    def __init__(self, backbone: Backbone, head: Head) -> None:
        info = ModelInfo(
            source=backbone.source,
            task=head.task,
            patch_size=backbone.patch,
            mean=backbone.mean,
            std=backbone.std,
            class_names=head.class_names,
            labelling=head.labelling,
            bit_depth=head.trained_on.bit_depth if head.trained_on else None,
            depth=head.depth,
        )
        super().__init__(info, head.channels)
        self.backbone, self.head = backbone, head.eval()

    @property
    def finish(self) -> nn.Module | None:
        return self.head.finish

    def forward(self, views: Tensor) -> Tensor:
        return self.head(self.backbone(views, self.head.taps), views)

    def bake_vit(self, canvas: Size, plan: Plan) -> Vit:
        return Vit(self.backbone.weights(), canvas, self.head.taps, plan)

    def bake_features_to_map(self, plan: Plan) -> nn.Module:
        return self.head.bake(plan.dtype_of(plan.head))

    def bake_map(self, canvas: Size, plan: Plan) -> nn.Module:
        return _BakedMap(self.bake_vit(canvas, plan), self.bake_features_to_map(plan))

    def reference(
        self, images: Tensor, variant: Variant, observe: Callable[[Tensor], None] | None = None
    ) -> dict[str, Tensor]:
        if not variant.refine:
            return super().reference(images, variant, observe)
        return {
            "dense": torch.cat([Refinement(self, one, variant, observe).dense() for one in images.split(1)])
        }

    def bake(self, variant: Variant, plan: Plan) -> nn.Module:
        if not variant.refine:
            return super().bake(variant, plan)
        return BakedRefinement(self._refined(RefinedMap, variant, plan), plan.align_dtype).eval()

    def trial(self, variant: Variant, plan: Plan, steady: bool = False) -> Trial:
        if variant.refine:
            return self._refined(
                SteadyChoice if steady else RefinedMap, variant.plain(phases=UNSHIFTED), plan
            )
        vit, head = self.bake_vit(variant.canvas, plan), self.bake_features_to_map(plan)
        return PhaseByPhase(self.info, variant, vit, head, steady)

    def map_size(self, canvas: Size) -> Size:
        return self.head.map_size((canvas[0] // self.backbone.patch, canvas[1] // self.backbone.patch))

    def attention_scores(self, variant: Variant) -> int:
        tokens, zoomed = self.backbone.prefix + math.prod(variant.grid), variant.zoomed_tokens
        return self.backbone.heads * max(variant.phases_at_once * tokens**2, zoomed * (tokens + zoomed))

    def flops(self, variant: Variant) -> int:
        """Of one image's phases, with the head taken for one product on its taps. Alignment is free."""
        grid, taps = variant.grid, self.head.taps.layers
        head = 2 * grid[0] * grid[1] * len(taps) * self.backbone.width * self.channels
        return len(variant.active_phases) * (self.backbone.weights().flops(grid, max(taps) + 1) + head)

    def files(self) -> dict[str, bytes]:
        content = self.head.to_bytes()
        return {"head": content} if content else {}

    def _refined(self, kind: type[RefinedMap], variant: Variant, plan: Plan) -> RefinedMap:
        vit = TwoPassVit(self.backbone.weights(), variant.canvas, variant.zoomed_grid, self.head.taps, plan)
        head, whole = self.head, self.bake_features_to_map(plan)
        on_tokens = head.on_tokens.bake(plan.dtype_of(plan.head)) if head.decodes else whole
        heads = BakedHeads(whole, on_tokens, self.map_size(variant.canvas), head.correction_share)
        return kind(self.info, variant, vit, heads, plan.align_dtype)


class _BakedMap(nn.Module):
    def __init__(self, vit: Vit, head: nn.Module) -> None:
        super().__init__()
        self.vit, self.head = vit, head

    def forward(self, views: Tensor) -> Tensor:
        return self.head(self.vit(views), views)
