"""The arithmetic of Meta's DINOv2 and DINOv3 code, in plain PyTorch: the reference for their .pth files."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .state_dict import StateDict, Unsupported


@dataclass(frozen=True)
class MetaSettings:
    """What the tensors do not hold."""

    heads: int
    eps: float
    offset: float = 0.0
    antialias: bool = False
    may_be_satellite: bool = False


def _linear(state: StateDict, *names: str) -> nn.Linear:
    """Several are stacked."""
    parts = [state.linear(name) for name in names]
    layer = nn.Linear(parts[0].weight.shape[1], sum(len(part.bias) for part in parts), device="meta")
    layer.weight = nn.Parameter(torch.cat([part.weight for part in parts]))
    layer.bias = nn.Parameter(torch.cat([part.bias for part in parts]))
    return layer


def _norm(state: StateDict, name: str, eps: float) -> nn.LayerNorm:
    norm = state.norm(name, eps)
    layer = nn.LayerNorm(len(norm.weight), eps)
    layer.weight, layer.bias = nn.Parameter(norm.weight), nn.Parameter(norm.bias)
    return layer


class MetaBlock(nn.Module):
    def __init__(self, state: StateDict, name: str, settings: MetaSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.norm1, self.norm2 = (_norm(state, f"{name}.norm{i}", settings.eps) for i in (1, 2))
        self.scale1, self.scale2 = (nn.Parameter(state.take(f"{name}.ls{i}.gamma")) for i in (1, 2))
        self.qkv, self.out = _linear(state, f"{name}.attn.qkv"), _linear(state, f"{name}.attn.proj")
        if (mask := state.optional(f"{name}.attn.qkv.bias_mask")) is not None:
            self.qkv.bias.data *= mask
        self.gated = not state.has(f"{name}.mlp.fc1.weight")
        first = ["w12"] if state.has(f"{name}.mlp.w12.weight") else ["w1", "w2"] if self.gated else ["fc1"]
        self.up = _linear(state, *(f"{name}.mlp.{part}" for part in first))
        self.down = _linear(state, f"{name}.mlp.{'w3' if self.gated else 'fc2'}")

    def forward(self, tokens: Tensor, angles: Tensor | None) -> Tensor:
        query, key, value = (
            self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        if angles is not None:
            query, key = _rotated(query, angles), _rotated(key, angles)
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.scale1 * self.out(attended)
        hidden = self.up(self.norm2(tokens))
        gate, up = hidden.chunk(2, dim=-1)
        return tokens + self.scale2 * self.down(F.silu(gate) * up if self.gated else F.gelu(hidden))


def _rotated(heads: Tensor, angles: Tensor) -> Tensor:
    """The tokens before the patches stay as they are."""
    first, second = heads[:, :, -len(angles) :].chunk(2, dim=-1)
    cos, sin = angles.cos().to(heads.dtype), angles.sin().to(heads.dtype)
    turned = torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
    return torch.cat([heads[:, :, : -len(angles)], turned], dim=2)


class MetaVit(nn.Module):
    """Takes its weights out of `state`, which has Meta's names."""

    periods: Tensor | None
    positions: Tensor | None
    registers: Tensor | None

    def __init__(self, state: StateDict, settings: MetaSettings) -> None:
        super().__init__()
        self.settings, kernel = settings, state.take("patch_embed.proj.weight")
        self.embed = nn.Conv2d(kernel.shape[1], len(kernel), kernel.shape[2], kernel.shape[2], device="meta")
        self.embed.weight = nn.Parameter(kernel)
        self.embed.bias = nn.Parameter(state.take("patch_embed.proj.bias"))
        self.class_token = nn.Parameter(state.take("cls_token"))
        self.register_buffer("periods", state.optional("rope_embed.periods"))
        rotary = self.periods is not None
        self.register_buffer("positions", None if rotary else state.take("pos_embed"))
        self.register_buffer("registers", state.optional("storage_tokens" if rotary else "register_tokens"))
        self.blocks = nn.ModuleList([MetaBlock(state, "blocks.0", settings)])
        while state.has(f"blocks.{len(self.blocks)}.norm1.weight"):
            self.blocks.append(MetaBlock(state, f"blocks.{len(self.blocks)}", settings))
        self.norm = _norm(state, "norm", settings.eps)
        if self.positions is not None and math.isqrt(count := self.positions.shape[1] - 1) ** 2 != count:
            raise Unsupported(f"its {count} positions are not a square")

    def forward(self, views: Tensor) -> Tensor:
        patches = self.embed(views)
        grid, class_token, angles = patches.shape[2:], self.class_token, None
        if self.positions is not None:
            patches = patches + self._resized(self.positions[:, 1:], grid)
            class_token = class_token + self.positions[:, :1]
        elif self.periods is not None:
            axes = [torch.arange(0.5, side, device=views.device) / side * 2 - 1 for side in grid]
            coordinates = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1).reshape(-1, 2, 1)
            angles = (2 * math.pi * coordinates / self.periods).flatten(1)
        leading = (t.expand(len(views), -1, -1) for t in (class_token, self.registers) if t is not None)
        tokens = torch.cat([*leading, patches.flatten(2).mT], dim=1)
        for block in self.blocks:
            tokens = block(tokens, angles)
        return self.norm(tokens)

    def _resized(self, positions: Tensor, grid: torch.Size) -> Tensor:
        side, settings = math.isqrt(positions.shape[1]), self.settings
        table = positions.mT.unflatten(2, (side, side))
        if grid == (side, side):
            return table
        factors = [(length + settings.offset) / side for length in grid]
        size, factors = (None, factors) if settings.offset else (grid, None)
        exact = table.to(torch.promote_types(table.dtype, torch.float32))
        return F.interpolate(exact, size, factors, "bicubic", antialias=settings.antialias).to(table.dtype)
