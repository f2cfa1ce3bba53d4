"""The reference's alignment, for maps that a fusion has made itself."""

from collections.abc import Iterable, Iterator

import torch.nn.functional as F
from torch import Tensor

from phasebake.runtime.bundle.manifest import Phase

from ...method.variant import Variant


def align(maps: Tensor, phase: Phase, variant: Variant) -> Tensor:
    (dx, dy), (height, width) = phase, variant.view_size
    upsampled = F.interpolate(maps, size=variant.canvas, mode="bilinear", align_corners=False)
    return upsampled[:, :, dy : dy + height, dx : dx + width]


def align_each(maps: Iterable[Tensor], variant: Variant) -> Iterator[Tensor]:
    return (align(one, phase, variant) for one, phase in zip(maps, variant.phases, strict=True))
