"""The losses, each on the sampled pixels of one image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.exporter.model.fusions.trained import Prediction

NEAREST_DEPTH = 1e-2
GRADIENT_WEIGHT = 0.5
GRADIENT_STEP = 4
BOUNDARY_RADIUS = 3
BOUNDARY_MARGIN = 0.1


def with_neighbours(pixels: Tensor, target: Tensor) -> Tensor:
    """The first half of [n, 2] pixels, then a pixel a little right of or below each, for `depth_loss`."""
    firsts = pixels[: len(pixels) // 2]
    steps = GRADIENT_STEP * F.one_hot(torch.arange(len(firsts), device=pixels.device) % 2, 2)
    return torch.cat([firsts, torch.minimum(firsts + steps, pixels.new_tensor(target.shape[::-1]) - 1)])


def depth_loss(depths: Tensor, metres: Tensor) -> Tensor:
    """The RMS error of log depth, plus the error of its differences within each pair of neighbours."""
    known = (metres > 0).float()
    error = (depths.clamp(min=NEAREST_DEPTH).log() - metres.clamp(min=NEAREST_DEPTH).log()) * known
    (first, second), both = error.chunk(2), known.chunk(2)[1]
    gradient = ((second - first).abs() * both).sum() / both.sum().clamp(min=1)
    return (error.square().sum() / known.sum() + 1e-8).sqrt() + GRADIENT_WEIGHT * gradient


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
