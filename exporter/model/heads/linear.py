"""What the linear heads share: the taps' tokens side by side, BatchNorm, and a 1x1 convolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...vit.layers import Affine, Features, Taps
from ...vit.weights import Linear
from .head import Head
from .head_file import HeadRecord, head_to_bytes

BATCH_NORM_EPS = 1e-5
BATCH_NORM_PARTS = ("running_mean", "running_var", "weight", "bias")


class LinearHead(Head):
    """`batch_norm` is [4, D]: the rows of BATCH_NORM_PARTS. A class token follows its own tap's patches."""

    weight: Tensor
    bias: Tensor
    batch_norm: Tensor | None
    upsample = 1

    def __init__(
        self, weight: Tensor, bias: Tensor, batch_norm: Tensor | None, taps: Taps, class_token: bool = False
    ) -> None:
        super().__init__()
        self.taps, self.class_token = taps, class_token
        self.register_buffer("weight", weight.flatten(1).float())
        self.register_buffer("bias", bias.float())
        self.register_buffer("batch_norm", None if batch_norm is None else batch_norm.float())

    def forward(self, features: list[Features], views: Tensor | None = None) -> Tensor:
        return self.logits(features)

    def logits(self, features: list[Features]) -> Tensor:
        """[B, C, rows, columns]"""
        parts = []
        for tap in features:
            parts.append(tap.patches.permute(0, 3, 1, 2))
            if self.class_token:
                parts.append(tap.class_token[:, :, None, None].expand_as(parts[-1]))
        x = torch.cat(parts, dim=1).contiguous()
        if self.batch_norm is not None:
            mean, variance, gain, shift = self.batch_norm
            x = F.batch_norm(x, mean, variance, gain, shift, eps=BATCH_NORM_EPS)
        return F.conv2d(x, self.weight[..., None, None], self.bias)

    def folded(self, kept: Tensor | float = 1.0) -> Linear:
        """The convolution with the BatchNorm folded in, in FP64. `kept` scales its inputs, for dropout."""
        weight, bias = self.weight.double() * kept, self.bias.double()
        if self.batch_norm is None:
            return Linear(weight, bias)
        mean, variance, gain, shift = self.batch_norm.double()
        gain = gain / (variance + BATCH_NORM_EPS).sqrt()
        return Linear(weight * gain, bias + weight @ (shift - mean * gain))

    def bake(self, dtype: torch.dtype) -> nn.Module:
        folded = self.folded()
        if not self.class_token:
            return _BakedLogits(Affine(folded, dtype), None)
        # The class token is the same at every patch, so its half of the product is done once an image.
        patches, token = (
            half.flatten(1) for half in folded.weight.unflatten(1, (len(self.taps.layers), 2, -1)).unbind(2)
        )
        return _BakedLogits(
            Affine(Linear(patches, folded.bias), dtype),
            Affine(Linear(token, torch.zeros_like(folded.bias)), dtype),
        )

    @property
    def record(self) -> HeadRecord:
        return HeadRecord(
            task="depth" if self.depth else "segmentation",
            backbone=self.trained_on,
            layers=self.taps.layers,
            normed=self.taps.normed,
            class_token=self.class_token,
            class_names=self.class_names,
            labelling=self.labelling,
            depth_range=self.depth.range if self.depth else None,
            upsample=self.upsample,
        )

    def to_bytes(self) -> bytes:
        return head_to_bytes(self.record, dict(self.named_buffers(recurse=False)))


class _BakedLogits(nn.Module):
    def __init__(self, product: Affine, token_product: Affine | None) -> None:
        super().__init__()
        self.product, self.token_product = product, token_product

    def forward(self, features: list[Features], views: Tensor | None = None) -> Tensor:
        tokens = torch.cat([tap.patches for tap in features], dim=-1)
        logits = self.product(tokens.flatten(0, 2)).unflatten(0, tokens.shape[:3])
        if self.token_product:
            class_tokens = torch.cat([tap.class_token for tap in features], dim=-1)
            logits = logits + self.token_product(class_tokens)[:, None, None]
        return logits.permute(0, 3, 1, 2)
