"""The part of a baked model that a plan is measured and tried on."""

import math
from dataclasses import replace
from itertools import cycle
from typing import Protocol

import torch
from torch import Tensor, nn

from phasebake.runtime.bundle.manifest import ModelInfo

from ..method.baked import Shift
from ..method.baked_refinement import RefinedMap
from ..method.variant import Variant
from ..vit.layers import Vit


class Trial(Protocol):
    """uint8 images to low-resolution maps, through every pass of the ViT that the graph has."""

    @property
    def vit(self) -> Vit: ...

    @property
    def head(self) -> nn.Module: ...

    def __call__(self, images: Tensor, /) -> Tensor: ...


class PhaseByPhase:
    """A trial of the plain phases. Each call runs the next one alone or, if `steady`, the first."""

    def __init__(self, info: ModelInfo, variant: Variant, vit: Vit, head: nn.Module, steady: bool) -> None:
        self.vit, self.head = vit, head
        phases = range(1 if steady else variant.k)
        self._shifts = cycle([Shift(info, replace(variant, rolling_phase=i)) for i in phases])

    def predict(self, views: Tensor) -> Tensor:
        return self.head(self.vit(views), views)

    def __call__(self, images: Tensor) -> Tensor:
        return self.predict(next(self._shifts)(images)[0])


class SteadyChoice(RefinedMap):
    """A trial of refinement whose tokens do not depend on its rounding, so that plans can be compared."""

    def doubts(self, maps: Tensor) -> Tensor:
        shape = len(maps), math.prod(self.variant.zoomed_grid)
        return torch.rand(shape, generator=torch.Generator().manual_seed(0))
