"""The training images, as a learner sees them. They lie in the cache, so memory does not grow with them."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from phasebake.common.progress import Progress
from phasebake.data.datasets import VOID, Example, LabelledImages, SegmentationData
from phasebake.data.labels import upright_size
from phasebake.exporter.method.variant import Variant
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.errors import CheckFailed, InputError
from phasebake.runtime.geometry.framing import Framing

from .cache import ActivationCache
from .learner import Learner, TrainingImage


class TrainingSet(Sequence[TrainingImage]):
    """Up to `memory` bytes are kept, so that a costly `condense` is not repeated."""

    def __init__(
        self, learner: Learner, data: LabelledImages, cache: ActivationCache, memory: int = 0
    ) -> None:
        self.learner, self._data, self._cache, self._room = learner, data, cache, memory
        self._entries: list[tuple[Variant, dict[int, list[Path]], Path]] = []
        self._kept: dict[int, TrainingImage] = {}
        self.class_pixels = np.zeros(data.classes) if isinstance(data, SegmentationData) else None

    @torch.no_grad()
    def add(self, indices: Sequence[int], variant_for: Callable[[Size], Variant], progress: Progress) -> None:
        """`variant_for` is given each image's size. An image with no labelled pixel adds nothing."""
        data, cache, layers = self._data, self._cache, self.learner.layers
        variants = [variant_for(upright_size(data.pairs[index].image)) for index in indices]
        cache.check_room(variants, layers, self.learner.bytes_a_pixel)
        for count, (index, variant) in enumerate(zip(indices, variants, strict=True)):
            if count % math.ceil(len(indices) / 20) == 0:
                progress(f"Caching activations on {cache.device}: image {count + 1} of {len(indices)}")
            example = data[index]
            if not (labelled := data.is_labelled(example.target)).any():
                continue
            image, target = framed(example, labelled, variant)
            files = cache.fill(image, variant, layers)
            if not all(stream.isfinite().all() for stream in cache.streams(files).values()):
                raise CheckFailed(f"The backbone gives NaN or infinity on {data.pairs[index].image}.")
            rest = cache.keep(self.learner.extras(image, variant) | {"target": torch.from_numpy(target)})
            self._entries.append((variant, files, rest))
            if self.class_pixels is not None:
                self.class_pixels += np.bincount(target[target != VOID], minlength=len(self.class_pixels))
        if not self._entries:
            raise InputError("The images that are left to train on have no labelled pixel.")

    def for_learner(self, learner: Learner) -> "TrainingSet":
        """The images so far, for one that reads the same blocks and needs no other extras."""
        other = TrainingSet(learner, self._data, self._cache)
        other._entries, other.class_pixels = list(self._entries), self.class_pixels
        return other

    def __len__(self) -> int:
        return len(self._entries)

    @torch.no_grad()
    def __getitem__(self, position: int) -> TrainingImage:  # pyright: ignore[reportIncompatibleMethodOverride]
        if position in self._kept:
            return self._kept[position]
        variant, files, rest = self._entries[position]
        target, extras = self._cache.load(rest, "target")
        labelled = np.flatnonzero(self._data.is_labelled(target.cpu().numpy()))
        cached = self.learner.condense(self._cache.streams(files), variant) | extras
        image = TrainingImage(variant, cached, target, torch.from_numpy(labelled).to(target.device))
        if (size := sum(tensor.nbytes for tensor in (*cached.values(), target, labelled))) <= self._room:
            self._kept[position], self._room = image, self._room - size
        return image


def framed(example: Example, labelled: np.ndarray, variant: Variant) -> Example:
    """The image as `predict` fits it to the graph, and its labels on the ViT's view. Padding has none."""
    image, target = example
    framing = Framing(target.shape, variant.size, 1)
    height, width = (max(1, round(side * variant.scale)) for side in framing.scaled)
    view = np.full(variant.view_size, VOID if target.dtype.kind == "i" else 0, target.dtype)
    # Each pixel takes the nearest label, or else any inside it, so that shrinking keeps sparse ones.
    rows, columns = np.nonzero(labelled)
    view[_nearest(target.shape[0], height)[rows], _nearest(target.shape[1], width)[columns]] = target[
        labelled
    ]
    nearest = np.ix_(_nearest(height, target.shape[0]), _nearest(width, target.shape[1]))
    np.copyto(view[:height, :width], target[nearest], where=labelled[nearest])
    return Example(framing.apply(image), view)


def _nearest(pixels: int, others: int) -> np.ndarray:
    """For each pixel along a side, the one under its centre when that side has `others`."""
    return ((np.arange(pixels) + 0.5) * others / pixels).astype(int)
