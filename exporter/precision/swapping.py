"""Try a few of another plan's layers in a trial, without running again the stages that come before them."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import product
from typing import get_args

import torch
from torch import Tensor, nn

from ..vit.plan import STEM, Part, path_of
from .trial import Trial

Outputs = Tensor | tuple[Tensor, ...]


class Swapper:
    """Runs trials on one batch of images. Their blocks must all be alike, but for the layers swapped in."""

    def __init__(self, images: Tensor) -> None:
        self._images = images
        self._outputs: dict[str, list[Outputs]] = defaultdict(list)

    @torch.no_grad()
    def run(self, trial: Trial, layers: Mapping[str, nn.Module]) -> Tensor:
        """`layers` go by their paths in the ViT."""
        vit, unchanged = trial.vit, {}
        for path in map(path_of, product(range(len(vit.blocks)), get_args(Part))):
            if path_of(STEM) in layers or any(swapped.startswith(path) for swapped in layers):
                break
            unchanged[path] = _Remembered(vit.get_submodule(path), self._outputs[path])
        with ExitStack() as swaps:
            for path, layer in (unchanged | dict(layers)).items():
                swaps.callback(vit.set_submodule, path, vit.get_submodule(path))
                vit.set_submodule(path, layer)
            return trial(self._images)


class _Remembered(nn.Module):
    """Only a stage's first call is sure to come before every swapped layer."""

    def __init__(self, stage: nn.Module, outputs: list[Outputs]) -> None:
        super().__init__()
        self.stage, self.outputs, self.was_called = stage, outputs, False

    def forward(self, *inputs: Tensor) -> Outputs:
        if self.was_called:
            return self.stage(*inputs)
        self.was_called = True
        if not self.outputs:
            self.outputs.append(self.stage(*inputs))
        return self.outputs[0]
