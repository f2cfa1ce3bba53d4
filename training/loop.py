"""The one training loop: AdamW, with a warm-up and cosine decay."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from phasebake.common.progress import Progress
from phasebake.runtime.errors import CheckFailed

from .examples import TrainingSet
from .losses import Loss
from .recipes import TrainingRecipe

WEIGHT_DECAY = 1e-2
PATIENCE = 3  # tenths of the steps


def train(
    images: TrainingSet, recipe: TrainingRecipe, progress: Progress, merit: Callable[[], float] | None = None
) -> float:
    """Train the set's learner, and return the mean loss of the last tenth of the steps.

    `merit` scores it on held-out images, before training and after each tenth. Training then stops once
    that no longer rises, and leaves the weights that scored best.
    """
    own, tuned = images.learner.start(images)
    tensors, tenth = [*own, *tuned], math.ceil(recipe.steps / 10)
    steps, losses, merits, best = _steps(images, recipe, own, tuned), [], [], tensors
    while True:
        if merit:
            merits.append(merit())
            if (since_best := len(merits) - 1 - np.argmax(merits)) == 0:
                best = [tensor.detach().clone() for tensor in tensors]
            if since_best == PATIENCE:
                break
        if len(losses) == recipe.steps:
            break
        losses += islice(steps, tenth)
        progress(f"Training: step {len(losses)} of {recipe.steps}, loss {np.mean(losses[-tenth:]):.4f}")
    for tensor, kept in zip(tensors, best, strict=True):
        tensor.requires_grad_(False).copy_(kept)
    return float(np.mean(losses[-tenth:]))


def _steps(
    images: TrainingSet, recipe: TrainingRecipe, own: list[Tensor], tuned: list[Tensor]
) -> Iterator[float]:
    for tensor in (*own, *tuned):
        tensor.requires_grad_(True)
    groups = [{"params": own}, {"params": tuned, "lr": recipe.tuned_share * recipe.learning_rate}]
    optimiser = torch.optim.AdamW(groups, recipe.learning_rate, weight_decay=WEIGHT_DECAY)
    schedule = LambdaLR(optimiser, lambda step: _rate((step + 1) / (recipe.steps + 1), recipe.warm_up))
    random, loss_of = np.random.default_rng(recipe.seed), Loss(recipe, images.class_pixels)
    order = _epochs(len(images), random)
    for step in range(1, recipe.steps + 1):
        shares = []
        for image in (images[position] for position in islice(order, recipe.images_a_step)):
            pixels, prediction = images.learner.predict(image, recipe, random)
            share = loss_of(pixels, prediction, image.target) / recipe.images_a_step
            share.backward()
            shares.append(share.detach())
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        if not math.isfinite(loss := float(sum(shares))):
            raise CheckFailed(f"The loss became NaN or infinite at step {step}. No file was written.")
        yield loss


def _epochs(count: int, random: np.random.Generator) -> Iterator[int]:
    while True:
        yield from reversed(random.permutation(count).tolist())


def _rate(done: float, warm_up: float) -> float:
    return (done / warm_up if done < warm_up else 1.0) * (1 + math.cos(math.pi * done)) / 2
