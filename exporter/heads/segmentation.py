"""A linear segmentation head: BatchNorm, then a 1x1 convolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..backbones.weights import Linear
from ..vit import Affine, Features, Taps
from .head import Head
from .storage import HeadRecord, head_to_bytes

BATCH_NORM_EPS = 1e-5
BATCH_NORM_PARTS = ("running_mean", "running_var", "weight", "bias")


class SegmentationHead(Head):
    """`batch_norm` is [4, D]: the rows of BATCH_NORM_PARTS."""

    task = "segmentation"
    weight: Tensor
    bias: Tensor
    batch_norm: Tensor | None

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        batch_norm: Tensor | None,
        taps: Taps,
        class_names: tuple[str, ...] | None = None,
    ) -> None:
        super().__init__()
        self.taps, self.channels, self.class_names = taps, len(weight), class_names
        self.register_buffer("weight", weight.flatten(1).float())
        self.register_buffer("bias", bias.float())
        self.register_buffer("batch_norm", None if batch_norm is None else batch_norm.float())

    def forward(self, features: list[Features]) -> Tensor:
        x = torch.cat([tap.patches.permute(0, 3, 1, 2) for tap in features], dim=1).contiguous()
        if self.batch_norm is not None:
            mean, variance, gain, shift = self.batch_norm
            x = F.batch_norm(x, mean, variance, gain, shift, eps=BATCH_NORM_EPS)
        return F.conv2d(x, self.weight[..., None, None], self.bias)

    def bake(self, dtype: torch.dtype) -> nn.Module:
        weight, bias = self.weight.double(), self.bias.double()
        if self.batch_norm is not None:
            mean, variance, gain, shift = self.batch_norm.double()
            gain = gain / (variance + BATCH_NORM_EPS).sqrt()
            weight, bias = weight * gain, bias + weight @ (shift - mean * gain)
        return _BakedLinear(Affine(Linear(weight, bias), dtype))

    def to_bytes(self) -> bytes:
        record = HeadRecord(
            task="segmentation",
            layers=self.taps.layers,
            normed=self.taps.normed,
            class_names=self.class_names,
        )
        return head_to_bytes(record, self.state_dict())


class _BakedLinear(nn.Module):
    def __init__(self, product: Affine) -> None:
        super().__init__()
        self.product = product

    def forward(self, features: list[Features]) -> Tensor:
        tokens = torch.cat([tap.patches for tap in features], dim=-1)
        return self.product(tokens.flatten(0, 2)).unflatten(0, tokens.shape[:3]).permute(0, 3, 1, 2)
