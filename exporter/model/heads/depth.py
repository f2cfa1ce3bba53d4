"""A linear depth head: logits over evenly spaced depth bins, turned into their weighted mean."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Depth, DepthAverage

from ...vit.layers import Features, Taps
from .head_file import TrainedOn
from .linear import LinearHead

# docs/accuracy.md compares the two.
DEFAULT_AVERAGE: DepthAverage = "depth"
WEIGHT_FLOOR = 0.1


class BinsToDepth(nn.Module):
    """[N, bins, h, w] logits to [N, 1, h, w] metres."""

    centres: Tensor

    def __init__(self, depth_range: tuple[float, float], bins: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.linspace(*depth_range, bins).view(-1, 1, 1))

    def forward(self, logits: Tensor) -> Tensor:
        weights = logits.relu() + WEIGHT_FLOOR
        return (weights * self.centres).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True)


class DepthHead(LinearHead):
    """Its map is depth, at `upsample` times the patch grid; or the logits on the grid, to average those."""

    task = "depth"
    channels = 1

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        batch_norm: Tensor | None,
        taps: Taps,
        depth_range: tuple[float, float],
        *,
        class_token: bool = False,
        upsample: int = 1,
        average: DepthAverage | None = None,
        trained_on: TrainedOn | None = None,
    ) -> None:
        super().__init__(weight, bias, batch_norm, taps, class_token)
        self.upsample, self.trained_on = upsample, trained_on
        self.average: DepthAverage = average or DEFAULT_AVERAGE
        self.depth = Depth(unit="metres", range=depth_range, average=self.average)
        self.to_depth = BinsToDepth(depth_range, len(weight))

    @property
    def finish(self) -> nn.Module | None:
        return self.to_depth if self.average == "logits" else None

    def forward(self, features: list[Features], views: Tensor | None = None) -> Tensor:
        logits = self.logits(features)
        if self.average == "logits":
            return logits
        # Meta upsamples the features. The product is linear, so upsampling its result is the same.
        return self.to_depth(F.interpolate(logits, scale_factor=self.upsample, mode="bilinear"))

    def bake(self, dtype: torch.dtype) -> nn.Module:
        logits = super().bake(dtype)
        return logits if self.average == "logits" else _BakedDepth(logits, self.to_depth, self.upsample)

    def map_size(self, grid: Size) -> Size:
        return grid if self.average == "logits" else (grid[0] * self.upsample, grid[1] * self.upsample)


class _BakedDepth(nn.Module):
    """The sums over the bins are one two-channel convolution, in FP32: they outgrow FP16's precision."""

    weight: Tensor
    bias: Tensor

    def __init__(self, logits: nn.Module, to_depth: BinsToDepth, upsample: int) -> None:
        super().__init__()
        self.logits, self.upsample = logits, upsample
        weight = torch.stack([to_depth.centres, torch.ones_like(to_depth.centres)]).float()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", WEIGHT_FLOOR * weight.sum(dim=(1, 2, 3)))

    def forward(self, features: list[Features], views: Tensor | None = None) -> Tensor:
        logits = self.logits(features).float()
        if self.upsample > 1:
            logits = F.interpolate(logits, scale_factor=self.upsample, mode="bilinear")
        sums = F.conv2d(logits.relu(), self.weight, self.bias)
        return sums[:, :1] / sums[:, 1:]
