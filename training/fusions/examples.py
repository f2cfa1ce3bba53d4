"""The training images at one size: their cached activations, and a sample of their labelled pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from phasebake.common.progress import Progress
from phasebake.data.datasets import VOID, Example, LabelledImages
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.trained import Cached, TrainedFusion
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.errors import InputError
from phasebake.runtime.geometry.framing import Framing

from ..segmentation import class_weights
from .cache import StreamCache

# Images past this are read from disk at each use.
MEMORY_BYTES = 1 << 30


class Item(NamedTuple):
    cached: Cached
    target: Tensor
    """[H, W]"""
    labelled: Tensor
    """The flat positions of its labelled pixels."""


class TrainingSet:
    def __init__(
        self, fusion: TrainedFusion, variant: Variant, data: LabelledImages, cache: StreamCache
    ) -> None:
        self._fusion, self.variant, self._data, self._cache = fusion, variant, data, cache
        self._entries: list[tuple[int, str]] = []
        self._kept: dict[int, Item] = {}
        self._room, self._class_pixels = MEMORY_BYTES, np.zeros(fusion.channels)

    def add(self, indices: Sequence[int], progress: Progress) -> None:
        """An image with no labelled pixel adds nothing."""
        for count, index in enumerate(indices):
            if count % math.ceil(len(indices) / 20) == 0:
                progress(f"Caching activations: image {count + 1} of {len(indices)}")
            image, target = resized_example(self._data[index], self.variant)
            if self._data.is_labelled(target).any():
                self._entries.append((index, self._cache.fill(image, self.variant)))
                if self._fusion.info.task == "segmentation":
                    self._class_pixels += np.bincount(target[target != VOID], minlength=self._fusion.channels)
        if not self._entries:
            raise InputError("No labelled pixel is left at this --size.")

    def class_weights(self, balance: float) -> Tensor:
        return self._fusion.pixel_mean.new_tensor(class_weights(self._class_pixels, balance))

    def __len__(self) -> int:
        return len(self._entries)

    @torch.no_grad()
    def __getitem__(self, position: int) -> Item:
        if position in self._kept:
            return self._kept[position]
        (index, key), device = self._entries[position], self._fusion.pixel_mean.device
        streams = {layer: stream.to(device) for layer, stream in self._cache.read(key, self.variant).items()}
        target = resized_example(self._data[index], self.variant).target
        labelled = np.flatnonzero(self._data.is_labelled(target)).astype(np.int32)
        cached = self._fusion.condense(streams, self.variant)
        item = Item(cached, torch.tensor(target, device=device), torch.tensor(labelled, device=device))
        size = sum(tensor.nbytes for tensor in (*cached.values(), item.target, item.labelled))
        if size <= self._room:
            self._kept[position], self._room = item, self._room - size
        return item


def resized_example(example: Example, variant: Variant) -> Example:
    """The image as `predict` fits it to the graph, and its labels on the ViT's view. Padding has none."""
    image, target = example
    fit = Framing((image.shape[0], image.shape[1]), variant.size, 1)
    padded = np.full(variant.size, VOID if target.dtype.kind == "i" else 0, target.dtype)
    padded[: fit.scaled[0], : fit.scaled[1]] = _nearest(target, fit.scaled)
    return Example(fit.apply(image), _nearest(padded, variant.view_size))


def _nearest(target: np.ndarray, size: Size) -> np.ndarray:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(size, target.shape, strict=True)
    )
    return target[np.ix_(rows, columns)]
