"""What a refined graph may get wrong, and what it may do differently and still be right."""

import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.runtime.bundle.precisions import FP16
from phasebake.runtime.verify.agreement import relative_l2

from ..method.refinement import FADE, LEAST_FADE, Refinement

# FP32 rounding can swap doubts that differ by this share.
NEAR_TIE = 5e-5
# About the relative error of a first pass in FP16.
LOGIT_NOISE = 2.5e-3
HEADROOM = 1.5
_MOVES = ((1, -1, 0, 0), (-1, 1, 0, 0), (0, 0, 1, -1), (0, 0, -1, 1))


def correction_faults(correction: Tensor) -> list[Tensor]:
    """The error if the correction is dropped, and if it lands one candidate away in each direction."""
    return [-correction, *(F.pad(correction, move) - correction for move in _MOVES)]


def near_tie_error(refinement: Refinement, dense: Tensor) -> float:
    """How far the result moves if the candidates that nearly tie with the last chosen go the other way."""
    doubts, (chosen, _) = refinement.doubts, refinement.choose(refinement.doubts)
    reach = NEAR_TIE * (doubts[chosen[-1]] + LEAST_FADE / FADE)
    tied = (doubts - doubts[chosen[-1]]).abs() <= reach
    inside = torch.zeros_like(tied).index_fill(0, chosen, True)
    if not (tied & ~inside).any():
        return 0.0
    return _error_with(refinement, (doubts + tied * torch.where(inside, -reach, reach)).clamp(min=0), dense)


def choice_gain(refinement: Refinement, dense: Tensor) -> float:
    """How many times the usual gate leaves room for choosing and fading by rounded logits."""
    random = torch.Generator().manual_seed(0)
    noisy = [
        one + LOGIT_NOISE * one.square().mean().sqrt() * torch.randn(one.shape, generator=random)
        for one in refinement.maps
    ]
    return HEADROOM * _error_with(refinement, refinement.doubts_of(noisy), dense) / FP16.l2_gate


def _error_with(refinement: Refinement, doubts: Tensor, dense: Tensor) -> float:
    other = refinement.base + refinement.on_output(refinement.correction(doubts))
    return relative_l2(other.numpy(), dense.numpy())
