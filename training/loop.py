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
from .learner import ImageByImage
from .losses import Loss
from .recipes import TrainingRecipe

WEIGHT_DECAY = 1e-2


def train(
    images: TrainingSet,
    recipe: TrainingRecipe,
    progress: Progress,
    after_step: Callable[[int], None] = lambda step: None,
) -> float:
    """Train the set's learner, and return the mean loss of the last tenth of the steps."""
    own, tuned = images.learner.start(images)
    losses, tenth = [], math.ceil(recipe.steps / 10)
    for step, loss in enumerate(_steps(images, recipe, own, tuned), 1):
        losses.append(loss)
        after_step(step)
        if step % tenth == 0:
            progress(f"Training: step {step} of {recipe.steps}, loss {np.mean(losses[-tenth:]):.4f}")
    for tensor in (*own, *tuned):
        tensor.requires_grad_(False)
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
    order, learner = _epochs(len(images), random), images.learner
    for step in range(1, recipe.steps + 1):
        shares, at_once = [], 1 if isinstance(learner, ImageByImage) else recipe.images_a_step
        for _ in range(recipe.images_a_step // at_once):
            some = [images[position] for position in islice(order, at_once)]
            predicted = zip(learner.predict_step(some, recipe, random), some, strict=True)
            total = torch.stack([loss_of(*at_pixels, image.target) for at_pixels, image in predicted]).sum()
            (total / recipe.images_a_step).backward()
            shares.append(total.detach() / recipe.images_a_step)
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
