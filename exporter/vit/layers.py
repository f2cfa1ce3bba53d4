"""A ViT written for export: one canvas, every constant folded, precision set by a plan.

The residual stream and LayerNorm are always FP32. That costs no fusion, and the stream is where
DINO models hold their largest values. A batch is counted with `shape[0]`: `len` would fix it in the trace.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size

from .plan import Plan, Product
from .quantized import QuantizedAffine
from .weights import ACTIVATIONS, Linear, Norm, VitWeights

OWN_DOMAIN = "phasebake"
QUERIES_AT_ONCE = 512


@dataclass(frozen=True)
class Taps:
    """The blocks whose outputs a head reads, counted from 0, and whether the final norm is applied."""

    layers: tuple[int, ...]
    normed: bool = True


class Features(NamedTuple):
    patches: Tensor  # [B, rows, columns, D]
    class_token: Tensor  # [B, D]; a ViT with queries gives those in its place, [B, Q, D]


class Attend(nn.Module):
    """Attention over [B, T, D] with queries already scaled. Traces to one node, which each target lowers.

    The values may be narrower than the queries and keys.
    """

    def __init__(self, heads: int, wide_sums: bool = False) -> None:
        super().__init__()
        self.heads, self.wide_sums = heads, wide_sums

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return torch.onnx.ops.symbolic(
                f"{OWN_DOMAIN}::Attention",
                (query, key, value),
                {"heads": self.heads, "wide_sums": int(self.wide_sums)},
                dtype=value.dtype,
                shape=query.shape,
                version=1,
            )
        query, key, value = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (query, key, value))
        if query.dtype == value.dtype:
            mixed = F.scaled_dot_product_attention(query, key, value, scale=1.0)
        else:
            weights = ((some @ key.mT).softmax(dim=-1) for some in query.split(QUERIES_AT_ONCE, dim=2))
            mixed = torch.cat([some.to(value.dtype) @ value for some in weights], dim=2)
        return mixed.transpose(1, 2).flatten(2)


class Affine(nn.Module):
    """A product on [rows, D], computed in `dtype` at 1/`scale` of its size."""

    weight: Tensor
    bias: Tensor

    def __init__(
        self, linear: Linear, dtype: torch.dtype, scale: float = 1.0, wide_sums: bool = False
    ) -> None:
        super().__init__()
        self.scale, self.wide_sums = scale, wide_sums and dtype == torch.float16
        self.register_buffer("weight", (linear.weight / scale).to(dtype).T.contiguous())
        self.register_buffer("bias", (linear.bias / scale).to(dtype))

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        if self.wide_sums and torch.onnx.is_in_onnx_export():
            return torch.onnx.ops.symbolic(
                f"{OWN_DOMAIN}::AffineWithWideSums",
                (x, self.weight, self.bias),
                dtype=x.dtype,
                shape=(x.shape[0], len(self.bias)),
                version=1,
            )
        return torch.addmm(self.bias, x, self.weight)

    def full(self, x: Tensor) -> Tensor:
        """The product at its true size, in FP32."""
        return self(x).float() if self.scale == 1 else self(x).float() * self.scale


def block_product(
    plan: Plan, product: Product, linear: Linear, dtype: torch.dtype, scale: float = 1.0
) -> Affine | QuantizedAffine:
    if rounding := plan.quantized.get(product):
        return QuantizedAffine(linear, dtype, rounding, unsigned=plan.precision.exact)  # a CPU's plan is FP32
    stage = plan.stage(product[0], "mlp" if product[1].startswith("mlp") else "attention")
    return Affine(linear, dtype, scale, stage.wide_sums)


class LayerNorm(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, norm: Norm) -> None:
        super().__init__()
        self.eps = norm.eps
        self.register_buffer("weight", norm.weight.float())
        self.register_buffer("bias", norm.bias.float())

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


def optional_norm(norm: Norm | None) -> nn.Module:
    return LayerNorm(norm) if norm else nn.Identity()


class Stem(nn.Module):
    """Views to the residual stream, [B * T, D]."""

    prefix: Tensor | None
    positions: Tensor | None

    def __init__(self, weights: VitWeights, grid: Size, plan: Plan) -> None:
        super().__init__()
        self.patch = weights.patch
        self.embed = Affine(weights.embed, plan.dtype_of(plan.stem), plan.stem.scale, plan.stem.wide_sums)
        self.register_buffer("prefix", weights.prefix.float()[None] if len(weights.prefix) else None)
        self.register_buffer("positions", weights.position_table(grid))
        self.norm = optional_norm(weights.first_norm)

    def cut(self, views: Tensor) -> Tensor:
        """[B * patches, 3 * P * P]"""
        batch, (rows, columns) = views.shape[0], (side // self.patch for side in views.shape[2:])
        patches = views.to(self.embed.weight.dtype).reshape(batch, 3, rows, self.patch, columns, self.patch)
        return patches.permute(0, 2, 4, 1, 3, 5).reshape(batch * rows * columns, -1)

    def embed_patches(self, views: Tensor) -> Tensor:
        return self.embed.full(self.cut(views)).unflatten(0, (views.shape[0], -1))

    def to_stream(self, tokens: Tensor) -> Tensor:
        if self.positions is not None:
            tokens = tokens + self.positions
        if self.prefix is not None:
            tokens = torch.cat([self.prefix.expand(tokens.shape[0], -1, -1), tokens], dim=1)
        return self.norm(tokens.flatten(0, 1))

    def forward(self, views: Tensor) -> Tensor:
        return self.to_stream(self.embed_patches(views))


def rotary_tables(angles: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The cosines and the signed sines, each [tokens, 1, head width]."""
    cos, sin = angles[:, None].cos(), angles[:, None].sin()
    return torch.cat([cos, cos], dim=-1).to(dtype), torch.cat([-sin, sin], dim=-1).to(dtype)


class Rotary(nn.Module):
    """Rotary position encoding. The prefix tokens' rows are the identity, so they need no splitting off."""

    cos: Tensor
    sin: Tensor

    def __init__(self, angles: Tensor, prefix: int, dtype: torch.dtype) -> None:
        super().__init__()
        cos, sin = rotary_tables(F.pad(angles, (0, 0, prefix, 0)), dtype)
        self.register_buffer("cos", cos)
        self.register_buffer("sin", sin)

    def forward(self, x: Tensor, *tables: Tensor) -> Tensor:
        """`tables` stand in for the canvas's own."""
        cos, sin = (table.to(self.cos.dtype) for table in tables) if tables else (self.cos, self.sin)
        heads = x.unflatten(-1, (-1, cos.shape[-1]))
        first, second = heads.chunk(2, dim=-1)
        return (heads * cos + torch.cat([second, first], dim=-1) * sin).flatten(2)


class Attention(nn.Module):
    key_centre: Tensor | None

    def __init__(self, weights: VitWeights, index: int, grid: Size, plan: Plan) -> None:
        super().__init__()
        block, stage = weights.blocks[index], plan.stage(index, "attention")
        self.tokens = weights.leading_tokens(index) + grid[0] * grid[1]
        self.dtype = plan.dtype_of(stage)
        angles = weights.rotary_angles(grid)
        self.logit_dtype = torch.float32 if stage.wide_logits else self.dtype
        key, centre, product_dtype = block.key, None, self.logit_dtype
        # Softmax ignores a constant subtracted from every key. Without rotation it folds into the bias.
        if stage.centre and angles is None:
            key = Linear(key.weight, -key.weight.double() @ stage.centre.normed_input.double())
        elif stage.centre:
            centre, product_dtype = stage.centre.key.float(), torch.float32
        query = block.query.times((weights.width // weights.heads) ** -0.5)
        self.norm = LayerNorm(block.attention_norm)
        # The values need none of the precision that large logits do, so they may get a product of their own.
        apart = product_dtype != self.dtype and (index, "attention.qkv") not in plan.quantized
        packed = Linear.stack(query, key) if apart else Linear.stack(query, key, block.value)
        self.qkv = block_product(plan, (index, "attention.qkv"), packed, product_dtype)
        self.value = Affine(block.value, self.dtype, wide_sums=stage.wide_sums) if apart else None
        self.rotary = None if angles is None else Rotary(angles, weights.leading_tokens(index), product_dtype)
        self.attend = Attend(weights.heads, stage.wide_sums and self.dtype == torch.float16)
        self.attended_norm = block.attended_norm and LayerNorm(block.attended_norm)
        self.out = block_product(plan, (index, "attention.out"), block.attention_out, self.dtype, stage.scale)
        self.register_buffer("key_centre", centre)

    def project(self, normed: Tensor, views: int, *tables: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        packed = self.qkv(normed).unflatten(0, (views, -1))
        # Slices, not reshape and unbind, which TensorRT 10.3 and 10.4 are reported to build wrongly.
        if self.value:
            (query, key), value = packed.chunk(2, dim=-1), self.value(normed).unflatten(0, (views, -1))
        else:
            query, key, value = packed.chunk(3, dim=-1)
        if self.rotary:
            query, key = self.rotary(query, *tables), self.rotary(key, *tables)
        if self.key_centre is not None:
            key = key - self.key_centre
        return query.to(self.logit_dtype), key.to(self.logit_dtype), value.to(self.dtype)

    def forward(self, stream: Tensor, *earlier: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        views = earlier[0].shape[0] if earlier else stream.shape[0] // self.tokens
        query, key, value = self.project(self.norm(stream), views, *earlier[2:])
        if earlier:
            key, value = torch.cat([earlier[0], key], dim=1), torch.cat([earlier[1], value], dim=1)
        attended = self.attend(query, key, value).flatten(0, 1)
        if self.attended_norm:
            attended = self.attended_norm(attended.float())
        return self.out.full(attended), key, value


class Mlp(nn.Module):
    def __init__(self, weights: VitWeights, index: int, plan: Plan) -> None:
        super().__init__()
        block, stage = weights.blocks[index], plan.stage(index, "mlp")
        dtype = plan.dtype_of(stage)
        self.activation = ACTIVATIONS[block.activation]
        self.norm = LayerNorm(block.mlp_norm)
        self.gated = block.gate is not None
        # One product: TensorRT 10.13 on Thor is reported to fuse two of one input wrongly.
        up = Linear.stack(block.gate, block.up) if block.gate else block.up
        self.up = block_product(plan, (index, "mlp.up"), up, dtype)
        self.hidden_norm = block.hidden_norm and LayerNorm(block.hidden_norm)
        self.down = block_product(plan, (index, "mlp.down"), block.down, dtype, stage.scale)

    def hidden(self, normed: Tensor) -> Tensor:
        packed = self.up(normed)
        gate, up = packed.chunk(2, dim=-1) if self.gated else (packed, None)
        hidden = self.activation(gate)
        if self.hidden_norm:  # in FP32 from here, so what the norm takes cannot overflow
            return self.hidden_norm(hidden.float() if up is None else hidden.float() * up.float())
        return hidden if up is None else hidden * up

    def forward(self, stream: Tensor) -> Tensor:
        return self.down.full(self.hidden(self.norm(stream)))


class Block(nn.Module):
    def __init__(self, weights: VitWeights, index: int, grid: Size, plan: Plan) -> None:
        super().__init__()
        self.attention = Attention(weights, index, grid, plan)
        self.mlp = Mlp(weights, index, plan)

    def forward(self, stream: Tensor, *earlier: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Gives the stream, and the keys and values that it attended to.

        In a second pass, `earlier` holds the first's keys and values, then any rotary tables of the tokens.
        """
        attended, key, value = self.attention(stream, *earlier)
        stream = stream + attended
        return stream + self.mlp(stream), key, value


class Vit(nn.Module):
    """[B, 3, Hp, Wp] views to the FP32 features of each tap."""

    queries: Tensor | None

    def __init__(self, weights: VitWeights, canvas: Size, taps: Taps, plan: Plan) -> None:
        super().__init__()
        self.grid = (canvas[0] // weights.patch, canvas[1] // weights.patch)
        self.taps, self.prefix = taps, weights.leading_tokens(max(taps.layers))
        self.stem = Stem(weights, self.grid, plan)
        self.blocks = nn.ModuleList(Block(weights, i, self.grid, plan) for i in range(max(taps.layers) + 1))
        self.norm = optional_norm(weights.final_norm if taps.normed else None)
        self.queries_join = weights.queries and weights.queries.first_block
        self.register_buffer("queries", weights.queries and weights.queries.tokens.float())

    def features(self, stream: Tensor) -> Features:
        tokens = self.norm(stream).unflatten(0, (-1, self.prefix + self.grid[0] * self.grid[1]))
        patches = tokens[:, self.prefix :].unflatten(1, self.grid)
        return Features(patches, tokens[:, 0] if self.queries is None else tokens[:, : len(self.queries)])

    def streams(self, views: Tensor, kept: list[list[Tensor]] | None = None) -> Iterator[Tensor]:
        """Each block's output, [B * T, D]. `kept` receives its keys and values."""
        stream, count = self.stem(views), views.shape[0]
        for index, block in enumerate(self.blocks):
            if self.queries is not None and index == self.queries_join:
                by_view = [self.queries.expand(count, -1, -1), stream.unflatten(0, (count, -1))]
                stream = torch.cat(by_view, dim=1).flatten(0, 1)
            stream, *attended = block(stream)
            if kept is not None:
                kept.append(attended)
            yield stream

    def forward(self, views: Tensor, kept: list[list[Tensor]] | None = None) -> list[Features]:
        streams = enumerate(self.streams(views, kept))
        tapped = {index: self.features(stream) for index, stream in streams if index in self.taps.layers}
        return [tapped[index] for index in self.taps.layers]
