"""One view through the library's model, kept so that zoomed tokens can attend to it in its own blocks."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from ..vit.layers import Features, Taps
from .backbone import Backbone, Call


class FirstPass:
    """`view` is [1, 3, H, W]."""

    def __init__(self, backbone: Backbone, view: Tensor, taps: Taps) -> None:
        self._backbone, self._taps = backbone, taps
        self._calls: list[Call] = []
        with ExitStack() as hooks:
            for block in backbone.blocks:
                hook = block.register_forward_pre_hook(
                    lambda _, *call: self._calls.append(call), with_kwargs=True
                )
                hooks.enter_context(hook)
            self.features = backbone(view, taps)

    def second_pass(self, zoomed: Tensor, chosen: Tensor) -> list[Features]:
        """The features of those patches of the zoomed view, as a grid of one row.

        Each block gets the first pass's input to it, with the zoomed tokens at its end. Only their
        outputs are kept, so they attend to the first pass and change nothing in it.
        """
        backbone, tapped = self._backbone, {}
        (embedded, *zoomed_args), zoomed_kwargs = backbone.first_call(zoomed)
        tokens, candidates = embedded[:, backbone.prefix + chosen], embedded.shape[1] - backbone.prefix
        for index, ((stream, *args), kwargs) in enumerate(self._calls[: max(self._taps.layers) + 1]):
            args, kwargs = _joined((args, kwargs), (zoomed_args, zoomed_kwargs), chosen - candidates)
            output = backbone.blocks[index](torch.cat([stream, tokens], dim=1), *args, **kwargs)
            tokens = (output[0] if isinstance(output, tuple) else output)[:, stream.shape[1] :]
            if index in self._taps.layers:
                tapped[index] = backbone.final_norm(tokens) if self._taps.normed else tokens
        by_tap = zip(self._taps.layers, self.features, strict=True)
        return [Features(tapped[layer][:, None], first.class_token) for layer, first in by_tap]


def _joined(first: Any, zoomed: Any, from_end: Tensor) -> Any:
    """The first pass's arguments. A table with a row for each patch gains the chosen patches' rows."""
    if isinstance(first, dict):
        return {name: _joined(value, zoomed[name], from_end) for name, value in first.items()}
    if isinstance(first, list | tuple):
        return type(first)(_joined(*pair, from_end) for pair in zip(first, zoomed, strict=True))
    if not isinstance(first, Tensor) or first.shape == zoomed.shape:
        return first
    (axis,) = (axis for axis, length in enumerate(first.shape) if length != zoomed.shape[axis])
    return torch.cat([first, zoomed.index_select(axis, zoomed.shape[axis] + from_end)], dim=axis)
