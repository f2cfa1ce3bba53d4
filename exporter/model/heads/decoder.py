"""A decoder head: a linear head's logits, placed four times as finely by a look at the image.

This is the reference, as docs/reference/method.md states it, and what `fit` trains.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size

from ...vit.layers import Features
from .baked_decoder import BakedDecoder
from .decoder_layers import CELLS, NEIGHBOURS, PIXELS_A_CELL, DecoderLayers
from .head import Head
from .head_file import DECODER_PREFIX, head_to_bytes
from .segmentation import SegmentationHead


def decode(layers: DecoderLayers, tokens: Tensor, logits: Tensor, views: Tensor) -> Tensor:
    """[B, C, 4R, 4W] logits, from a view's [B, D, R, W] tokens and their [B, C, R, W] linear logits."""
    batch, classes, rows, columns = logits.shape
    coarse = layers.tokens(torch.cat([tokens, logits.softmax(dim=1)], dim=1)).relu()
    coarse = coarse + layers.context(coarse).relu()
    side = CELLS * PIXELS_A_CELL
    pixels = F.interpolate(views, (side * rows, side * columns), mode="bilinear")
    fine = torch.cat([F.pixel_shuffle(layers.spread(coarse), CELLS), layers.image(pixels)], dim=1).relu()
    fine = layers.near(fine).relu()
    fine = fine + layers.far(fine).relu()
    scores, residual = layers.out(fine).split([NEIGHBOURS, classes], dim=1)
    weights = (scores + layers.prior.repeat(1, rows, columns)).softmax(dim=1)
    around = F.unfold(F.pad(logits, (1, 1, 1, 1), mode="replicate"), 3)
    mixed = torch.einsum(
        "bnryws,bcnrw->bcryws",
        weights.reshape(batch, NEIGHBOURS, rows, CELLS, columns, CELLS),
        around.reshape(batch, classes, NEIGHBOURS, rows, columns),
    )
    return mixed.reshape(residual.shape) + residual


class DecoderHead(Head):
    task = "segmentation"
    correction_share = 0.5  # a zoomed token's linear logits are no better than the decoder's own

    def __init__(self, linear: SegmentationHead, layers: DecoderLayers) -> None:
        super().__init__()
        self.linear, self.layers = linear, layers.requires_grad_(False)
        self.taps, self.channels, self.trained_on = linear.taps, linear.channels, linear.trained_on
        self.class_names, self.labelling = linear.class_names, linear.labelling

    @property
    def on_tokens(self) -> SegmentationHead:
        return self.linear

    def forward(self, features: list[Features], views: Tensor | None = None) -> Tensor:
        assert views is not None
        tokens = torch.cat([tap.patches for tap in features], dim=-1).permute(0, 3, 1, 2)
        return decode(self.layers, tokens, self.linear(features), views)

    def bake(self, dtype: torch.dtype) -> nn.Module:
        return BakedDecoder(self.linear.folded(), self.layers, dtype)

    def map_size(self, grid: Size) -> Size:
        return CELLS * grid[0], CELLS * grid[1]

    def to_bytes(self) -> bytes:
        own = self.layers.state_dict(prefix=DECODER_PREFIX)
        return head_to_bytes(self.linear.record, dict(self.linear.named_buffers()) | own)
