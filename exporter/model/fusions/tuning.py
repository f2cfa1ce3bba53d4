"""The paper's partial encoder tuning: phase attention, trained with the last blocks and the final norm."""

import copy
from collections import Counter
from typing import Any

import torch

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.errors import InputError

from ...checkpoints.tensor_file import tensor_digest
from ...method.variant import Variant
from ...vit.layers import Features
from .attention import PhaseAttention
from .fusion_file import FusionSettings
from .trained import Cached


class TunedAttention(PhaseAttention):
    fusion_name = "tuned-attention"

    def add_weights(self) -> None:
        super().add_weights()
        used, count = max(self.head.taps.layers) + 1, self.settings.tuned_blocks or 0
        if count >= used:
            raise InputError(
                f"--tuned-blocks must be under {used}, the number of blocks in use; got {count}."
            )
        self.backbone, self.tuned_layers = copy.deepcopy(self.backbone), range(used - count, used)
        self._block_arguments: dict[Size, tuple[Any, Any]] = {}
        parts = {f"block{layer}": self.backbone.blocks[layer] for layer in self.tuned_layers}
        if self.head.taps.normed:
            parts["norm"] = self.backbone.final_norm
        paths = {parameter: path for path, parameter in self.named_parameters()}
        # Libraries rename their weights between releases, so each is filed under the values that it replaces.
        twins: Counter[str] = Counter()
        for part, module in parts.items():
            for parameter in module.parameters():
                name = f"{part}.{tensor_digest(parameter)[:16]}"
                self._tuned_paths[f"{name}.{twins[name]}"] = paths[parameter]
                twins[name] += 1

    @property
    def defaults(self) -> FusionSettings:
        return FusionSettings(tuned_blocks=2)

    @property
    def cached_layers(self) -> tuple[int, ...]:
        last_frozen = self.tuned_layers[0] - 1
        return (*(layer for layer in self.head.taps.layers if layer < last_frozen), last_frozen)

    def features(self, streams: Cached, variant: Variant) -> list[Features]:
        args, kwargs = self._arguments(variant.canvas)
        streams = dict(streams)
        for layer in self.tuned_layers:
            output = self.backbone.blocks[layer](streams[layer - 1], *args, **kwargs)
            streams[layer] = output[0] if isinstance(output, tuple) else output
        return super().features(streams, variant)

    @torch.no_grad()
    def _arguments(self, canvas: Size) -> tuple[Any, Any]:
        """What the library passes to a block beside the stream, such as the canvas's rotary tables."""
        if canvas not in self._block_arguments:
            (_, *args), kwargs = self.backbone.first_call(self.pixel_mean.new_zeros(1, 3, *canvas))
            self._block_arguments[canvas] = args, kwargs
        return self._block_arguments[canvas]


class TunedSpatialAttention(TunedAttention):
    """The paper's spatial phase attention differs only in its smaller MLP."""

    fusion_name = "tuned-spatial"
    hidden = (512, 128)
