"""Any nn.Module, traced as it is inside the shift and the alignment."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import ModelInfo
from phasebake.runtime.bundle.precisions import Precision

from ..calibration import Calibration
from ..checkpoints.adapters import with_layers_merged
from ..vit.plan import Plan, Stage
from .dense import DenseModel
from .outputs import checked_shape


class WrappedModule(DenseModel):
    """`canvas` is one that the module accepts: it is run there once, to learn its channels."""

    def __init__(self, module: nn.Module, info: ModelInfo, canvas: Size) -> None:
        # A copy, so that the caller's module keeps its mode, device and type.
        module = copy.deepcopy(module).cpu().float().eval().requires_grad_(False)
        self._shapes = {canvas: checked_shape(module, canvas, info)}
        super().__init__(info, self._shapes[canvas][1])
        self.module, self.traced = module, with_layers_merged(module)

    def forward(self, views: Tensor) -> Tensor:
        return as_maps(self.module(views))

    def bake_map(self, canvas: Size, plan: Plan) -> nn.Module:
        return _InPrecision(self.traced, plan.dtype)

    def map_size(self, canvas: Size) -> Size:
        if canvas not in self._shapes:
            self._shapes[canvas] = checked_shape(self.module, canvas, self.info)
        return self._shapes[canvas][2], self._shapes[canvas][3]

    def plans(self, precisions: Sequence[Precision], calibration: Calibration) -> dict[Precision, Plan]:
        # Nothing is known of the module's insides, so its exported graph is what gets tried for overflow.
        return {precision: Plan(precision, head=Stage(wide=True)) for precision in precisions}


class _InPrecision(nn.Module):
    def __init__(self, module: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.module = module if dtype == torch.float32 else copy.deepcopy(module).to(dtype)

    def forward(self, views: Tensor) -> Tensor:
        return as_maps(self.module(views.to(self.dtype)))


def as_maps(output: Tensor) -> Tensor:
    return output[:, None] if output.ndim == 3 else output
