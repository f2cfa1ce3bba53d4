"""How a decoder head is fitted: on some of the images, against its linear stage on the rest, then on all."""

import copy
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from phasebake.common.progress import Progress, no_progress, within
from phasebake.data.datasets import LabelledImages
from phasebake.data.labels import upright_size
from phasebake.exporter.method.variant import Variant
from phasebake.exporter.model.headed import HeadedBackbone
from phasebake.exporter.model.heads.head import Head
from phasebake.runtime.base.sizes import Size

from ..cache import ActivationCache
from ..data import held_out_scorer, labelled_indices
from ..examples import TrainingSet
from ..held_out import held_out_statistics
from ..loop import train
from ..recipes import RecipeChanges, TrainingRecipe
from ..split import split_in_runs
from .decoder_learner import DecoderLearner
from .linear import LinearLearner, linear_recipe, train_linear_head, untrained_head
from .options import HeadOptions, HeldOutScores, TrainedHead

logger = logging.getLogger("phasebake")

# Chosen on held-out images: see docs/accuracy.md.
DECODER = TrainingRecipe(800, 6, 2048, 3e-3, dropout=0.2, class_balance=0.3, iou_weight=1)
LEAST_STEPS, LEAST_EPOCHS, STEPS_AN_IMAGE = 300, 10, 20
# Each view's scale, and its shift in quarters of a patch. None is mirrored: left and right may be classes.
VIEWS = ((1, 0, 0), (0.75, 1, 1), (1.2, 2, 2), (1, 2, 1), (0.6, 3, 3), (0.9, 0, 2))
# Views are added only up to this, since many images need none.
MOST_TOKENS = 240_000
HOLD_OUT, MOST_HELD_OUT = 0.2, 24
CHECKS = 4
# The training on all the images has this share of the first's steps, and of its learning rate.
LAST_SHARE = 0.5


def train_decoder_head(
    cache: ActivationCache,
    data: LabelledImages,
    indices: Sequence[int],
    options: HeadOptions,
    changes: RecipeChanges,
    progress: Progress,
) -> TrainedHead:
    """It gives a linear head, with a warning, unless the decoder scores better than that."""
    labelled = labelled_indices(data, indices)
    if len(labelled) < 2:
        logger.warning("A decoder needs a second labelled image to be checked on, so this head is linear.")
        return train_linear_head(cache, data, indices, options, changes, progress)
    first, held_out = split_in_runs(labelled, min(math.ceil(HOLD_OUT * len(labelled)), MOST_HELD_OUT))
    patch, scorer = cache.backbone.patch, held_out_scorer(data)
    sizes = {index: upright_size(data.pairs[index].image) for index in labelled}

    def variant_for(view: tuple[float, int, int], own: Size) -> Variant:
        scale, across, down = view
        shift = across * patch // 4, down * patch // 4
        return replace(options, scale=scale * options.scale).variant_for(own, patch, shift)

    tokens = sum(math.prod(variant_for(VIEWS[0], size).grid) for size in sizes.values())
    views = VIEWS[: max(1, MOST_TOKENS // tokens)]
    model = cache.model_with(untrained_head(cache.backbone, data, options))
    linear, decoder = LinearLearner(model, len(labelled)), DecoderLearner(model, changes.seed)
    cache.check_room([variant_for(view, size) for view in views for size in sizes.values()], decoder.layers)
    images = TrainingSet(decoder, data, cache)

    def add_and_train_linear(added: Sequence[int], recipe: TrainingRecipe, stage: str) -> float:
        for number, view in enumerate(views, 1):
            images.add(added, partial(variant_for, view), within(f"View {number} of {len(views)}", progress))
        return train(images.for_learner(linear), recipe, within(stage, progress))

    def score(head: Head) -> float:
        scored, plain = HeadedBackbone(cache.cpu_backbone, head), partial(variant_for, VIEWS[0])
        rows = [
            held_out_statistics(scored, plain(sizes[i]), scorer, [i], cache, no_progress) for i in held_out
        ]
        return scorer.score(np.concatenate(rows))

    usual, recipe = linear_recipe(data, len(first), changes), changes.applied_to(_recipe(len(first)))
    add_and_train_linear(first, usual, "Linear stage")
    linear_score, checks = score(decoder.head().linear), []

    def check(step: int) -> None:
        if step * CHECKS % recipe.steps < CHECKS:
            checks.append((score(decoder.head()), step, copy.deepcopy(decoder.network.state_dict())))

    train(images, recipe, within("Decoder", progress), check)
    best_score, best_step, best_weights = max(checks, key=lambda found: found[:2])
    scores, last = HeldOutScores(len(held_out), best_score, linear_score), _last(usual, usual.steps)
    loss = add_and_train_linear(held_out, last, "Linear stage, on all the images")
    if best_score <= linear_score:
        logger.warning("The decoder did no better on the held-out images, so this head is linear.")
        return TrainedHead(linear.head.cpu(), len(labelled), usual.steps + last.steps, loss, scores)
    decoder.network.load_state_dict(best_weights)
    loss = train(images, last := _last(recipe, best_step), within("Decoder, on all the images", progress))
    return TrainedHead(decoder.head(), len(labelled), best_step + last.steps, loss, scores)


def _last(recipe: TrainingRecipe, steps: int) -> TrainingRecipe:
    return replace(
        recipe, steps=math.ceil(LAST_SHARE * steps), learning_rate=LAST_SHARE * recipe.learning_rate
    )


def _recipe(images: int) -> TrainingRecipe:
    usual = min(max(LEAST_STEPS, STEPS_AN_IMAGE * images), DECODER.steps)
    return replace(DECODER, steps=max(usual, math.ceil(LEAST_EPOCHS * images / DECODER.images_a_step)))
