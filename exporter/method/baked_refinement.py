"""Refinement as one static graph: a first pass, a choice by TopK, a second pass, and one resampling."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import ModelInfo

from ..vit.layers import Features
from ..vit.two_pass import TwoPassVit
from .align import Align, Separable, centres, interpolation_matrix, to_output
from .baked import Shift, outputs_of
from .refinement import FADE, LEAST_AREA, LEAST_FADE
from .variant import ZOOM, Variant

# TensorRT's TopK takes no more, so a larger choice is made in rounds.
MOST_IN_ONE_TOPK = 3840
_BELOW_ANY_DOUBT = -1.0


class BakedHeads(NamedTuple):
    whole: nn.Module
    on_tokens: nn.Module
    """For the zoomed tokens, which have no neighbours."""
    map_size: Size
    correction_share: float


class RefinedMap(nn.Module):
    """Images to the refined logits at the knots, between which both passes' maps are bilinear."""

    def __init__(
        self, info: ModelInfo, variant: Variant, vit: TwoPassVit, heads: BakedHeads, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.variant, self.vit, self.shift = variant, vit, Shift(info, variant)
        self.head, self.on_tokens, map_size, share = heads
        candidates = list(map(centres, variant.canvas, variant.zoomed_grid))
        self.knots = [_knots(variant, axis, map_size[axis], candidates[axis]) for axis in (0, 1)]
        self.at_candidates = Align(variant, variant.phases, map_size, dtype, candidates)
        self.at_knots = Align(variant, variant.phases, map_size, dtype, self.knots)
        rows, columns = map(interpolation_matrix, candidates, self.knots)
        self.spread = Separable(share * rows, columns, dtype)

    def forward(self, image: Tensor) -> Tensor:
        batch, pixels, kept = image.shape[0], self.shift.normalised(image), []
        first_views, *other_views = self.shift.views(pixels)
        first = self.vit(first_views, kept)
        others = (self.head(self.vit(views), views) for views in other_views)
        maps = torch.cat([self.head(first, first_views), *others])
        if self.variant.phases_at_once > 1:  # the zoomed tokens attend to the first phase alone
            kept = [[tensor[:batch] for tensor in attended] for attended in kept]
            first = [Features(*(tensor[:batch] for tensor in tap)) for tap in first]

        doubts, chosen = _largest(self.doubts(maps), self.variant.zoomed_tokens)
        rows = self._flat(chosen)
        patches = self.vit.stem.cut(self._zoomed(pixels)).index_select(0, rows)
        looked = self.on_tokens(self.vit.second_pass(patches, chosen, kept, first)).float()

        weights = ((doubts - doubts[:, -1:]) / (FADE * doubts).clamp(min=LEAST_FADE)).clamp(0, 1)
        guess = self.at_candidates(maps).float().permute(0, 2, 3, 1).flatten(0, 2)
        change = looked.permute(0, 2, 3, 1).flatten(0, 2) - guess.index_select(0, rows)
        correction = torch.zeros_like(guess).index_put((rows,), weights.reshape(-1, 1) * change)
        correction = correction.reshape(batch, *self.variant.zoomed_grid, -1).permute(0, 3, 1, 2)
        return self.at_knots(maps) + self.spread(correction)

    def doubts(self, maps: Tensor) -> Tensor:
        """[B, candidates]"""
        likely = self.at_candidates(maps.float().softmax(dim=1)).float().flatten(2)
        rarity = (likely.mean(dim=2, keepdim=True) + LEAST_AREA).rsqrt()
        return (likely * (1 - likely) * rarity).sum(dim=1)

    def _flat(self, chosen: Tensor) -> Tensor:
        """[B, N] places in each image's candidates, as [B * N] in those of the batch."""
        starts = torch.arange(chosen.shape[0], device=chosen.device) * math.prod(self.variant.zoomed_grid)
        return (chosen + starts[:, None]).flatten()

    def _zoomed(self, pixels: Tensor) -> Tensor:
        view, canvas = self.variant.view_size, self.variant.canvas
        padding = (0, canvas[1] - view[1], 0, canvas[0] - view[0])
        if self.variant.scale == 1:
            padded = F.pad(pixels, padding, mode="reflect")
            return F.interpolate(padded, size=[ZOOM * side for side in canvas], mode="bilinear")
        zoomed = F.interpolate(pixels, size=[ZOOM * side for side in view], mode="bilinear")
        return F.pad(zoomed, [ZOOM * side for side in padding], mode="reflect")


class BakedRefinement(nn.Module):
    """Returns the variant's outputs, in its order."""

    def __init__(self, refined: RefinedMap, dtype: torch.dtype) -> None:
        super().__init__()
        self.refined, variant = refined, refined.variant
        pixels = (centres(side, side) for side in variant.view_size)
        rows, columns = map(interpolation_matrix, refined.knots, pixels)
        self.resample = to_output(rows, columns, variant, dtype)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return outputs_of(self.refined(image), self.resample, self.refined.variant.outputs)


def _knots(variant: Variant, axis: int, samples: int, candidates: Tensor) -> Tensor:
    shifted = [centres(variant.canvas[axis], samples) - phase[1 - axis] for phase in variant.phases]
    return torch.cat([candidates, *shifted]).round(decimals=6).unique()


def _largest(doubts: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The [B, count] largest of each row, in falling order, and their places."""
    values, places = [], []
    for done in range(0, count, MOST_IN_ONE_TOPK):
        if places:
            doubts = doubts.scatter(1, places[-1], torch.full_like(values[-1], _BELOW_ANY_DOUBT))
        found = doubts.topk(min(MOST_IN_ONE_TOPK, count - done), dim=1)
        values.append(found.values)
        places.append(found.indices)
    return torch.cat(values, dim=1), torch.cat(places, dim=1)
