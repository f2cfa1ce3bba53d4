"""The learner of every trained fusion, and each one's recipe."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor

from phasebake.common.progress import Progress
from phasebake.data.datasets import LabelledImages
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.trained import Cached, Prediction, TrainedFusion
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.errors import InputError

from ..cache import ActivationCache
from ..examples import TrainingSet
from ..learner import ImageByImage, TrainingImage
from ..loop import train
from ..recipes import RecipeChanges, TrainingRecipe

_ATTENTION = TrainingRecipe(150, 4, 256, 1e-3)
_TUNING = TrainingRecipe(100, 1, 1024, 1e-3, tuned_share=0.01)
RECIPES = {
    "lattice": TrainingRecipe(400, 4, 4096, 3e-3, tuned_share=0.3),
    "attention": _ATTENTION,
    "reliability": _ATTENTION,
    "tuned-attention": _TUNING,
    "tuned-spatial": _TUNING,
    "gated-residual": TrainingRecipe(400, 4, 2048, 3e-3),
}
# Chosen on held-out video: see docs/accuracy.md.
SEGMENTATION_LATTICE = TrainingRecipe(400, 2, 2048, 3e-3, tuned_share=3, class_balance=0.3, iou_weight=1)
LATTICE_DROPOUT = 0.3
DEPTH_GRADIENT_WEIGHT = 0.5
CALIBRATION_IMAGES = 8
# Images past this are read from disk, and condensed, at each use.
MEMORY_BYTES = 1 << 30


def recipe_for(fusion: TrainedFusion, changes: RecipeChanges) -> TrainingRecipe:
    segments, recipe = fusion.info.task == "segmentation", RECIPES[fusion.fusion_name]
    if not segments and (changes.boundary_weight or changes.iou_weight or changes.class_balance):
        raise InputError("--boundary-loss, --iou-loss and --class-balance need a segmentation head.")
    if changes.boundary_weight and len(fusion.phases) == 1:
        raise InputError("--boundary-loss compares phases, so it needs a K above 1.")
    if changes.dropout and not (segments and fusion.settings.train_head):
        raise InputError("--dropout needs lattice, with a segmentation head that it trains.")
    if not segments:
        recipe = replace(recipe, gradient_weight=DEPTH_GRADIENT_WEIGHT)
    elif fusion.fusion_name == "lattice":
        recipe = replace(SEGMENTATION_LATTICE, dropout=LATTICE_DROPOUT if fusion.settings.train_head else 0)
    return changes.applied_to(recipe)


def train_fusion(
    fusion: TrainedFusion,
    cache: ActivationCache,
    data: LabelledImages,
    indices: Sequence[int],
    variant: Variant,
    recipe: TrainingRecipe,
    progress: Progress,
) -> tuple[int, float]:
    """`fusion` is of a model that the cache gave. Returns the count of images, and the last loss."""
    images = TrainingSet(FusionLearner(fusion.to(cache.device)), data, cache, MEMORY_BYTES)
    images.add(indices, lambda _: variant, progress)
    loss = train(images, recipe, progress)
    notes = asdict(recipe) | {"images": len(images), "size": format_size(variant.size)}
    fusion.record = fusion.record.model_copy(update={"training": notes})
    return len(images), loss


class FusionLearner(ImageByImage):
    def __init__(self, fusion: TrainedFusion) -> None:
        self._fusion, self.layers = fusion, fusion.cached_layers

    def condense(self, streams: Cached, variant: Variant) -> Cached:
        return self._fusion.condense(streams, variant)

    @torch.no_grad()
    def start(self, images: Sequence[TrainingImage]) -> tuple[list[Tensor], list[Tensor]]:
        few = [images[at] for at in range(0, len(images), math.ceil(len(images) / CALIBRATION_IMAGES))]
        self._fusion.calibrate([image.cached for image in few], few[0].variant)
        return list(self._fusion.learned.parameters()), list(self._fusion.tuned().values())

    def predict(
        self, image: TrainingImage, recipe: TrainingRecipe, random: np.random.Generator
    ) -> tuple[Tensor, Prediction]:
        pixels, cached = image.draw_pixels(recipe, random), image.cached
        if recipe.dropout:
            cached = self._fusion.with_dropout(cached, recipe.dropout, random)
        return pixels, self._fusion.at_pixels(cached, image.variant, pixels)
