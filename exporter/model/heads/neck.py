"""The neck and head of a DPT or Depth Anything model, as a head on its DINOv2."""

from typing import Any

import torch
from torch import Tensor

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Depth

from ...vit.layers import Features, Taps
from .head import Head


class NeckHead(Head):
    """Holds transformers' own modules, which are traced as they are."""

    task = "depth"
    channels = 1

    def __init__(self, model: Any, taps: Taps, depth: Depth) -> None:
        super().__init__()
        self.taps, self.depth, self._width = taps, depth, model.backbone.config.hidden_size
        self.neck, self.head = model.neck, model.head
        self._head_takes_grid = model.config.model_type == "depth_anything"
        self._map_sizes: dict[Size, Size] = {}

    def forward(self, features: list[Features], views: Tensor | None = None) -> Tensor:
        dtype, grid = next(self.neck.parameters()).dtype, features[0].patches.shape[1:3]
        sequences = [
            torch.cat([tap.class_token[:, None], tap.patches.flatten(1, 2)], dim=1).to(dtype)
            for tap in features
        ]
        maps = self.neck(sequences, *grid)
        return (self.head(maps, *grid) if self._head_takes_grid else self.head(maps))[:, None]

    @torch.no_grad()
    def map_size(self, grid: Size) -> Size:
        if grid not in self._map_sizes:
            blank = Features(torch.zeros(1, *grid, self._width), torch.zeros(1, self._width))
            *_, height, width = self([blank] * len(self.taps.layers)).shape
            self._map_sizes[grid] = height, width
        return self._map_sizes[grid]
