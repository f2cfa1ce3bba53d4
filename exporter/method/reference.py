"""Phase marginalization, literally. This is what every graph is compared with: never optimise it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Phase

from .variant import Variant


class Predicts(Protocol):
    """Normalised views to [B, C, h, w] maps."""

    pixel_mean: Tensor
    pixel_std: Tensor

    @property
    def finish(self) -> nn.Module | None: ...

    def __call__(self, views: Tensor, /) -> Tensor: ...


def resized(maps: Tensor, size: Size) -> Tensor:
    if maps.shape[2:] == size:
        return maps
    return F.interpolate(maps, size=size, mode="bilinear", align_corners=False)


def normalised(model: Predicts, images: Tensor) -> Tensor:
    pixels = images.permute(0, 3, 1, 2).contiguous().to(model.pixel_mean.dtype) / 255
    return (pixels - model.pixel_mean) / model.pixel_std


def views(model: Predicts, images: Tensor, variant: Variant) -> Iterator[Tensor]:
    """Each phase's view of uint8 [N, H, W, 3] images."""
    pixels = resized(normalised(model, images), variant.view_size)
    (height, width), (canvas_height, canvas_width) = variant.view_size, variant.canvas
    for dx, dy in variant.active_phases:
        yield F.pad(pixels, (dx, canvas_width - width - dx, dy, canvas_height - height - dy), mode="reflect")


def align(maps: Tensor, phase: Phase, variant: Variant) -> Tensor:
    """One phase's map, upsampled to the canvas and cropped back to the image."""
    (dx, dy), (height, width) = phase, variant.view_size
    return resized(maps, variant.canvas)[:, :, dy : dy + height, dx : dx + width]


def align_each(maps: Iterable[Tensor], variant: Variant) -> Iterator[Tensor]:
    return (align(one, phase, variant) for one, phase in zip(maps, variant.active_phases, strict=True))


def aligned_maps(model: Predicts, images: Tensor, variant: Variant) -> Iterator[Tensor]:
    return align_each(map(model, views(model, images, variant)), variant)


def at_stride(maps: Tensor, variant: Variant) -> Tensor:
    return resized(maps, variant.output_size)


def labels_of(logits: Tensor, dim: int) -> Tensor:
    """One logit is that of class 1, against a logit of 0 for class 0."""
    if logits.shape[dim] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], dim)
    return logits.argmax(dim)


def marginalize(
    model: Predicts, images: Tensor, variant: Variant, observe: Callable[[Tensor], None] | None = None
) -> dict[str, Tensor]:
    """`dense`, and `variance` if the variant has it. `observe` sees each aligned map, at the stride."""
    total: Tensor | None = None
    kept = []
    for aligned in aligned_maps(model, images, variant):
        total = aligned.clone() if total is None else total.add_(aligned)
        if observe:
            observe(at_stride(aligned, variant))
        if "variance" in variant.outputs:
            kept.append(at_stride(aligned, variant))
    assert total is not None
    mean = total.div_(len(variant.active_phases))
    outputs = {"dense": at_stride(model.finish(mean) if model.finish else mean, variant)}
    if kept:
        centre = at_stride(mean, variant)
        outputs["variance"] = torch.stack([(one - centre).square().sum(dim=1) for one in kept]).mean(dim=0)
    return outputs
