"""The one training loop."""

import math

import numpy as np
import torch
from torch import Tensor

from phasebake.common.progress import Progress
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.fusions.trained import TrainedFusion
from phasebake.runtime.errors import CheckFailed

from ..segmentation import SegmentationLoss
from . import losses
from .examples import Item, TrainingSet
from .recipes import Recipe

CALIBRATION_IMAGES = 8
WEIGHT_DECAY = 1e-2
WARM_UP = 0.05


def train(
    fusion: TrainedFusion, examples: TrainingSet, recipe: Recipe, seed: int, progress: Progress
) -> float:
    """Returns the mean loss of the last tenth of the steps."""
    random, variant = np.random.default_rng(seed), examples.variant
    with torch.no_grad():
        spread = range(0, len(examples), math.ceil(len(examples) / CALIBRATION_IMAGES))
        fusion.calibrate([examples[position].cached for position in spread], variant)
    own, tuned = list(fusion.learned.parameters()), list(fusion.tuned().values())
    groups = [{"params": own}, {"params": tuned, "lr": recipe.tuned_share * recipe.learning_rate}]
    for tensor in (*own, *tuned):
        tensor.requires_grad_(True)
    optimiser = torch.optim.AdamW(groups, recipe.learning_rate, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: _rate((step + 1) / (recipe.steps + 1))
    )
    of_classes = SegmentationLoss(examples.class_weights(recipe.class_balance), recipe.iou_weight)
    queue: list[int] = []
    history: list[float] = []
    tenth = math.ceil(recipe.steps / 10)
    for step in range(1, recipe.steps + 1):
        total = torch.zeros((), device=fusion.pixel_mean.device)
        for _ in range(recipe.images_a_step):
            queue = queue or random.permutation(len(examples)).tolist()
            item = examples[queue.pop()]
            share = _loss(fusion, item, variant, recipe, of_classes, random) / recipe.images_a_step
            share.backward()
            total += share.detach()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        history.append(total.item())
        if not math.isfinite(history[-1]):
            raise CheckFailed(f"The loss became NaN or infinite at step {step}. No file was written.")
        if step % tenth == 0:
            progress(f"Training: step {step} of {recipe.steps}, loss {np.mean(history[-tenth:]):.4f}")
    for tensor in (*own, *tuned):
        tensor.requires_grad_(False)
    return float(np.mean(history[-tenth:]))


def _loss(
    fusion: TrainedFusion,
    item: Item,
    variant: Variant,
    recipe: Recipe,
    of_classes: SegmentationLoss,
    random: np.random.Generator,
) -> Tensor:
    drawn = torch.from_numpy(random.integers(len(item.labelled), size=recipe.pixels_an_image))
    flat, width = item.labelled[drawn].long(), variant.view_size[1]
    pixels, is_depth = torch.stack([flat % width, flat // width], dim=1), fusion.info.task == "depth"
    if is_depth:
        pixels = losses.with_neighbours(pixels, item.target)
    cached = fusion.with_dropout(item.cached, recipe.dropout, random) if recipe.dropout else item.cached
    prediction = fusion.at_pixels(cached, variant, pixels)
    targets = item.target[pixels[:, 1], pixels[:, 0]]
    if is_depth:
        return losses.depth_loss(prediction.values[:, 0], targets)
    loss = of_classes(prediction.values, targets)
    if recipe.boundary_weight:
        band = losses.near_boundary(pixels, item.target)
        loss = loss + recipe.boundary_weight * losses.boundary_loss(prediction, band)
    return loss


def _rate(done: float) -> float:
    return min(1.0, done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2
