"""What the exporter needs of a head."""

import copy
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Depth, Labelling, Task

from ...vit.layers import Features, Taps
from .head_file import TrainedOn


class Head(nn.Module, ABC):
    """`forward` is the reference: the taps' features to a [B, C, h, w] map. A decoder needs the views too."""

    task: Task
    taps: Taps
    channels: int
    """Of the final result, after `finish`."""
    class_names: tuple[str, ...] | None = None
    labelling: Labelling | None = None
    depth: Depth | None = None
    trained_on: TrainedOn | None = None
    correction_share = 1.0
    """How much of refinement's correction is added to its map."""

    @property
    def finish(self) -> nn.Module | None:
        """A step on each pixel of the mean, for heads that average something other than their result."""
        return None

    @property
    def on_tokens(self) -> "Head":
        """All of it that needs no views: a decoder's linear stage, or else the whole."""
        return self

    @property
    def decodes(self) -> bool:
        return self.on_tokens is not self

    @abstractmethod
    def forward(self, features: list[Features], views: Tensor | None = None) -> Tensor: ...

    def bake(self, dtype: torch.dtype) -> nn.Module:
        """The same function, written for export. It takes FP32 features; `dtype` is safe for its products."""
        return self if dtype == torch.float32 else copy.deepcopy(self).to(dtype)

    def map_size(self, grid: Size) -> Size:
        return grid

    def to_bytes(self) -> bytes | None:
        """The head as a safetensors file, if the backbone's checkpoint does not already hold it."""
        return None


class Descriptors(Head):
    """No head: the final-norm patch tokens."""

    task = "descriptors"

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.channels, self.taps = width, Taps((depth - 1,))

    def forward(self, features: list[Features], views: Tensor | None = None) -> Tensor:
        return features[0].patches.permute(0, 3, 1, 2).contiguous()
