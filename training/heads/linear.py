"""The linear head's learner and recipes. It trains at K=1, and then serves every K."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.common.progress import Progress
from phasebake.data.datasets import DepthData, LabelledImages, SegmentationData
from phasebake.exporter.families.backbone import Backbone
from phasebake.exporter.method.refinement import Refinement
from phasebake.exporter.method.variant import ZOOM, Variant
from phasebake.exporter.model.fusions.trained import Cached, Prediction, sample_aligned
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.depth import DepthHead
from phasebake.exporter.model.heads.head_file import TrainedOn
from phasebake.exporter.model.heads.segmentation import SegmentationHead
from phasebake.exporter.vit.layers import Taps

from ..cache import ActivationCache
from ..data import labelled_indices
from ..examples import TrainingSet
from ..learner import ImageByImage, TrainingImage
from ..loop import train
from ..recipes import RecipeChanges, TrainingRecipe
from .options import HeadOptions, TrainedHead

# Chosen on held-out video: see docs/accuracy.md.
SEGMENTATION = TrainingRecipe(600, 8, 2048, 3e-3, warm_up=0, dropout=0.3, class_balance=0.3, iou_weight=1)
DEPTH = TrainingRecipe(600, 8, 2048, 3e-3, warm_up=0, scale_forgiven=0.5)
LEAST_EPOCHS = 10
USUAL_BLOCKS = 4
# The blocks before the last count for less, since a head overfits to them, above all with few images.
EARLIER_GAIN, GAIN_AN_IMAGE = 0.3, 0.025
DEPTH_BINS = 64
DEPTH_UPSAMPLE = 4


def train_linear_head(
    cache: ActivationCache,
    data: LabelledImages,
    indices: Sequence[int],
    options: HeadOptions,
    changes: RecipeChanges,
    progress: Progress,
) -> TrainedHead:
    """For refinement, a first head chooses the zoomed tokens that a second trains on too."""
    chooser, count = None, len(labelled_indices(data, indices))
    if options.refine:
        first = train_linear_head(cache, data, indices, replace(options, refine=None), changes, progress)
        chooser = cache.model_with(first.head)
    learner = LinearLearner(cache.model_with(untrained_head(cache.backbone, data, options)), count, chooser)
    images, recipe = TrainingSet(learner, data, cache), linear_recipe(data, count, changes)
    images.add(indices, lambda own: options.variant_for(own, cache.backbone.patch), progress)
    loss = train(images, recipe, progress)
    return TrainedHead(learner.head.cpu(), count, recipe.steps, loss)


def linear_recipe(data: LabelledImages, images: int, changes: RecipeChanges) -> TrainingRecipe:
    return recipe_for(images, DEPTH if isinstance(data, DepthData) else SEGMENTATION, changes)


def recipe_for(images: int, usual: TrainingRecipe, changes: RecipeChanges) -> TrainingRecipe:
    """Many images get more than the usual steps."""
    steps = max(usual.steps, math.ceil(LEAST_EPOCHS * images / usual.images_a_step))
    return changes.applied_to(replace(usual, steps=steps))


class LinearLearner(ImageByImage):
    def __init__(self, model: HeadedBackbone, images: int, chooser: HeadedBackbone | None = None) -> None:
        assert isinstance(model.head, DepthHead | SegmentationHead)
        self.head, self.layers, self._chooser = model.head, model.head.taps.layers, chooser
        self._norm, self._prefix = model.backbone.final_norm, model.backbone.prefix
        self._width, self._earlier_gain = model.backbone.width, min(EARLIER_GAIN, GAIN_AN_IMAGE * images)

    def extras(self, image: np.ndarray, variant: Variant) -> dict[str, Tensor]:
        if not self._chooser:
            return {}
        found = Refinement(self._chooser, torch.tensor(image[None], device=self.head.weight.device), variant)
        chosen, weights = found.choose(found.doubts)
        taps = found.first_pass.second_pass(found.zoomed, chosen)
        zoomed = torch.cat([tap.patches[0, 0] for tap in taps], dim=-1)
        return {"zoomed": zoomed, "chosen": chosen, "weights": weights}

    def condense(self, streams: Cached, variant: Variant) -> Cached:
        tokens = torch.cat([self._norm(streams[layer][:, self._prefix :]) for layer in self.layers], dim=-1)
        return {"tokens": tokens.unflatten(1, variant.grid)}

    def start(self, images: Sequence[TrainingImage]) -> tuple[list[Tensor], list[Tensor]]:
        sums, count = self.head.weight.new_zeros(2, self.head.weight.shape[1], dtype=torch.float64), 0
        for image in images:
            tokens = image.cached["tokens"].flatten(0, 2).double()
            sums += torch.stack([tokens.sum(dim=0), tokens.square().sum(dim=0)])
            count += len(tokens)
        mean, mean_square = sums / count
        variance, gain = (mean_square - mean.square()).clamp(min=0), torch.ones_like(mean)
        gain[: -self._width] = self._earlier_gain
        self.head.batch_norm = torch.stack([mean, variance, gain, torch.zeros_like(mean)]).float()
        return [self.head.weight, self.head.bias], []

    def predict(
        self, image: TrainingImage, recipe: TrainingRecipe, random: np.random.Generator
    ) -> tuple[Tensor, Prediction]:
        pixels, cached, tokens = image.draw_pixels(recipe, random), image.cached, image.cached["tokens"]
        kept = tokens.new_tensor(random.random(tokens.shape[-1]) >= recipe.dropout) / (1 - recipe.dropout)
        folded = self.head.folded(kept)
        weight, bias = folded.weight.float(), folded.bias.float()
        logits = F.linear(tokens, weight, bias).permute(0, 3, 1, 2)
        values = sample_aligned(logits, image.variant, pixels)[0]
        if isinstance(self.head, DepthHead):
            return pixels, Prediction(self.head.to_depth(values.T[None, :, None]).flatten()[:, None])
        if "zoomed" not in cached:
            return pixels, Prediction(values)
        guess, chosen = F.interpolate(logits, scale_factor=ZOOM, mode="bilinear"), cached["chosen"]
        gaps = F.linear(cached["zoomed"], weight, bias).T - guess[0].flatten(1)[:, chosen]
        correction = torch.zeros_like(guess[0].flatten(1)).index_copy(1, chosen, cached["weights"] * gaps)
        refined = values + sample_aligned(correction.reshape(guess.shape), image.variant, pixels)[0]
        # The first pass is scored too: its doubts choose the tokens, though the correction hides it there.
        return pixels.repeat(2, 1), Prediction(torch.cat([values, refined]))


def untrained_head(
    backbone: Backbone, data: LabelledImages, options: HeadOptions
) -> DepthHead | SegmentationHead:
    taps = Taps(_blocks(backbone.depth, options.layers))
    source = TrainedOn(
        location=backbone.source.location,
        weights_sha256=backbone.source.weights_sha256,
        mean=backbone.mean,
        std=backbone.std,
        bit_depth=data.bit_depth,
    )
    rows = data.classes if isinstance(data, SegmentationData) else DEPTH_BINS
    # Above zero, so that every depth bin starts on the live side of its ReLU. Softmax does not notice.
    weight, bias = torch.zeros(rows, len(taps.layers) * backbone.width), torch.full((rows,), 0.1)
    if isinstance(data, SegmentationData):
        return SegmentationHead(weight, bias, None, taps, data.class_names, source, data.labelling)
    assert isinstance(data, DepthData)
    # The bins' weighted mean cannot reach its ends, so the range leaves room beyond the labels.
    metres = options.depth_range or (0.001, float(f"{1.1 * data.extent[1]:.3g}"))
    return DepthHead(weight, bias, None, taps, metres, upsample=DEPTH_UPSAMPLE, trained_on=source)


def _blocks(depth: int, last: int | None) -> tuple[int, ...]:
    """The `last` ones, or else the end of each quarter."""
    if last:
        return tuple(range(depth - last, depth))
    return tuple(sorted({math.ceil(depth * part / USUAL_BLOCKS) - 1 for part in range(1, USUAL_BLOCKS + 1)}))
