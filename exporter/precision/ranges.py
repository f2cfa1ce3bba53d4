"""Measure, in FP32, how large each tensor of the baked ViT gets, by watching its own forward pass."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import cast

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ..vit.layers import Affine, Attention, Block, Features, Vit
from ..vit.plan import KeyCentre, Part
from ..vit.quantized import QuantizedAffine
from .trial import Trial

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
        peaks = [float(torch.stack(t.aminmax()).abs().max().nan_to_num(math.inf, math.inf)) for t in tensors]
        setattr(self, name, max(getattr(self, name), *peaks))


@dataclass
class Ranges:
    stem: StageRange = field(default_factory=StageRange)
    blocks: dict[tuple[int, Part], StageRange] = field(default_factory=lambda: defaultdict(StageRange))
    head: StageRange = field(default_factory=StageRange)

    @torch.no_grad()
    def measure(self, trial: Trial, image: Tensor) -> None:
        """Widen the ranges to cover one image. The first pass that is measured sets the key centres."""
        with ExitStack() as hooks:
            for hook in self._watch(trial.vit, trial.head):
                hooks.enter_context(hook)
            trial(image)

    def _watch(self, vit: Vit, head: nn.Module) -> Iterator[RemovableHandle]:
        def see_head(_: nn.Module, inputs: tuple[list[Features] | Tensor, ...], maps: Tensor) -> None:
            self.head.see("inner", *itertools.chain(*inputs[0]))
            self.head.see("output", maps)

        yield head.register_forward_hook(see_head)
        for layer in getattr(head, "measured_layers", ()):
            yield layer.register_forward_hook(lambda _, __, output: self.head.see("inner", output))
        yield from _watch_stage(vit.stem, vit.stem.embed, self.stem)
        for index, block in enumerate(cast(list[Block], vit.blocks)):
            yield from _watch_attention(block.attention, self.blocks[index, "attention"])
            yield from _watch_stage(block.mlp, block.mlp.down, self.blocks[index, "mlp"])


def _watch_stage(
    stage: nn.Module,
    last: Affine | QuantizedAffine,
    seen: StageRange,
    apart: Collection[nn.Module | None] = (),
) -> Iterator[RemovableHandle]:
    """Every layer counts unless it is set `apart`, so a new one is measured without being named here."""

    def see_inner(_: nn.Module, __: object, output: Tensor) -> None:
        seen.see("inner", output)

    def see_output(_: nn.Module, __: object, output: Tensor) -> None:
        seen.see("output", output, last.weight, last.bias)

    for layer in stage.modules():
        if layer is not stage and layer is not last and layer not in apart:
            yield layer.register_forward_hook(see_inner)
    yield last.register_forward_pre_hook(lambda _, inputs: seen.see("inner", *inputs))
    yield last.register_forward_hook(see_output)


def _watch_attention(attention: Attention, seen: StageRange) -> Iterator[RemovableHandle]:
    normed: list[Tensor] = []

    def centre_keys(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Softmax gives the same for centred keys, and rounds less."""
        query, key, value = inputs
        if seen.centre is None:
            seen.centre = KeyCentre(normed[0].mean(dim=0), key[0].mean(dim=0))
            seen.rotary = attention.rotary is not None
        normed.clear()
        centred = key - seen.centre.key
        seen.see("inner", query, value, attention.qkv.weight)
        seen.see("keys", key)
        seen.see("centred_keys", centred)
        _see_logits(seen, attention.attend.heads, query, centred, seen.centre.key)
        return query, centred, value

    # These two give keys, which centring can shrink, so their outputs are measured where they are attended.
    yield from _watch_stage(attention, attention.out, seen, apart=(attention.qkv, attention.rotary))
    yield attention.qkv.register_forward_pre_hook(lambda _, inputs: normed.extend(inputs))
    yield attention.attend.register_forward_pre_hook(centre_keys)


def _see_logits(seen: StageRange, heads: int, query: Tensor, centred_key: Tensor, key_centre: Tensor) -> None:
    queries, keys, centre = (
        x.reshape(-1, heads, x.shape[-1] // heads).transpose(0, 1) for x in (query, centred_key, key_centre)
    )
    for some, others in itertools.product(
        queries.split(QUERIES_AT_ONCE, dim=1), keys.split(KEYS_AT_ONCE, dim=1)
    ):
        logits = some @ others.mT
        extremes = torch.stack([logits.amin(dim=-1), logits.amax(dim=-1)], dim=-1)
        seen.see("centred_logits", extremes)
        seen.see("logits", extremes + some @ centre.mT)
