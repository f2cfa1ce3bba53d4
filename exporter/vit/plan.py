"""A precision plan: what each stage of the baked model does differently from plain arithmetic."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor

from phasebake.runtime.bundle.manifest import PlanChange
from phasebake.runtime.bundle.precisions import Precision

from .quantized import InputRounding

Part = Literal["attention", "mlp"]
Place = Literal["patch embedding", "head and alignment"] | tuple[int, Part]
STEM: Place = "patch embedding"
HEAD: Place = "head and alignment"
Product = tuple[int, str]
"""A block, and the path of a layer in it, such as mlp.down."""


def name_of(place: Place) -> str:
    if isinstance(place, str):
        return place
    return f"block {place[0]} {'MLP' if place[1] == 'mlp' else 'attention'}"


def path_of(layer: Place | Product) -> str:
    """In the ViT, which does not hold the head."""
    return "stem" if layer == STEM else f"blocks.{layer[0]}.{layer[1]}"


def torch_dtype(precision: Precision) -> torch.dtype:
    return getattr(torch, precision.dtype)


@dataclass(frozen=True)
class KeyCentre:
    """Means over the calibration tokens."""

    normed_input: Tensor
    key: Tensor


@dataclass(frozen=True)
class Stage:
    wide: bool = False
    """Compute in FP32."""
    wide_sums: bool = False
    """Its FP16 products accumulate in FP32."""
    wide_logits: bool = False
    """Of an attention: only the queries, the keys and the softmax are FP32."""
    scale: float = 1.0
    """A power of two that divides the stage's last product, and is multiplied back in FP32."""
    centre: KeyCentre | None = None


@dataclass(frozen=True)
class Plan:
    """`Plan(precision)` changes nothing. A plan never uses BF16 unasked, so FP16 plans run on Turing."""

    precision: Precision
    stem: Stage = Stage()
    blocks: Mapping[tuple[int, Part], Stage] = field(default_factory=dict)
    head: Stage = Stage()
    changes: tuple[PlanChange, ...] = ()
    largest_logit: float = 0.0
    """In the source model."""
    largest_baked_logit: float = 0.0
    error: float | None = None
    """The worst on the photos at the full size, once it has been tried there and on the probes."""
    quantized: Mapping[Product, InputRounding] = field(default_factory=dict)
    """These products run in INT8. `precision` is that of all else."""

    @property
    def dtype(self) -> torch.dtype:
        return torch_dtype(self.precision)

    @property
    def align_dtype(self) -> torch.dtype:
        return self.dtype_of(self.head) if self.precision.aligns else torch.float32

    def dtype_of(self, stage: Stage) -> torch.dtype:
        return torch.float32 if stage.wide else self.dtype

    def stage(self, block: int, part: Part) -> Stage:
        return self.blocks.get((block, part), Stage())

    @property
    def places(self) -> list[Place]:
        return [STEM, *self.blocks, HEAD]

    def at(self, place: Place) -> Stage:
        return self.stage(*place) if isinstance(place, tuple) else self.stem if place == STEM else self.head

    def with_stage(self, place: Place, stage: Stage) -> "Plan":
        if isinstance(place, tuple):
            return replace(self, blocks={**self.blocks, place: stage})
        return replace(self, stem=stage) if place == STEM else replace(self, head=stage)
