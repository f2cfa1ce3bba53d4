"""Released under this path. The code is in `training/fusions`."""

from ...training.fusions.fit_fusion import FittedFusion as FittedFusion
from ...training.fusions.fit_fusion import fit_fusion as fit_fusion
