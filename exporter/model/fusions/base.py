"""What every fusion has: a plain reference and a baked form. A trained one also predicts at single pixels."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from phasebake.runtime.bundle.manifest import Task
from phasebake.runtime.bundle.precisions import Precision

from ...calibration import Calibration
from ...method.baked import Shift
from ...method.reference import views
from ...method.variant import Variant
from ...vit.layers import Features
from ...vit.plan import Plan
from ..headed import HeadedBackbone
from .graph import FusedGraph, FusionStage
from .safety import make_safe


class Fusion(HeadedBackbone):
    tasks: ClassVar[tuple[Task, ...]] = ("segmentation", "depth")

    def __init__(self, model: HeadedBackbone) -> None:
        super().__init__(model.backbone, model.head)

    @abstractmethod
    def fuse(self, images: Tensor, variant: Variant) -> Tensor:
        """The reference: uint8 [N, H, W, 3] images to the dense map at the output stride."""

    @abstractmethod
    def bake_stage(self, variant: Variant, plan: Plan) -> FusionStage:
        """All that follows the backbone, written for export."""

    def bake_views(self, variant: Variant) -> nn.Module:
        return Shift(self.info, variant)

    @property
    def bounds(self) -> tuple[float, float] | None:
        """A correction must not carry a depth out of the head's range."""
        return self.info.depth.range if self.info.depth else None

    def head_maps(self, features: list[Features]) -> Tensor:
        """Logits or depths. A fusion never mixes a depth head's 256 bins."""
        maps = self.head(features)
        return self.finish(maps) if self.finish else maps

    def features_by_phase(self, images: Tensor, variant: Variant) -> Iterator[list[Features]]:
        return (self.backbone(view, self.head.taps) for view in views(self, images, variant))

    def bake_head(self, plan: Plan) -> nn.Module:
        """`head_maps`, with an FP32 result."""
        return _BakedHead(self.bake_features_to_map(plan), self.finish)

    def reference(
        self, images: Tensor, variant: Variant, observe: Callable[[Tensor], None] | None = None
    ) -> dict[str, Tensor]:
        dense = self.fuse(images, variant)
        return {"dense": dense.clamp(*self.bounds) if self.bounds else dense}

    def bake(self, variant: Variant, plan: Plan) -> FusedGraph:
        vit, stage = self.bake_vit(variant.canvas, plan), self.bake_stage(variant, plan)
        return FusedGraph(variant, self.bake_views(variant), vit, stage, self.bounds).eval()

    def plans(self, precisions: Sequence[Precision], calibration: Calibration) -> dict[Precision, Plan]:
        with torch.no_grad():
            return make_safe(self, super().plans(precisions, calibration), calibration)


class _BakedHead(nn.Module):
    def __init__(self, head: nn.Module, finish: nn.Module | None) -> None:
        super().__init__()
        self.head, self.finish = head, finish

    def forward(self, features: list[Features]) -> Tensor:
        maps = self.head(features).float()
        return self.finish(maps) if self.finish else maps
