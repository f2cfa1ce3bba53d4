"""The training loop of a linear head."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.common.progress import Progress
from phasebake.exporter.method.variant import ZOOM
from phasebake.exporter.model.heads.linear import BATCH_NORM_EPS

from .features import Encoded

IMAGES_A_STEP = 8
PIXELS_AN_IMAGE = 2048
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 1e-2

Loss = Callable[[Tensor, Tensor], Tensor]
"""One image's [n, C] logits and [n] targets to a number."""


class Examples(Protocol):
    device: torch.device

    @property
    def moments(self) -> tuple[Tensor, Tensor]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Encoded: ...


class Trained(NamedTuple):
    weight: Tensor
    bias: Tensor
    batch_norm: Tensor
    loss: float
    """The mean over the last tenth of the steps."""


def train(
    examples: Examples,
    channels: int,
    loss: Loss,
    steps: int,
    dropout: float,
    random: np.random.Generator,
    progress: Progress,
) -> Trained:
    device, moments = examples.device, examples.moments
    mean, gain = moments[0].to(device), (moments[1].to(device) + BATCH_NORM_EPS).rsqrt()
    weight = torch.zeros(channels, len(mean), device=device, requires_grad=True)
    # Above zero, so that every depth bin starts on the live side of its ReLU. Softmax does not notice.
    bias = torch.full((channels,), 0.1, device=device, requires_grad=True)
    optimiser = torch.optim.AdamW([weight, bias], LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)

    def loss_of(example: Encoded) -> Tensor:
        drawn = torch.tensor(random.integers(len(example.points), size=PIXELS_AN_IMAGE), device=device)
        points, targets, folded = example.points[drawn], example.targets[drawn], weight * gain
        if dropout:
            folded = folded * gain.new_tensor(random.random(len(gain)) >= dropout) / (1 - dropout)
        logits = F.linear(example.tokens - mean, folded, bias)
        first = sample(logits, points)
        if example.zoomed is None:
            return loss(first, targets)
        tokens, chosen, weights = example.zoomed
        correction = correction_of(logits, F.linear(tokens - mean, folded, bias), chosen, weights)
        # The first pass is scored too: its doubts choose the tokens, though the correction hides it there.
        return loss(torch.cat([first, first + sample(correction, points)]), targets.repeat(2))

    queue: list[int] = []
    tenth = math.ceil(steps / 10)
    losses = []
    for step in range(steps):
        optimiser.zero_grad()
        total = torch.zeros((), device=device)
        for _ in range(IMAGES_A_STEP):
            queue = queue or random.permutation(len(examples)).tolist()
            share = loss_of(examples[queue.pop()]) / IMAGES_A_STEP
            share.backward()
            total += share.detach()
        optimiser.step()
        schedule.step()
        losses.append(total.item())
        if (step + 1) % tenth == 0:
            progress(f"Training: step {step + 1} of {steps}, loss {np.mean(losses[-tenth:]):.4f}")
    batch_norm = torch.stack([*moments, torch.ones_like(moments[0]), torch.zeros_like(moments[0])])
    return Trained(weight.detach().cpu(), bias.detach().cpu(), batch_norm, float(np.mean(losses[-tenth:])))


def sample(logits: Tensor, points: Tensor) -> Tensor:
    """[n, C]: what the bilinear upsampling of [rows, columns, C] logits holds at the points."""
    maps = logits.permute(2, 0, 1)[None]
    return F.grid_sample(maps, points[None, None], padding_mode="border", align_corners=False)[0, :, 0].T


def correction_of(logits: Tensor, looked: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """[2R, 2C, classes], from the first pass's logits and the chosen tokens'."""
    upsampled = F.interpolate(logits.permute(2, 0, 1)[None], scale_factor=ZOOM, mode="bilinear")
    guess = upsampled[0].flatten(1).T
    correction = torch.zeros_like(guess).index_put((chosen,), weights[:, None] * (looked - guess[chosen]))
    return correction.unflatten(0, upsampled.shape[2:])
