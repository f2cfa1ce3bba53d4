"""A linear segmentation head."""

from torch import Tensor

from phasebake.runtime.bundle.manifest import Labelling

from ...vit.layers import Taps
from .head_file import TrainedOn
from .linear import LinearHead


class SegmentationHead(LinearHead):
    task = "segmentation"

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        batch_norm: Tensor | None,
        taps: Taps,
        class_names: tuple[str, ...] | None = None,
        trained_on: TrainedOn | None = None,
        labelling: Labelling | None = None,
    ) -> None:
        super().__init__(weight, bias, batch_norm, taps)
        self.channels, self.class_names, self.trained_on = len(weight), class_names, trained_on
        self.labelling = labelling
