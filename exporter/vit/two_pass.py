"""The ViT with refinement's second pass, which runs chosen zoomed patches through the same blocks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from phasebake.runtime.base.sizes import Size

from .layers import Features, Taps, Vit, rotary_tables
from .plan import Plan
from .weights import VitWeights


class TwoPassVit(Vit):
    positions: Tensor | None
    cos: Tensor | None
    sin: Tensor | None

    def __init__(self, weights: VitWeights, canvas: Size, zoomed_grid: Size, taps: Taps, plan: Plan) -> None:
        super().__init__(weights, canvas, taps, plan)
        angles = weights.rotary_angles(zoomed_grid)
        cos, sin = (None, None) if angles is None else rotary_tables(angles, torch.float32)
        self.register_buffer("positions", weights.position_table(zoomed_grid))
        self.register_buffer("cos", cos)
        self.register_buffer("sin", sin)

    def second_pass(
        self, patches: Tensor, chosen: Tensor, kept: Sequence[Sequence[Tensor]], first: Sequence[Features]
    ) -> list[Features]:
        """`patches` are the [B * N, 3 * P * P] pixels at the [B, N] `chosen` places of the zoomed grid."""
        places, stream, tapped = chosen.flatten(), self.stem.embed.full(patches), {}
        if self.positions is not None:
            stream = stream + self.positions.index_select(0, places)
        stream = self.stem.norm(stream)
        tables = [
            table.index_select(0, places).unflatten(0, chosen.shape)
            for table in (self.cos, self.sin)
            if table is not None
        ]
        for index, (block, attended) in enumerate(zip(self.blocks, kept, strict=True)):
            stream = block(stream, *attended, *tables)[0]
            if index in self.taps.layers:
                tapped[index] = self.norm(stream).unflatten(0, (chosen.shape[0], 1, -1))
        return [Features(tapped[i], tap.class_token) for i, tap in zip(self.taps.layers, first, strict=True)]
