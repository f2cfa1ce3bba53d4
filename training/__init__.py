"""Fit heads and fusions on a frozen backbone, and tune a bundle to a latency budget."""

from .fusions.fit_fusion import fit_fusion
from .heads.fit_head import fit
from .tuning.tune import tune

__all__ = ["fit", "fit_fusion", "tune"]
