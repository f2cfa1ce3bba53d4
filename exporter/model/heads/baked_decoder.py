"""The decoder, written for export. It reads the tokens once, and mixes each patch's cells in one product."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...vit.layers import Affine, Features
from ...vit.weights import Linear
from .decoder_layers import CELL_WIDTH, CELLS, NEIGHBOURS, PIXELS_A_CELL, TOKEN_WIDTH, DecoderLayers


class BakedDecoder(nn.Module):
    prior: Tensor

    def __init__(self, linear: Linear, layers: DecoderLayers, dtype: torch.dtype) -> None:
        super().__init__()
        # Opset 18 has no convolution in BF16.
        self.dtype = torch.float32 if dtype == torch.bfloat16 else dtype
        self.classes, features = linear.weight.shape
        first = _as_linear(layers.tokens)
        on_tokens, on_classes = first.weight.split([features, self.classes], dim=1)
        self.tokens = Affine(Linear.stack(linear, Linear(on_tokens, first.bias)), dtype)
        self.likely = Affine(Linear(on_classes, torch.zeros_like(first.bias)), self.dtype)
        self.context, self.spread, self.image, self.near, self.far = (
            copy.deepcopy(layer).to(self.dtype)
            for layer in (layers.context, layers.spread, layers.image, layers.near, layers.far)
        )
        self.out = Affine(_as_linear(layers.out), self.dtype)
        self.register_buffer("prior", layers.prior.flatten(1).T.contiguous().to(self.dtype))

    @property
    def measured_layers(self) -> list[nn.Module]:
        """A precision plan watches these, beside the head's own input and output."""
        return list(self.children())

    def forward(self, features: list[Features], views: Tensor) -> Tensor:
        tokens = torch.cat([tap.patches for tap in features], dim=-1)
        _, rows, columns, _ = tokens.shape
        both = self.tokens(tokens.flatten(0, 2)).to(self.dtype)
        logits, coarse = both[:, : self.classes], both[:, self.classes :]
        coarse = (coarse + self.likely(logits.softmax(dim=-1))).relu()
        coarse = coarse.reshape(-1, rows, columns, TOKEN_WIDTH).permute(0, 3, 1, 2)
        coarse = F.pixel_shuffle(self.spread(coarse + self.context(coarse).relu()).relu(), CELLS)
        size = [CELLS * PIXELS_A_CELL * side for side in (rows, columns)]
        pixels = self.image(F.interpolate(views, size, mode="bilinear").to(self.dtype)).relu()
        fine = self.near(torch.cat([coarse, pixels], dim=1)).relu()
        fine = fine + self.far(fine).relu()

        by_patch = fine.reshape(-1, CELL_WIDTH, rows, CELLS, columns, CELLS).permute(0, 2, 4, 3, 5, 1)
        out = self.out(by_patch.reshape(-1, CELL_WIDTH)).reshape(-1, CELLS**2, NEIGHBOURS + self.classes)
        weights = (out[..., :NEIGHBOURS] + self.prior).softmax(dim=-1)
        places = _neighbours(rows, columns).to(logits.device)
        around = logits.reshape(-1, rows * columns, self.classes).index_select(1, places)
        cells = weights @ around.reshape(-1, NEIGHBOURS, self.classes) + out[..., NEIGHBOURS:]
        cells = cells.reshape(-1, rows, columns, CELLS, CELLS, self.classes).permute(0, 5, 1, 3, 2, 4)
        return cells.reshape(-1, self.classes, CELLS * rows, CELLS * columns)


def _as_linear(layer: nn.Conv2d) -> Linear:
    assert layer.bias is not None
    return Linear(layer.weight.detach().flatten(1).double(), layer.bias.detach().double())


def _neighbours(rows: int, columns: int) -> Tensor:
    """The flat places of the nine patches around each. The border's are repeated."""
    down, across = ((np.arange(side)[:, None] + [-1, 0, 1]).clip(0, side - 1) for side in (rows, columns))
    return torch.from_numpy((down[:, None, :, None] * columns + across[:, None]).flatten())
