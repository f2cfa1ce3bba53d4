"""The shared stack, driven by a kind of head that the product does not have."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from phasebake.data.datasets import SegmentationData
from phasebake.exporter.method.variant import UNSHIFTED, Variant
from phasebake.exporter.model.fusions.trained import Prediction, features_of
from phasebake.exporter.model.sources import load_model
from phasebake.runtime.errors import CheckFailed
from phasebake.training.cache import ActivationCache
from phasebake.training.examples import TrainingSet
from phasebake.training.learner import ImageByImage
from phasebake.training.loop import train
from phasebake.training.recipes import TrainingRecipe

RECIPE = TrainingRecipe(steps=20, images_a_step=2, pixels_an_image=0, learning_rate=0.1)


class OnCrops(ImageByImage):
    """Corrects a frozen linear head from the image, on crops of 2 x 2 tokens."""

    def __init__(self, model):
        self.model, self.layers = model, model.head.taps.layers
        self.correction = nn.Conv2d(3, 3, 1, bias=False).requires_grad_(False)
        self.correction.weight.zero_()

    def extras(self, image, variant):
        return {"image": torch.tensor(image).permute(2, 0, 1)}

    def condense(self, streams, variant):
        return {"logits": self.model.head(features_of(self.model, streams, variant))[:, :3]}

    def start(self, images):
        return [self.correction.weight], []

    def predict(self, image, recipe, random):
        top, left = (random.integers(side // 14 - 1) for side in image.variant.size)
        coarse = F.interpolate(image.cached["logits"][..., top : top + 2, left : left + 2], scale_factor=14)
        rows, columns = (torch.arange(14 * first, 14 * first + 28) for first in (top, left))
        logits = coarse[0] + 10 * self.correction(image.cached["image"][:, rows][:, :, columns] / 255)
        return torch.cartesian_prod(rows, columns).flip(1), Prediction(logits.flatten(1).T)


@pytest.fixture
def images_for(tiny_backbone, tiny_head, scenes, tmp_path):
    model, data = load_model(tiny_backbone, tiny_head), SegmentationData(scenes / "images", scenes / "labels")

    def make(memory=0):
        cache = ActivationCache(tmp_path, model.backbone, torch.device("cpu"))
        images = TrainingSet(OnCrops(model), data, cache, memory)
        images.add(range(len(data)), lambda size: Variant(UNSHIFTED, size, 14), print)
        return images

    make.model = model
    return make


def test_a_new_kind_learns_and_memory_changes_nothing(images_for):
    first, *others = (images_for(memory) for memory in (0, 0, 1 << 30))
    losses = {train(images, RECIPE, print) for images in others}
    assert len(losses) == 1 and losses.pop() < 0.5 * train(first, TrainingRecipe(20, 2, 0, 0), print)
    assert first[0] is not first[0] and others[1][0] is others[1][0]


def test_nan_is_refused_in_the_loss_and_from_the_backbone(images_for, tmp_path):
    images = images_for()
    images.learner.correction.weight.fill_(np.nan)
    with pytest.raises(CheckFailed, match="at step 1"):
        train(images, RECIPE, print)
    for path in tmp_path.glob("*-block*"):
        path.unlink()
    next(images_for.model.backbone.blocks[0].parameters()).fill_(np.nan)
    with pytest.raises(CheckFailed, match=r"NaN or infinity on .*0\.png"):
        images_for()
