"""Refinement of any map, where `export` refines only logits. It runs in the CPU's fastest arithmetic."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.method.reference import normalised, resized, views
from phasebake.exporter.method.variant import ZOOM, Variant, phase_set
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.head import Descriptors
from phasebake.exporter.vit.layers import Taps, Vit
from phasebake.exporter.vit.plan import Plan
from phasebake.runtime.backends.openvino.library import native_arithmetics

Head = Callable[[Tensor], Tensor]
"""[1, D, h, w] tokens to [1, C, h, w]."""
# A correction has its full weight once its certainty is this share below the last chosen one's.
FADE = 0.25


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
        self._lab, self._vit, self._kept = lab, lab.vit(self.variant.canvas), []
        first, *others = views(lab.model, self._image, self.variant)
        stream = self._vit.stem(first)
        for block in self._vit.blocks:
            stream, *attended = block(stream)
            self._kept.append(attended)
        features = [self._vit.features(stream), *(self._vit(view)[0] for view in others)]
        self.tokens = [one.patches.permute(0, 3, 1, 2) for one in features]

    def mean(self, head: Head) -> Tensor:
        """On the unshifted canvas."""
        by_phase = zip(self.tokens, self.variant.phases, strict=True)
        moved = [
            F.pad(resized(head(one), self.variant.canvas), (-dx, dx, -dy, dy), mode="replicate")
            for one, (dx, dy) in by_phase
        ]
        return torch.stack(moved).mean(dim=0)

    def correction(self, head: Head, so_far: Tensor, certainty: Tensor, share: float) -> Tensor:
        """What a second pass adds to the map `so_far`, at the candidates with the least `certainty`."""
        grid = self.variant.zoomed_grid
        least, chosen = certainty.topk(round(share * math.prod(self.variant.grid)), largest=False)
        weights = ((least.max() - least) / (FADE * least.max()).clamp(min=1e-6)).clamp(0, 1)
        guess = resized(so_far, grid)[0].flatten(1)
        change = head(self._second_pass(chosen).T[None, :, None])[0, :, 0] - guess[:, chosen]
        return torch.zeros_like(guess).index_copy(1, chosen, weights * change).unflatten(1, grid)[None]

    def _second_pass(self, chosen: Tensor) -> Tensor:
        variant, vit = self.variant, self._vit
        (height, width), canvas = variant.view_size, variant.canvas
        pixels = resized(normalised(self._lab.model, self._image), (ZOOM * height, ZOOM * width))
        zoomed = F.pad(
            pixels, (0, ZOOM * (canvas[1] - width), 0, ZOOM * (canvas[0] - height)), mode="reflect"
        )
        positions = self._lab.positions(variant.zoomed_grid)
        assert positions is not None
        stream = vit.stem.embed.full(vit.stem.cut(zoomed)[chosen]) + positions[chosen]
        for block, attended in zip(vit.blocks, self._kept, strict=True):
            stream = block(stream, *attended)[0]
        return vit.norm(stream)

    def on_image(self, *maps: Tensor) -> Tensor:
        """[C, H, W]: the sum of maps that each cover the canvas."""
        variant = self.variant
        total = torch.stack([resized(one, variant.canvas) for one in maps]).sum(dim=0)
        return resized(total[..., : variant.view_size[0], : variant.view_size[1]], variant.size)[0]
