"""What a refined graph may get wrong, and what it may do differently and still be right."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...runtime.verify.agreement import relative_l2
from ..method.refinement import Refinement

# FP32 rounding can put margins this near each other in either order.
NEAR_TIE = 1e-4
_MOVES = ((1, -1, 0, 0), (-1, 1, 0, 0), (0, 0, 1, -1), (0, 0, -1, 1))


def correction_faults(correction: Tensor) -> list[Tensor]:
    """The error if the correction is dropped, and if it lands one candidate away in each direction."""
    return [-correction, *(F.pad(correction, move) - correction for move in _MOVES)]


def near_tie_error(refinement: Refinement, dense: Tensor) -> float:
    """How far the result moves if the candidates that nearly tie with the last chosen go the other way."""
    margins, order = refinement.margins.sort(stable=True)
    count = len(refinement.chosen)
    tied = torch.nonzero((margins - margins[count - 1]).abs() <= NEAR_TIE)[:, 0]
    if tied[-1] < count:
        return 0.0
    order[tied] = order[tied.flip(0)]
    other = refinement.base + refinement.on_output(refinement.correction(order[:count]))
    return relative_l2(other.numpy(), dense.numpy())
