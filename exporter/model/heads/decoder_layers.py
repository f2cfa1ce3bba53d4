"""The decoder's weights. Their names and shapes are part of the head file's format 3."""

import torch
from torch import Tensor, nn

CELLS = 4
"""Along each side of a patch."""
PIXELS_A_CELL = 2
NEIGHBOURS = 9
TOKEN_WIDTH, CELL_WIDTH = 96, 32
# Added to each bilinear weight, so that a far neighbour can still be learnt.
LEAST_WEIGHT = 0.01


class DecoderLayers(nn.Module):
    """`out` starts at zero, and the decoder then all but upsamples the linear logits bilinearly."""

    prior: Tensor
    """[9, 4, 4]: the log of each neighbour's bilinear weight at each cell of a patch."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.tokens = nn.Conv2d(features + classes, TOKEN_WIDTH, 1)
        self.context = nn.Conv2d(TOKEN_WIDTH, TOKEN_WIDTH, 3, padding=1)
        self.spread = nn.Conv2d(TOKEN_WIDTH, CELL_WIDTH * CELLS**2, 1)
        self.image = nn.Conv2d(3, CELL_WIDTH, 2 * PIXELS_A_CELL, PIXELS_A_CELL, padding=1)
        self.near = nn.Conv2d(2 * CELL_WIDTH, CELL_WIDTH, 3, padding=1)
        self.far = nn.Conv2d(CELL_WIDTH, CELL_WIDTH, 3, padding=2, dilation=2)
        self.out = nn.Conv2d(CELL_WIDTH, NEIGHBOURS + classes, 1)
        for tensor in self.out.parameters():
            nn.init.zeros_(tensor)
        offsets = (torch.arange(CELLS) + 0.5) / CELLS - 0.5
        along = (1 - (offsets - torch.tensor([[-1], [0], [1]])).abs()).clamp(min=0)
        weights = torch.einsum("ay,bx->abyx", along, along).flatten(0, 1)
        self.register_buffer("prior", (weights + LEAST_WEIGHT).log(), persistent=False)
