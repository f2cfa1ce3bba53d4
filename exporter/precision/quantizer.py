"""Calibrate the blocks' products for INT8, and find those that must stay in floating point."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from phasebake.runtime.bundle.manifest import PlanChange
from phasebake.runtime.bundle.precisions import Precision
from phasebake.runtime.errors import CheckFailed
from phasebake.runtime.verify.agreement import relative_l2

from ..vit.layers import Affine, Vit
from ..vit.plan import Plan, Product, path_of
from ..vit.quantized import INPUT_LIMIT, InputRounding
from .swapping import Swapper
from .trial import Trial

# How much of a channel's range moves into its weights: SmoothQuant's alpha (Xiao et al., 2023).
SMOOTHING = 0.75
# A channel that was quiet on the photos may be loud on the next, so none is given less room than this rank.
LEAST_RANGE_QUANTILE = 0.9
# A product stays in floating point if it alone causes this many times the mean squared error.
SENSITIVE_FACTOR = 4
# The aim is this far under the gate, since the error at the full size differs.
GATE_MARGIN = 0.6
PROOF_PHOTOS = 4


@dataclass
class Channels:
    """What each channel of a product's input held, view by view."""

    lows: list[Tensor] = field(default_factory=list)
    highs: list[Tensor] = field(default_factory=list)
    means: list[Tensor] = field(default_factory=list)

    def watch(self, layer: nn.Module) -> RemovableHandle:
        return layer.register_forward_pre_hook(lambda _, inputs: self.see(*inputs))

    def see(self, x: Tensor) -> None:
        self.lows.append(x.amin(dim=0))
        self.highs.append(x.amax(dim=0))
        self.means.append(x.mean(dim=0))

    def rounding(self, weight: Tensor) -> InputRounding:
        low, high = torch.stack(self.lows).amin(dim=0), torch.stack(self.highs).amax(dim=0)
        reach = torch.maximum(high, -low)
        reach = reach.clamp(min=max(float(reach.quantile(LEAST_RANGE_QUANTILE)), 1e-12))
        importance = weight.square().mean(dim=1).sqrt()
        importance = importance.clamp(min=max(float(importance.mean()) / 100, 1e-12))
        gain = importance ** (1 - SMOOTHING) / reach**SMOOTHING
        bottom, top = (low * gain).min().clamp(max=0), (high * gain).max().clamp(min=0)
        step = ((top - bottom) / (2 * INPUT_LIMIT)).clamp(min=1e-12)
        offset = round(float(-(top + bottom) / 2 / step))
        return InputRounding(gain / step, offset, torch.stack(self.means).mean(dim=0))


class Quantization(NamedTuple):
    products: Mapping[Product, InputRounding]
    changes: tuple[PlanChange, ...]


@torch.no_grad()
def calibrate(images: Iterable[tuple[Trial, Tensor]]) -> dict[Product, InputRounding]:
    """Each image comes with the FP32 trial of its size."""
    seen: dict[Product, Channels] = defaultdict(Channels)
    layers: dict[Product, Affine] = {}
    for trial, image in images:
        layers = dict(_products(trial.vit))
        with ExitStack() as hooks:
            for product, layer in layers.items():
                hooks.enter_context(seen[product].watch(layer))
            trial(image)
    return {product: seen[product].rounding(layer.weight) for product, layer in layers.items()}


@torch.no_grad()
def choose_products(
    precision: Precision,
    exact: Plan,
    roundings: Mapping[Product, InputRounding],
    bake: Callable[[Plan], Trial],
    images: Tensor,
) -> Quantization:
    """Try each product alone in INT8, and leave out the worst until the rest are well within the gate."""
    trial, quantized = bake(exact), bake(replace(exact, quantized=roundings)).vit
    swapper = Swapper(images[:: -(-len(images) // PROOF_PHOTOS)])
    expected = swapper.run(trial, {}).numpy()

    def error_with(products: Iterable[Product]) -> float:
        layers = {path: quantized.get_submodule(path) for path in map(path_of, products)}
        return max(map(relative_l2, swapper.run(trial, layers).numpy(), expected))

    alone = {product: error_with([product]) for product in roundings}
    chosen = sorted(alone, key=alone.__getitem__)
    changes = []
    while chosen:
        worst = alone[chosen[-1]]
        if worst**2 <= SENSITIVE_FACTOR * sum(alone[p] ** 2 for p in chosen) / len(chosen) and (
            error_with(chosen) <= GATE_MARGIN * precision.l2_gate
        ):
            return Quantization({product: roundings[product] for product in chosen}, tuple(changes))
        block, name = chosen.pop()
        changes.append(
            PlanChange(
                precision=precision.name,
                where=f"block {block} {name}",
                change="is not quantized",
                reason=f"it alone causes an error of {worst:.1e}",
            )
        )
    raise CheckFailed(
        f"No product is accurate enough in {precision.name}. Use --precision {precision.way_out}."
    )


def _products(vit: Vit) -> Iterator[tuple[Product, Affine]]:
    for index, block in enumerate(vit.blocks):
        for path, layer in block.named_modules():
            if isinstance(layer, Affine):
                yield (index, path), layer
