"""The traced model of a fusion, and the pieces that the baked forms share."""

import torch
from torch import Tensor, nn

from ....runtime.sizes import Size
from ...method.align import Align, bilinear_matrix
from ...method.baked import compact_labels
from ...method.variant import Variant
from ...vit.layers import Affine, Features
from ...vit.weights import Linear


class FusionStage(nn.Module):
    """The features of all views, phase-major, to an [N, C, h, w] map."""

    def __init__(self) -> None:
        super().__init__()
        self.resample: Align | None = None
        """Takes that map to the output's size, if it is not there yet."""


class FusedGraph(nn.Module):
    def __init__(
        self,
        variant: Variant,
        views: nn.Module,
        vit: nn.Module,
        stage: FusionStage,
        bounds: tuple[float, float] | None,
    ) -> None:
        super().__init__()
        self.wanted, self.bounds = variant.outputs, bounds
        self.views, self.vit, self.stage = views, vit, stage

    def encode(self, image: Tensor) -> list[Features]:
        by_tap = zip(*(self.vit(group) for group in self.views(image)), strict=True)
        return [Features(*map(torch.cat, zip(*groups, strict=True))) for groups in by_tap]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        maps, resample = self.stage(self.encode(image)), self.stage.resample
        if resample and "dense" not in self.wanted:
            return (compact_labels(resample.labels(maps), maps.shape[1]),)
        dense = resample(maps) if resample else maps
        outputs = {"dense": dense.float().clamp(*self.bounds) if self.bounds else dense.float()}
        if "labels" in self.wanted:
            outputs["labels"] = compact_labels(dense.argmax(dim=1), dense.shape[1])
        return tuple(outputs[name] for name in self.wanted)


class Resample(Align):
    """`Align` for one map, by [H, h] and [W, w] matrices to the image, and on to the output stride."""

    def __init__(self, rows: Tensor, columns: Tensor, variant: Variant, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        height, width = variant.output_size
        rows = bilinear_matrix(len(rows), height) @ rows
        columns = bilinear_matrix(len(columns), width) @ columns
        self.k, self.blocks, self.in_order = 1, (1, 1), True
        self.reach = [(int(used[0]), int(used[-1]) + 1) for used in (row.nonzero() for row in rows)]
        self.register_buffer("rows", rows.to(dtype))
        self.register_buffer("columns", columns.T.contiguous().to(dtype))


class AlignEach(nn.Module):
    """[K * N, C, h, w] maps to K aligned maps at the variant's stride."""

    def __init__(self, variant: Variant, map_size: Size, dtype: torch.dtype) -> None:
        super().__init__()
        self.aligners = nn.ModuleList(Align(variant, [phase], map_size, dtype) for phase in variant.phases)

    def forward(self, maps: Tensor) -> list[Tensor]:
        return [align(one) for align, one in zip(self.aligners, maps.chunk(len(self.aligners)), strict=True)]


def baked_linear(layer: nn.Linear, dtype: torch.dtype) -> Affine:
    return Affine(Linear(layer.weight.detach(), layer.bias.detach()), dtype)


def total(parts: list[Tensor]) -> Tensor:
    return sum(parts[1:], parts[0])
