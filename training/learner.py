"""What a kind of head or fusion gives to the loop. With a recipe, it is all that a new kind needs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.trained import Cached, Prediction

from .losses import with_neighbours
from .recipes import TrainingRecipe


class TrainingImage(NamedTuple):
    variant: Variant
    cached: Cached
    """What the learner made of it, with `condense` and `extras`."""
    target: Tensor
    """[H, W] on the variant's view."""
    labelled: Tensor
    """The flat positions of its labelled pixels."""

    def draw_pixels(self, recipe: TrainingRecipe, random: np.random.Generator) -> Tensor:
        """[n, 2] as (x, y)."""
        drawn = torch.from_numpy(random.integers(len(self.labelled), size=recipe.pixels_an_image))
        flat, width = self.labelled[drawn].long(), self.target.shape[1]
        pixels = torch.stack([flat % width, flat // width], dim=1)
        return with_neighbours(pixels, self.target) if recipe.gradient_weight else pixels


class Learner(ABC):
    layers: Sequence[int]
    """The frozen blocks whose outputs it reads."""
    bytes_a_pixel = 0
    """Of its `extras`."""

    def extras(self, image: np.ndarray, variant: Variant) -> dict[str, Tensor]:
        """Whatever else it needs of a uint8 image of the variant's size. It is kept on disk."""
        return {}

    @abstractmethod
    def condense(self, streams: Cached, variant: Variant) -> Cached:
        """From each block's [K, tokens, D] output, whatever else training leaves unchanged."""

    @abstractmethod
    def start(self, images: Sequence[TrainingImage]) -> tuple[list[Tensor], list[Tensor]]:
        """Set any fixed scales. Returns the tensors to train: its own, and those that it tunes."""

    @abstractmethod
    def predict_step(
        self, images: Sequence[TrainingImage], recipe: TrainingRecipe, random: np.random.Generator
    ) -> list[tuple[Tensor, Prediction]]:
        """For each image, [n, 2] labelled pixels of its own choice, and its result at them."""


class ImageByImage(Learner):
    """Its result on one image does not depend on the step's others, so only one is held at a time."""

    @abstractmethod
    def predict(
        self, image: TrainingImage, recipe: TrainingRecipe, random: np.random.Generator
    ) -> tuple[Tensor, Prediction]: ...

    def predict_step(
        self, images: Sequence[TrainingImage], recipe: TrainingRecipe, random: np.random.Generator
    ) -> list[tuple[Tensor, Prediction]]:
        return [self.predict(image, recipe, random) for image in images]
