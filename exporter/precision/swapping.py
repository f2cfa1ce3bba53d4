"""Try a few of another plan's layers in a trial, without running again the blocks that come before them."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from .trial import Trial


class Swapper:
    """Runs trials on one batch of images. Their blocks must all be alike, but for the layers swapped in."""

    def __init__(self, images: Tensor) -> None:
        self._images = images
        self._outputs: dict[int, list[Tensor]] = defaultdict(list)

    @torch.no_grad()
    def run(self, trial: Trial, layers: Mapping[str, nn.Module]) -> Tensor:
        """`layers` go by their paths in the ViT."""
        vit, unchanged = trial.vit, {}
        for index, block in enumerate(vit.blocks):
            if "stem" in layers or any(path.startswith(f"blocks.{index}.") for path in layers):
                break
            unchanged[f"blocks.{index}"] = _Remembered(block, self._outputs[index])
        with ExitStack() as swaps:
            for path, layer in (unchanged | dict(layers)).items():
                swaps.callback(vit.set_submodule, path, vit.get_submodule(path))
                vit.set_submodule(path, layer)
            return trial(self._images)


class _Remembered(nn.Module):
    """Only a block's first call is sure to come before every swapped layer."""

    def __init__(self, block: nn.Module, outputs: list[Tensor]) -> None:
        super().__init__()
        self.block, self.outputs, self.was_called = block, outputs, False

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if self.was_called:
            return self.block(*inputs)
        self.was_called = True
        if not self.outputs:
            self.outputs.extend(output.contiguous() for output in self.block(*inputs))
        # Copies, since a user's module may write into them.
        return tuple(output.clone() for output in self.outputs)
