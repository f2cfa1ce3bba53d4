"""Learned non-competitive reliability: each phase gets a gate of its own, where attention has a softmax."""

from torch import Tensor

from .attention import PhaseAttention

# Every gate may close at once, and the result is then the mean.
GATE_FLOOR = 1e-3


class LearnedReliability(PhaseAttention):
    fusion_name = "reliability"
    hidden = (256, 64)

    @staticmethod
    def weigh(scores: Tensor) -> Tensor:
        gates = scores.sigmoid() + GATE_FLOOR
        return gates / gates.sum(dim=0, keepdim=True)
