"""Refinement with each of its choices left open, on phasebake's own ViT in the CPU's fastest arithmetic."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.method.reference import normalised, resized, views
from phasebake.exporter.method.variant import Variant, phase_set
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.head import Descriptors
from phasebake.exporter.vit.layers import Taps, Vit
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.backends.openvino.library import native_arithmetics
from phasebake.runtime.sizes import Size

Head = Callable[[Tensor], Tensor]
"""[1, D, h, w] tokens to [1, C, h, w]."""
Certainty = Callable[[Tensor, Size], Tensor]
"""A [1, C, h, w] map to a number for each candidate of a grid. The smallest are chosen."""


def margin(logits: Tensor, grid: Size) -> Tensor:
    best, second = resized(logits.softmax(dim=1), grid)[0].flatten(1).topk(2, dim=0).values
    return best - second


@dataclass(frozen=True)
class Level:
    """One more pass. The defaults are where the search starts, and not what the product does."""

    share: float
    zoom: float = 2
    certainty: Certainty = margin
    blocks: int | None = None
    """Past these, a token takes what the first pass added at its place."""


@dataclass(frozen=True)
class Looked:
    grid: Size
    chosen: Tensor
    margins: Tensor
    tokens: Tensor

    def weights(self, fade: float = 0.25) -> Tensor:
        largest = self.margins.max()
        return ((largest - self.margins) / (fade * largest).clamp(min=1e-6)).clamp(0, 1)

    def correction(self, head: Head, so_far: Tensor, fade: float = 0.25) -> Tensor:
        guess = resized(so_far, self.grid)[0].flatten(1)
        change = head(self.tokens.T[None, :, None])[0, :, 0] - guess[:, self.chosen]
        return (
            torch.zeros_like(guess)
            .index_copy(1, self.chosen, self.weights(fade) * change)
            .unflatten(1, self.grid)[None]
        )


class Lab:
    """For a backbone with a table of positions."""

    def __init__(self, backbone: Backbone) -> None:
        self.model, weights = (
            HeadedBackbone(backbone, Descriptors(backbone.width, backbone.depth)),
            backbone.weights(),
        )
        taps, plan = Taps((backbone.depth - 1,)), Plan(native_arithmetics()[0])
        self.vit = cache(lambda canvas: Vit(weights, canvas, taps, plan))
        self.positions = cache(weights.position_table)


class Seen:
    """One image's first pass."""

    def __init__(self, lab: Lab, image: np.ndarray, k: int = 1, scale: float = 1.0) -> None:
        patch, self._image = lab.model.info.patch_size, torch.tensor(image[None])
        self.variant = Variant(phase_set(k, patch), (image.shape[0], image.shape[1]), patch, scale=scale)
        self._lab, self._vit, self._kept, self._streams = lab, lab.vit(self.variant.canvas), [], []
        first, *others = views(lab.model, self._image, self.variant)
        stream = self._vit.stem(first)
        for block in self._vit.blocks:
            stream, *attended = block(stream)
            self._kept.append(attended)
            self._streams.append(stream[self._vit.prefix :])
        features = [self._vit.features(stream), *(self._vit(view)[0] for view in others)]
        self.tokens = [one.patches.permute(0, 3, 1, 2) for one in features]

    def mean(self, head: Head, phases: slice = slice(None)) -> Tensor:
        """On the unshifted canvas."""
        by_phase = zip(self.tokens[phases], self.variant.phases[phases], strict=True)
        moved = [
            F.pad(resized(head(one), self.variant.canvas), (-dx, dx, -dy, dy), mode="replicate")
            for one, (dx, dy) in by_phase
        ]
        return torch.stack(moved).mean(dim=0)

    def look(self, so_far: Tensor, level: Level) -> Looked:
        variant, vit, zoom = self.variant, self._vit, level.zoom
        grid = (round(zoom * variant.grid[0]), round(zoom * variant.grid[1]))
        count = round(level.share * math.prod(variant.grid))
        margins, chosen = level.certainty(so_far, grid).topk(count, largest=False)
        canvas = [side * variant.patch for side in grid]
        height, width = (
            round(v * z / c) for v, z, c in zip(variant.view_size, canvas, variant.canvas, strict=True)
        )
        pixels = resized(normalised(self._lab.model, self._image), (height, width))
        zoomed = F.pad(pixels, (0, canvas[1] - width, 0, canvas[0] - height), mode="reflect")
        positions = self._lab.positions(grid)
        assert positions is not None
        stream = vit.stem.embed.full(vit.stem.cut(zoomed)[chosen]) + positions[chosen]
        for block, attended in list(zip(vit.blocks, self._kept, strict=True))[: level.blocks]:
            stream = block(stream, *attended)[0]
        if level.blocks:
            rest = (self._streams[-1] - self._streams[level.blocks - 1]).T.unflatten(1, variant.grid)
            stream = stream + resized(rest[None], grid)[0].flatten(1).T[chosen]
        return Looked(grid, chosen, margins, vit.norm(stream))

    def on_image(self, *maps: Tensor) -> Tensor:
        """[C, H, W]: the sum of maps that each cover the canvas."""
        variant = self.variant
        total = torch.stack([resized(one, variant.canvas) for one in maps]).sum(dim=0)
        return resized(total[..., : variant.view_size[0], : variant.view_size[1]], variant.size)[0]
