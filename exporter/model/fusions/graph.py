"""The traced model of a fusion, and the pieces that the baked forms share."""

import torch
from torch import Tensor, nn

from ...method.align import Separable
from ...method.baked import outputs_of
from ...method.variant import Variant
from ...vit.layers import Affine, Features
from ...vit.weights import Linear


class FusionStage(nn.Module):
    """The features of all views, phase-major, to an [N, C, h, w] map."""

    def __init__(self) -> None:
        super().__init__()
        self.resample: Separable | None = None
        """Takes that map to the output's size, if it is not there yet."""


class FusedGraph(nn.Module):
    def __init__(
        self,
        variant: Variant,
        views: nn.Module,
        vit: nn.Module,
        stage: FusionStage,
        bounds: tuple[float, float] | None,
    ) -> None:
        super().__init__()
        self.wanted, self.bounds = variant.outputs, bounds
        self.views, self.vit, self.stage = views, vit, stage

    def encode(self, image: Tensor) -> list[Features]:
        by_tap = zip(*(self.vit(group) for group in self.views(image)), strict=True)
        return [Features(*map(torch.cat, zip(*groups, strict=True))) for groups in by_tap]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return outputs_of(self.stage(self.encode(image)), self.stage.resample, self.wanted, self.bounds)


def baked_linear(layer: nn.Linear, dtype: torch.dtype) -> Affine:
    return Affine(Linear(layer.weight.detach(), layer.bias.detach()), dtype)
