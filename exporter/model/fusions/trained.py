"""A fusion with weights: what training calls, and what the file holds."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.bundle.manifest import Phase
from phasebake.runtime.errors import InputError

from ...method.variant import Variant
from ...vit.layers import Features
from ..headed import HeadedBackbone
from .base import Fusion
from .fusion_file import FusionRecord, FusionSettings, fusion_to_bytes, head_digest

Learned = TypeVar("Learned", bound=nn.Module)
Cached = dict[Any, Tensor]
"""What is frozen of one image: each cached block's [K, tokens, D] output, or what `condense` made of them."""


class Prediction(NamedTuple):
    """At n pixels. All but `values` serve the boundary loss, and only segmentation needs them."""

    values: Tensor  # [n, C]
    fused: Tensor | None = None  # [n, E]: what the phases were combined into
    by_phase: Tensor | None = None  # [K, n, E]
    logits_by_phase: Tensor | None = None  # [K, n, C]


class TrainedFusion(Fusion, Generic[Learned]):
    ks: ClassVar[tuple[int, ...]] = (2, 4, 8, 16)
    learned: Learned
    """The fusion's own weights."""

    def __init__(self, model: HeadedBackbone, phases: Sequence[Phase], settings: FusionSettings) -> None:
        super().__init__(model)
        given, known = (s.model_dump(exclude_none=True) for s in (settings, self.defaults))
        if foreign := [name for name in given if name not in known]:
            flag = "freeze-head" if given[foreign[0]] is False else foreign[0].replace("_", "-")
            raise InputError(f"--{flag} does not apply to {self.fusion_name}.")
        self.settings, self.phases = FusionSettings(**known | given), tuple(phases)
        self.record = FusionRecord(
            name=self.fusion_name,
            phases=self.phases,
            backbone=model.info.source.location,
            backbone_sha256=model.info.source.weights_sha256,
            head_sha256=head_digest(model.head),
            settings=self.settings,
        )
        # A bundle keeps the head as it was given, so that the fusion file still fits it.
        self._given_files = model.files()
        self._tuned_paths: dict[str, str] = {}
        self.add_weights()

    @abstractmethod
    def add_weights(self) -> None:
        """Make `learned`, and copy whatever else training changes."""

    @property
    def defaults(self) -> FusionSettings:
        return FusionSettings()

    @property
    def cached_layers(self) -> tuple[int, ...]:
        """The last frozen blocks."""
        return self.head.taps.layers

    def condense(self, streams: Cached, variant: Variant) -> Cached:
        """Do once for an image whatever else training leaves unchanged."""
        return streams

    def calibrate(self, examples: Sequence[Cached], variant: Variant) -> None:
        """Set the fixed scales from a few images, before training."""

    def with_dropout(self, cached: Cached, share: float, random: np.random.Generator) -> Cached:
        """`cached`, with that share of the features hidden from the head."""
        raise NotImplementedError(f"{self.fusion_name} has no dropout")

    @abstractmethod
    def at_pixels(self, cached: Cached, variant: Variant, pixels: Tensor) -> Prediction:
        """The result at [n, 2] pixels (x, y) of one image, with gradients."""

    def features(self, streams: Cached, variant: Variant) -> list[Features]:
        return features_of(self, streams, variant)

    def tuned(self) -> dict[str, Tensor]:
        """The tensors of the backbone and head that this fusion replaces, by their names in the file."""
        tensors = dict(self.named_parameters()) | dict(self.named_buffers())
        return {name: tensors[path] for name, path in self._tuned_paths.items()}

    def stored(self) -> dict[str, Tensor]:
        return self.learned.state_dict(keep_vars=True) | self.tuned()

    def files(self) -> dict[str, bytes]:
        return self._given_files | {"fusion": fusion_to_bytes(self.record, self.stored())}


def features_of(model: HeadedBackbone, streams: Cached, variant: Variant) -> list[Features]:
    """The taps' features from their blocks' outputs, with the phases on the batch axis."""
    backbone, taps, rows = model.backbone, model.head.taps, variant.canvas[0] // variant.patch
    tokens = [backbone.final_norm(streams[i]) if taps.normed else streams[i] for i in taps.layers]
    return [Features(t[:, backbone.prefix :].unflatten(1, (rows, -1)), t[:, 0]) for t in tokens]


def sample_aligned(maps: Tensor, variant: Variant, pixels: Tensor) -> Tensor:
    """[K, n, C]: each phase's [K, C, h, w] map, upsampled and cropped, at [n, 2] pixels."""
    on_canvas = pixels + 0.5 + maps.new_tensor(variant.phases)[:, None]
    grid = 2 * on_canvas / maps.new_tensor(variant.canvas[::-1]) - 1
    return F.grid_sample(maps, grid[:, None], padding_mode="border", align_corners=False)[:, :, 0].mT


def zeroed(layer: nn.Linear | nn.Conv2d) -> Any:
    """A last layer that starts by changing nothing."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.zero_()
    return layer
