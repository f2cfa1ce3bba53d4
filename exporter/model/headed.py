"""A DINO backbone with a head."""

from collections.abc import Sequence

from torch import Tensor, nn

from ...runtime.bundle.manifest import ModelInfo
from ...runtime.bundle.precisions import Precision
from ...runtime.sizes import Size
from ..calibration import Calibration
from ..families.backbone import Backbone
from ..method.variant import Variant
from ..precision.planner import make_plans
from ..vit.layers import Vit
from ..vit.plan import Plan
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
            depth=head.depth,
        )
        super().__init__(info, head.channels)
        self.backbone, self.head = backbone, head.eval()

    @property
    def finish(self) -> nn.Module | None:
        return self.head.finish

    def forward(self, views: Tensor) -> Tensor:
        return self.head(self.backbone(views, self.head.taps))

    def bake_vit(self, canvas: Size, plan: Plan) -> Vit:
        return Vit(self.backbone.weights(), canvas, self.head.taps, plan)

    def bake_features_to_map(self, plan: Plan) -> nn.Module:
        return self.head.bake(plan.dtype_of(plan.head))

    def bake_map(self, canvas: Size, plan: Plan) -> nn.Module:
        return nn.Sequential(self.bake_vit(canvas, plan), self.bake_features_to_map(plan))

    def map_size(self, canvas: Size) -> Size:
        return self.head.map_size(self._grid(canvas))

    def plans(self, precisions: Sequence[Precision], calibration: Calibration) -> dict[Precision, Plan]:
        return make_plans(self, precisions, calibration)

    def attention_scores(self, canvas: Size) -> int:
        rows, columns = self._grid(canvas)
        return self.backbone.heads * (self.backbone.prefix + rows * columns) ** 2

    def flops(self, variant: Variant) -> int:
        """Of one image, with the head taken for one product on its taps. Alignment counts as free."""
        grid, taps = self._grid(variant.canvas), self.head.taps.layers
        head = 2 * grid[0] * grid[1] * len(taps) * self.backbone.width * self.channels
        return len(variant.active_phases) * (self.backbone.weights().flops(grid, max(taps) + 1) + head)

    def files(self) -> dict[str, bytes]:
        content = self.head.to_bytes()
        return {"head": content} if content else {}

    def _grid(self, canvas: Size) -> Size:
        return canvas[0] // self.backbone.patch, canvas[1] // self.backbone.patch
