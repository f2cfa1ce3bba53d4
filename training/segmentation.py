"""What suits mIoU, for heads and fusions alike: weights for rare classes, and a soft IoU loss."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.runtime.errors import InputError

IOU_MEMORY = 20  # images
IOU_FLOOR = 5.0  # pixels: keeps the gradient of a class that is hardly seen in bounds


def check_recipe(class_balance: float | None, iou_weight: float | None, dropout: float | None) -> None:
    if not 0 <= (class_balance or 0) <= 1:
        raise InputError(f"--class-balance must be from 0 to 1; got {class_balance:g}.")
    check_weight("--iou-loss", iou_weight)
    if not 0 <= (dropout or 0) < 1:
        raise InputError(f"--dropout is a share from 0 to under 1, such as 0.3; got {dropout:g}.")


def check_weight(flag: str, weight: float | None) -> None:
    if not 0 <= (weight or 0) < math.inf:
        raise InputError(f"{flag} is a weight of 0 or more, such as 1; got {weight:g}.")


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


class SegmentationLoss:
    """Of one image's [n, C] logits and [n] classes."""

    def __init__(self, weights: Tensor, iou_weight: float) -> None:
        self._weights, self._iou_weight, self._iou = weights, iou_weight, IouLoss()

    def __call__(self, logits: Tensor, classes: Tensor) -> Tensor:
        classes = classes.long()
        loss = F.cross_entropy(logits.T[None], classes[None], self._weights, reduction="none").mean()
        return loss + self._iou_weight * self._iou(logits, classes) if self._iou_weight else loss
