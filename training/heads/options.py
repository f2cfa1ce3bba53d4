"""What is asked of a head, and what its training gives back."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.heads.decoder import DecoderHead
from phasebake.exporter.model.heads.linear import LinearHead
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Phase
from phasebake.runtime.geometry.framing import Framing

from ..data import capped

HeadKind = Literal["decoder", "linear"]


@dataclass(frozen=True)
class HeadOptions:
    """`fit`'s options of the same names."""

    size: Size | None = None
    depth_range: tuple[float, float] | None = None
    layers: int | None = None
    scale: float = 1.0
    refine: float | None = None

    def variant_for(self, own: Size, patch: int, shift: Phase = (0, 0)) -> Variant:
        """One view of an image of that size. It keeps its aspect ratio."""
        fitted = Framing(own, self.size, 1).scaled if self.size else capped(own)
        least = math.ceil((patch + 2 * max(shift)) / self.scale)  # for the padding to reflect
        height, width = (max(side, least) for side in fitted)
        return Variant((shift,), (height, width), patch, scale=self.scale, refine=self.refine)


class HeldOutScores(NamedTuple):
    """The mIoU of each kind, when trained on the other images."""

    images: int
    decoder: float
    linear: float


class TrainedHead(NamedTuple):
    head: LinearHead | DecoderHead
    images: int
    steps: int
    loss: float
    held_out: HeldOutScores | None = None
    checked: LinearHead | DecoderHead | None = None
    """The head as it was before it trained on the held-out images."""
