"""Measure, in FP32, how large each tensor of the baked ViT gets."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import cast

import torch
from torch import Tensor, nn

from ..vit.layers import Affine, Attention, Block, Vit, attend
from ..vit.plan import KeyCentre, Part

# A tile of logits this small stays in the cache.
QUERIES_AT_ONCE, KEYS_AT_ONCE = 256, 1024


@dataclass
class StageRange:
    """Largest magnitudes. `inner` covers the inputs and intermediates; `output`, the last product."""

    inner: float = 0.0
    output: float = 0.0
    # Attention only:
    keys: float = 0.0
    logits: float = 0.0
    centred_keys: float = 0.0
    centred_logits: float = 0.0
    centre: KeyCentre | None = None
    rotary: bool = False

    def see(self, name: str, *tensors: Tensor) -> None:
        peaks = [float(max(-t.min(), t.max()).nan_to_num(float("inf"), float("inf"))) for t in tensors]
        setattr(self, name, max(getattr(self, name), *peaks))

    def see_output(self, product: Affine, output: Tensor) -> Tensor:
        self.see("output", output, product.weight, product.bias)
        return output


@dataclass
class Ranges:
    stem: StageRange = field(default_factory=StageRange)
    blocks: dict[tuple[int, Part], StageRange] = field(default_factory=lambda: defaultdict(StageRange))
    head: StageRange = field(default_factory=StageRange)

    @torch.no_grad()
    def measure(self, vit: Vit, head: nn.Module, view: Tensor) -> None:
        """Widen the ranges to cover one view. The first view measured sets the key centres."""
        stream = vit.stem.to_stream(self.stem.see_output(vit.stem.embed, vit.stem.embed_patches(view)))
        tapped = {}
        for index, block in enumerate(cast(list[Block], vit.blocks)):
            stream = stream + _attention(block.attention, stream, self.blocks[index, "attention"])
            mlp, seen = block.mlp, self.blocks[index, "mlp"]
            normed = mlp.norm(stream)
            up, gate = mlp.up(normed), mlp.gate(normed) if mlp.gate else None
            hidden = mlp.activation(up) if gate is None else mlp.activation(gate) * up
            seen.see("inner", normed, up, hidden, *([] if gate is None else [gate]))
            stream = stream + seen.see_output(mlp.down, mlp.down(hidden))
            if index in vit.taps.layers:
                tapped[index] = vit.features(stream)
                self.head.see("inner", *tapped[index])
        self.head.see("output", head([tapped[index] for index in vit.taps.layers]))


def _attention(attention: Attention, stream: Tensor, seen: StageRange) -> Tensor:
    normed = attention.norm(stream)
    query, key, value = attention.project(normed)
    if seen.centre is None:
        seen.centre = KeyCentre(normed.mean(dim=0), key[0].mean(dim=0))
        seen.rotary = attention.rotary is not None
    centred = key - seen.centre.key
    seen.see("inner", normed, query, value, attention.qkv.weight)
    seen.see("keys", key)
    seen.see("centred_keys", centred)

    queries, keys, centre = (
        x.reshape(-1, attention.heads, x.shape[-1] // attention.heads).transpose(0, 1)
        for x in (query, centred, seen.centre.key)
    )
    for some, others in itertools.product(
        queries.split(QUERIES_AT_ONCE, dim=1), keys.split(KEYS_AT_ONCE, dim=1)
    ):
        logits = some @ others.mT
        extremes = torch.stack([logits.amin(dim=-1), logits.amax(dim=-1)], dim=-1)
        seen.see("centred_logits", extremes)
        seen.see("logits", extremes + some @ centre.mT)
    return seen.see_output(attention.out, attention.out(attend(query, centred, value, attention.heads)[0]))
