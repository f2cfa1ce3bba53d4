"""The losses, each on the chosen pixels of one image."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.exporter.model.fusions.trained import Prediction

from .recipes import TrainingRecipe

IOU_MEMORY = 20  # images
IOU_FLOOR = 5.0  # pixels: keeps the gradient of a class that is hardly seen in bounds
LEAST_DEPTH_SHARE = 1e-3  # of the true depth: a fusion's correction can give less than none
GRADIENT_STEP = 4
BOUNDARY_RADIUS = 3
BOUNDARY_MARGIN = 0.1


class Loss:
    """A recipe's losses, summed. `class_pixels` counts each class, and is None for depth."""

    def __init__(self, recipe: TrainingRecipe, class_pixels: np.ndarray | None) -> None:
        self._recipe, self._iou = recipe, IouLoss()
        self._weights = None if class_pixels is None else class_weights(class_pixels, recipe.class_balance)

    def __call__(self, pixels: Tensor, prediction: Prediction, target: Tensor) -> Tensor:
        recipe, values, truth = self._recipe, prediction.values, target[pixels[:, 1], pixels[:, 0]]
        if self._weights is None:
            return depth_loss(values[:, 0], truth, recipe.scale_forgiven, recipe.gradient_weight)
        classes, weights = truth.long(), values.new_tensor(self._weights)
        loss = F.cross_entropy(values.T[None], classes[None], weights, reduction="none").mean()
        if recipe.iou_weight:
            loss = loss + recipe.iou_weight * self._iou(values, classes)
        if recipe.boundary_weight:
            loss = loss + recipe.boundary_weight * boundary_loss(prediction, near_boundary(pixels, target))
        return loss


def class_weights(pixels: np.ndarray, balance: float) -> np.ndarray:
    """Each class's frequency to the power of minus `balance`, scaled so that the mean pixel weighs 1."""
    pixels = pixels.clip(min=1)
    weights = pixels**-balance
    return weights / np.average(weights, weights=pixels)


class IouLoss:
    """One minus the mean soft IoU of the recent images, with this image's part of its gradient.

    mIoU is a ratio of totals over a data set. One image's IoU would overrate a class that it barely holds.
    """

    def __init__(self) -> None:
        self._recent: Tensor | None = None

    def __call__(self, logits: Tensor, classes: Tensor) -> Tensor:
        """[n, C] and [n]"""
        said, truth = logits.T.softmax(dim=0), F.one_hot(classes, logits.shape[1]).T
        overlap = (said * truth).sum(dim=1)
        own = torch.stack([overlap, (said + truth).sum(dim=1) - overlap])
        seen = own.detach()
        self._recent = seen if self._recent is None else self._recent.lerp(seen, 1 / IOU_MEMORY)
        overlap, union = self._recent + (own - seen)
        return 1 - (overlap / (union + IOU_FLOOR)).mean()


def with_neighbours(pixels: Tensor, target: Tensor) -> Tensor:
    """The first half of [n, 2] pixels, then a pixel a little right of or below each, for `depth_loss`."""
    firsts = pixels[: len(pixels) // 2]
    steps = GRADIENT_STEP * F.one_hot(torch.arange(len(firsts), device=pixels.device) % 2, 2)
    return torch.cat([firsts, torch.minimum(firsts + steps, pixels.new_tensor(target.shape[::-1]) - 1)])


def depth_loss(depths: Tensor, metres: Tensor, scale_forgiven: float, gradient_weight: float) -> Tensor:
    """Eigen, Puhrsch and Fergus's error of log depth, plus that of its steps between neighbours."""
    known, truth = (metres > 0).float(), metres.where(metres > 0, 1)
    error = (depths.clamp(min=LEAST_DEPTH_SHARE * truth).log() - truth.log()) * known
    mean, mean_square = error.sum() / known.sum(), error.square().sum() / known.sum()
    loss = (mean_square - scale_forgiven * mean.square() + 1e-8).sqrt()
    if not gradient_weight:
        return loss
    (first, second), both = error.chunk(2), known.chunk(2)[1]
    return loss + gradient_weight * (((second - first).abs() * both).sum() / both.sum().clamp(min=1))


def near_boundary(pixels: Tensor, classes: Tensor) -> Tensor:
    """Which of [n, 2] pixels have another class in the square around them. Void is negative."""
    reach = torch.arange(-BOUNDARY_RADIUS, BOUNDARY_RADIUS + 1, device=pixels.device)
    rows = (pixels[:, 1, None, None] + reach[:, None]).clamp(0, classes.shape[0] - 1)
    columns = (pixels[:, 0, None, None] + reach).clamp(0, classes.shape[1] - 1)
    around, own = classes[rows, columns].flatten(1), classes[pixels[:, 1], pixels[:, 0], None]
    return ((around != own) & (around >= 0)).any(dim=1)


def boundary_loss(prediction: Prediction, band: Tensor) -> Tensor:
    """In the band, draw the fused value to the most confident phase and away from the least confident."""
    _, fused, by_phase, logits = prediction
    assert fused is not None and by_phase is not None and logits is not None
    confidence, pixel = logits.softmax(dim=-1).amax(dim=-1), torch.arange(len(fused), device=fused.device)
    to_best, to_worst = (
        F.cosine_similarity(fused, by_phase.detach()[phase, pixel], dim=-1)
        for phase in (confidence.argmax(dim=0), confidence.argmin(dim=0))
    )
    return ((BOUNDARY_MARGIN + to_worst - to_best).relu() * band).sum() / band.sum().clamp(min=1)
