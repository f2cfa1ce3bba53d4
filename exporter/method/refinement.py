"""Refinement, literally, as docs/reference/method.md states it. It is the reference: never optimise it."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from ..families.backbone import Backbone
from ..families.first_pass import FirstPass
from ..vit.layers import Features, Taps
from .reference import Predicts, align, at_stride, normalised, resized, views
from .variant import ZOOM, Variant

FADE = 0.05
"""A correction has its full weight once the last chosen doubt is this share below its own."""
LEAST_FADE = 1e-3
LEAST_AREA = 1e-3
"""Added to each class's share of the image, so that an absent class does not count as the rarest."""


class RefinableHead(Protocol):
    taps: Taps
    correction_share: float

    @property
    def on_tokens(self) -> Callable[[list[Features]], Tensor]: ...

    def __call__(self, features: list[Features], views: Tensor, /) -> Tensor: ...


class Refines(Predicts, Protocol):
    @property
    def backbone(self) -> Backbone: ...

    @property
    def head(self) -> RefinableHead: ...


class Refinement:
    """Of one uint8 [1, H, W, 3] image. `observe` sees each phase's aligned map, at the stride."""

    def __init__(
        self,
        model: Refines,
        image: Tensor,
        variant: Variant,
        observe: Callable[[Tensor], None] | None = None,
    ) -> None:
        self._head, self._variant = model.head, variant
        first_view, *others = views(model, image, variant)
        self.first_pass = FirstPass(model.backbone, first_view, model.head.taps)
        self.maps = [model.head(self.first_pass.features, first_view), *map(model, others)]
        self.zoomed = _zoomed_canvas(model, image, variant)
        total = torch.zeros(())
        for one, phase in zip(self.maps, variant.phases, strict=True):
            aligned = self.on_output(one, phase)
            total = total + aligned
            if observe:
                observe(aligned)
        self.base = total / variant.k
        self.guess = self.at_candidates(self.maps)
        self.doubts = self.doubts_of(self.maps)

    def doubts_of(self, maps: Sequence[Tensor]) -> Tensor:
        """[candidates]: how torn each is between classes. One that covers little of the image counts more."""
        likely = self.at_candidates([logits.softmax(dim=1) for logits in maps])[0].flatten(1)
        area = likely.mean(dim=1, keepdim=True)
        return (likely * (1 - likely) / (area + LEAST_AREA).sqrt()).sum(dim=0)

    def at_candidates(self, maps: Sequence[Tensor]) -> Tensor:
        """[1, C, 2R, 2C]: the phases' mean at each candidate's centre. At K=1, an upsampling by 2."""
        variant, sampled = self._variant, []
        centres = [(torch.arange(side) + 0.5) * variant.patch / ZOOM for side in variant.zoomed_grid]
        points = torch.stack(torch.meshgrid(*centres, indexing="ij")[::-1], dim=-1)[None]
        for one, phase in zip(maps, variant.phases, strict=True):
            grid = 2 * (points.double() + torch.tensor(phase)) / torch.tensor(variant.canvas[::-1]) - 1
            values = one.to(torch.promote_types(one.dtype, torch.float32))
            sampled.append(F.grid_sample(values, grid.to(values), padding_mode="border", align_corners=False))
        return torch.stack(sampled).mean(dim=0)

    def choose(self, doubts: Tensor) -> tuple[Tensor, Tensor]:
        """The places of the least certain candidates, and the weights of their corrections."""
        most, chosen = (
            part[: self._variant.zoomed_tokens] for part in doubts.sort(descending=True, stable=True)
        )
        return chosen, ((most - most[-1]) / (FADE * most).clamp(min=LEAST_FADE)).clamp(0, 1)

    def correction(self, doubts: Tensor) -> Tensor:
        """[1, C, 2R, 2C]"""
        chosen, weights = self.choose(doubts)
        looked = self._head.on_tokens(self.first_pass.second_pass(self.zoomed, chosen))[0, :, 0]
        guess = self.guess[0].flatten(1)
        correction = torch.zeros_like(guess)
        correction[:, chosen] = self._head.correction_share * weights * (looked - guess[:, chosen])
        return correction.reshape(self.guess.shape)

    def on_output(self, maps: Tensor, phase: tuple[int, int] = (0, 0)) -> Tensor:
        """A map that covers the canvas, at the output's pixels."""
        return at_stride(align(maps, phase, self._variant), self._variant)

    def dense(self) -> Tensor:
        return self.base + self.on_output(self.correction(self.doubts))


def _zoomed_canvas(model: Refines, image: Tensor, variant: Variant) -> Tensor:
    (height, width), (canvas_height, canvas_width) = variant.view_size, variant.canvas
    pixels, padding = normalised(model, image), (0, canvas_width - width, 0, canvas_height - height)
    if variant.scale == 1:
        return resized(F.pad(pixels, padding, mode="reflect"), (ZOOM * canvas_height, ZOOM * canvas_width))
    # From the input itself, which has detail that the scaled view has lost.
    zoomed = resized(pixels, (ZOOM * height, ZOOM * width))
    return F.pad(zoomed, [ZOOM * side for side in padding], mode="reflect")
