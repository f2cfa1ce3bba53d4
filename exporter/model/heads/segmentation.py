"""A linear segmentation head."""

import torch
from torch import Tensor, nn

from phasebake.runtime.bundle.manifest import Labelling

from ...vit.layers import Features, Taps
from .head_file import HeadRecord, TrainedOn, head_to_bytes
from .linear import LinearHead


class SegmentationHead(LinearHead):
    task = "segmentation"

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        batch_norm: Tensor | None,
        taps: Taps,
        class_names: tuple[str, ...] | None = None,
        trained_on: TrainedOn | None = None,
        labelling: Labelling | None = None,
    ) -> None:
        super().__init__(weight, bias, batch_norm, taps)
        self.channels, self.class_names, self.trained_on = len(weight), class_names, trained_on
        self.labelling = labelling

    def forward(self, features: list[Features]) -> Tensor:
        return self.logits(features)

    def bake(self, dtype: torch.dtype) -> nn.Module:
        return self.bake_logits(dtype)

    def to_bytes(self) -> bytes:
        record = HeadRecord(
            task="segmentation",
            backbone=self.trained_on,
            layers=self.taps.layers,
            normed=self.taps.normed,
            class_names=self.class_names,
            labelling=self.labelling,
        )
        return head_to_bytes(record, self.tensors())
