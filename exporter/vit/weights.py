"""A ViT's weights in one form, whichever library they came from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.runtime.base.sizes import Size

Activation = Literal["gelu", "gelu_tanh", "quick_gelu", "silu", "relu"]
ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "silu": F.silu,
    "relu": F.relu,
}


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [out, in]
    bias: Tensor

    @staticmethod
    def stack(*parts: "Linear") -> "Linear":
        return Linear(
            torch.cat([p.weight.float() for p in parts]), torch.cat([p.bias.float() for p in parts])
        )

    def split(self, count: int) -> list["Linear"]:
        return [Linear(*part) for part in zip(self.weight.chunk(count), self.bias.chunk(count), strict=True)]

    def times(self, factor: Tensor | float) -> "Linear":
        """Scale the outputs, all alike or each by its own factor."""
        factor = torch.as_tensor(factor, device=self.weight.device)
        return Linear(self.weight * factor[..., None], self.bias * factor)


@dataclass(frozen=True)
class Norm:
    weight: Tensor
    bias: Tensor
    eps: float


@dataclass(frozen=True)
class BlockWeights:
    """LayerScale is folded into `attention_out` and `down`."""

    attention_norm: Norm
    query: Linear
    key: Linear
    value: Linear
    attention_out: Linear
    mlp_norm: Norm
    up: Linear
    gate: Linear | None
    down: Linear
    activation: Activation
    attended_norm: Norm | None = None
    """Before `attention_out`, as `hidden_norm` is before `down`."""
    hidden_norm: Norm | None = None


@dataclass(frozen=True)
class Queries:
    """Learned tokens that go before all others, from one block on."""

    first_block: int
    tokens: Tensor  # [Q, D]


@dataclass(frozen=True)
class VitWeights:
    patch: int
    heads: int
    embed: Linear  # over a patch flattened as (channel, row, column)
    prefix: Tensor  # [class and register tokens, D], with their position embeddings added; it may be empty
    blocks: tuple[BlockWeights, ...]
    final_norm: Norm | None
    positions: Tensor | None = None  # [rows, columns, D]
    antialias_positions: bool = False
    position_offset: float = 0.0
    """Meta's DINOv2 adds this to the grid's sides, to find the factor that resizes the positions."""
    rotary_frequencies: Tensor | None = None  # [head width / 4]
    rotary_table: Callable[[Size], Tensor] | None = None
    """In place of the frequencies, where the angles follow another rule than DINOv3's."""
    first_norm: Norm | None = None
    queries: Queries | None = None

    @property
    def width(self) -> int:
        return self.prefix.shape[1]

    def leading_tokens(self, block: int) -> int:
        """How many come before the patches, in that block."""
        joined = self.queries is not None and block >= self.queries.first_block
        return len(self.prefix) + (len(self.queries.tokens) if self.queries and joined else 0)

    def flops(self, grid: Size, blocks: int) -> int:
        """Two for each multiply-add in one view's products, up to the end of that many blocks."""
        patches = grid[0] * grid[1]
        total = patches * self.embed.weight.numel()
        for index, block in enumerate(self.blocks[:blocks]):
            tokens = self.leading_tokens(index) + patches
            products = (part for part in vars(block).values() if isinstance(part, Linear))
            total += tokens * sum(product.weight.numel() for product in products) + 2 * tokens**2 * self.width
        return 2 * total

    def position_table(self, grid: Size) -> Tensor | None:
        if self.positions is None:
            return None
        table = self.positions.float().permute(2, 0, 1)[None]
        if table.shape[2:] != grid:
            resize = partial(F.interpolate, table, mode="bicubic", antialias=self.antialias_positions)
            factors = [
                (new + self.position_offset) / old for new, old in zip(grid, table.shape[2:], strict=True)
            ]
            table = resize(scale_factor=factors) if self.position_offset else resize(size=grid)
        return table[0].flatten(1).T.contiguous()

    def rotary_angles(self, grid: Size) -> Tensor | None:
        """[patches, head width / 2]. Every grid spans -1 to 1, so no table is a crop of another."""
        if self.rotary_frequencies is None:
            return self.rotary_table(grid) if self.rotary_table else None
        axes = [2 * (torch.arange(length, dtype=torch.float64) + 0.5) / length - 1 for length in grid]
        coordinates = torch.cartesian_prod(*axes)
        return (2 * math.pi * coordinates[:, :, None] * self.rotary_frequencies.double().cpu()).flatten(1)
