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
from ..split import HeldOutSplit, split_in_runs
from .decoder_learner import DecoderLearner
from .linear import LinearLearner, linear_recipe, recipe_for, train_linear_head, untrained_head
from .options import HeadOptions, HeldOutScores, TrainedHead

logger = logging.getLogger("phasebake")

# Chosen on held-out images: see docs/accuracy.md.
DECODER = TrainingRecipe(800, 6, 2048, 3e-3, dropout=0.2, class_balance=0.3, iou_weight=3)
LEAST_STEPS, STEPS_AN_IMAGE = 300, 20
# Each view's scale, and its shift in quarters of a patch. None is mirrored: left and right may be classes.
VIEWS = ((1, 0, 0), (1, 2, 2), (1, 2, 0), (1.2, 1, 1), (0.75, 3, 3), (1, 0, 2))
# Views are added only up to this, since many images need none.
MOST_TOKENS = 280_000
HOLD_OUT, MOST_HELD_OUT = 0.2, 24
CHECKS = 4
# The training on all the images has this share of the first's steps, and of its learning rate.
LAST_SHARE = 0.5


def train_decoder_head(
    cache: ActivationCache,
    data: LabelledImages,
    options: HeadOptions,
    changes: RecipeChanges,
    progress: Progress,
    split: HeldOutSplit | None = None,
) -> TrainedHead:
    """It gives a linear head, with a warning, unless the decoder scores better than that."""
    if len(labelled := labelled_indices(data)) < 2:
        logger.warning("A decoder needs a second labelled image to be checked on, so this head is linear.")
        return train_linear_head(cache, data, labelled, options, changes, progress)
    first, held_out = split or split_in_runs(
        labelled, min(math.ceil(HOLD_OUT * len(labelled)), MOST_HELD_OUT)
    )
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
    variants = [variant_for(view, size) for view in views for size in sizes.values()]
    cache.check_room(variants, decoder.layers, decoder.bytes_a_pixel)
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

    add_and_train_linear(first, linear_recipe(data, len(first), changes), "Linear stage")
    recipe, checks = _recipe(len(first), changes), []

    def check(step: int) -> None:
        if step * CHECKS % recipe.steps < CHECKS:
            checks.append((score(decoder.head()), step, copy.deepcopy(decoder.network.state_dict())))

    train(images, recipe, within("Decoder", progress), check)
    best_score, best_step, best_weights = max(checks, key=lambda found: found[:2])
    decoder.network.load_state_dict(best_weights)
    checked, count = decoder.head(), len(labelled)
    scores = HeldOutScores(len(held_out), best_score, score(checked.linear))
    last, others = _shortened(linear_recipe(data, count, changes)), sorted({*labelled} - {*first})
    loss = add_and_train_linear(others, last, "Linear stage, on all the images")
    if scores.decoder <= scores.linear:
        logger.warning("The decoder did no better on the held-out images, so this head is linear.")
        steps = linear_recipe(data, len(first), changes).steps + last.steps
        return TrainedHead(linear.head.cpu(), count, steps, loss, scores, checked.linear)
    last = _shortened(_recipe(count, changes), best_step / recipe.steps)
    loss = train(images, last, within("Decoder, on all the images", progress))
    return TrainedHead(decoder.head(), count, best_step + last.steps, loss, scores, checked)


def _shortened(recipe: TrainingRecipe, share: float = 1.0) -> TrainingRecipe:
    steps = math.ceil(LAST_SHARE * share * recipe.steps)
    return replace(recipe, steps=steps, learning_rate=LAST_SHARE * recipe.learning_rate)


def _recipe(images: int, changes: RecipeChanges) -> TrainingRecipe:
    steps = min(max(LEAST_STEPS, STEPS_AN_IMAGE * images), DECODER.steps)
    return recipe_for(images, replace(DECODER, steps=steps), changes)
