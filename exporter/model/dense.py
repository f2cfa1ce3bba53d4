"""What the exporter needs of a dense model: its reference, its baked form, and a precision plan."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import ModelInfo
from phasebake.runtime.bundle.precisions import Precision

from ..calibration import Calibration
from ..method.baked import Baked
from ..method.baked_frame import BakedFrame
from ..method.reference import marginalize
from ..method.variant import Variant
from ..precision.planner import make_plans, stricter_plan
from ..precision.trial import Trial
from ..vit.plan import Plan


class DenseModel(nn.Module, ABC):
    """`forward` is the source library's own computation: normalised views to [B, C, h, w] maps."""

    pixel_mean: Tensor
    pixel_std: Tensor
    fusion_name = "uniform"

    def __init__(self, info: ModelInfo, channels: int) -> None:
        super().__init__()
        self.info, self.channels = info, channels
        self.register_buffer("pixel_mean", torch.tensor(info.mean).view(3, 1, 1))
        self.register_buffer("pixel_std", torch.tensor(info.std).view(3, 1, 1))

    @property
    def finish(self) -> nn.Module | None:
        """A step on each pixel of the mean."""
        return None

    @abstractmethod
    def forward(self, views: Tensor) -> Tensor: ...

    @abstractmethod
    def bake_map(self, canvas: Size, plan: Plan) -> nn.Module:
        """`forward` on one canvas, written for export."""

    @abstractmethod
    def map_size(self, canvas: Size) -> Size: ...

    def plans(self, precisions: Sequence[Precision], calibration: Calibration) -> dict[Precision, Plan]:
        return make_plans(self, precisions, calibration)

    def stricter_plan(self, plan: Plan, exact: Plan, calibration: Calibration) -> Plan | None:
        """One that keeps more in FP32, if there is any."""
        return stricter_plan(self, plan, exact, calibration)

    def trial(self, variant: Variant, plan: Plan, steady: bool = False) -> Trial:
        """What plans are measured on. A model that lacks our ViT has none, and overrides `plans`."""
        raise NotImplementedError

    def runs_on(self, canvas: Size) -> bool:
        return True

    def attention_scores(self, variant: Variant) -> int:
        """Elements in the largest attention of one image, where that is known before tracing."""
        return 0

    def files(self) -> dict[str, bytes]:
        """Safetensors that the bundle keeps, under the keys "head" and "fusion"."""
        return {}

    def reference(
        self, images: Tensor, variant: Variant, observe: Callable[[Tensor], None] | None = None
    ) -> dict[str, Tensor]:
        return marginalize(self, images, variant, observe)

    def bake(self, variant: Variant, plan: Plan) -> nn.Module:
        """uint8 [N, H, W, 3] images to a tuple of the variant's outputs."""
        predict, size = self.bake_map(variant.canvas, plan), self.map_size(variant.canvas)
        return Baked(self.info, variant, predict, size, plan.align_dtype, self.finish).eval()

    def bake_graph(self, variant: Variant, plan: Plan) -> nn.Module:
        """`bake`, from the graph's own input."""
        if not variant.is_framed:
            return self.bake(variant, plan)
        return BakedFrame(
            variant, lambda inner: self.bake(inner, plan), self.channels, plan.align_dtype
        ).eval()
