"""The model that gets traced: images in, the K phases as one batch, the outputs out."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import ModelInfo

from .align import AlignEach, CropAlign, Separable, aligner, baked_labels, total
from .variant import Variant


class Shift(nn.Module):
    """Normalise and pad once; each view is a slice. Gives groups of [phases * N, 3, Hp, Wp] views."""

    gain: Tensor
    offset: Tensor

    def __init__(self, info: ModelInfo, variant: Variant) -> None:
        super().__init__()
        self.variant = variant
        mean, std = (torch.tensor(v, dtype=torch.float64).view(3, 1, 1) for v in (info.mean, info.std))
        self.register_buffer("gain", (1 / (255 * std)).float())
        self.register_buffer("offset", (-mean / std).float())

    def normalised(self, image: Tensor) -> Tensor:
        """Of uint8 [N, H, W, 3] or float32 [N, 3, H, W] images."""
        # Cast first: TensorRT does not transpose uint8.
        planes = image if image.is_floating_point() else image.float().permute(0, 3, 1, 2)
        return planes * self.gain + self.offset

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.views(self.normalised(image))

    def views(self, pixels: Tensor) -> list[Tensor]:
        phases, group = self.variant.active_phases, self.variant.phases_at_once
        (height, width), (canvas_height, canvas_width) = self.variant.view_size, self.variant.canvas
        dxs, dys = zip(*phases, strict=True)
        left, top = max(dxs), max(dys)
        if self.variant.view_size != self.variant.size:
            pixels = F.interpolate(pixels, size=(height, width), mode="bilinear")
        padding = (left, canvas_width - width - min(dxs), top, canvas_height - height - min(dys))
        padded = F.pad(pixels, padding, mode="reflect")
        views = [
            padded[:, :, top - dy : top - dy + canvas_height, left - dx : left - dx + canvas_width]
            for dx, dy in phases
        ]
        return [torch.cat(views[start : start + group]) for start in range(0, len(views), group)]


def compact_labels(labels: Tensor, classes: int) -> Tensor:
    # TensorRT converts to uint8 only from a float.
    return labels.float().to(torch.uint8) if classes <= 256 else labels.int()


def outputs_of(
    maps: Tensor,
    resample: Separable | CropAlign | None,
    wanted: Sequence[str],
    bounds: tuple[float, float] | None = None,
) -> tuple[Tensor, ...]:
    """`resample` makes one map of the output's size for each image, if `maps` are not that yet."""
    if resample and "dense" not in wanted:
        return (compact_labels(resample.labels(maps), maps.shape[1]),)
    dense = resample(maps) if resample else maps
    outputs = {"dense": dense.float().clamp(*bounds) if bounds else dense.float()}
    if "labels" in wanted:
        outputs["labels"] = compact_labels(baked_labels(dense), dense.shape[1])
    return tuple(outputs[name] for name in wanted)


class Baked(nn.Module):
    """`predict` maps views to maps of `map_size`. Returns the variant's outputs, in its order."""

    def __init__(
        self,
        info: ModelInfo,
        variant: Variant,
        predict: nn.Module,
        map_size: Size,
        dtype: torch.dtype,
        finish: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.variant, self.predict, self.finish = variant, predict, finish
        self.shift = Shift(info, variant)
        # A stride folds into the matrices only if nothing non-linear lies between the mean and it.
        on_view = replace(variant, size=variant.view_size, scale=1.0, stride=1)
        self.align = aligner(on_view if finish else variant, variant.active_phases, map_size, dtype)
        self.variance = _Variance(variant, map_size) if "variance" in variant.outputs else None

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        maps = torch.cat([self.predict(views) for views in self.shift(image)])
        wanted = [name for name in self.variant.outputs if name != "variance"]  # which comes last
        if self.finish:
            dense = self.finish(self.align(maps).float())
            if self.variant.resizes_output:
                dense = F.interpolate(dense, size=self.variant.output_size, mode="bilinear")
            outputs = outputs_of(dense, None, wanted)
        else:
            outputs = outputs_of(maps, self.align, wanted)
        return (*outputs, self.variance(maps)) if self.variance else outputs


class _Variance(nn.Module):
    def __init__(self, variant: Variant, map_size: Size) -> None:
        super().__init__()
        self.each = AlignEach(variant, map_size, torch.float32)
        self.centre = aligner(variant, variant.active_phases, map_size, torch.float32)

    def forward(self, maps: Tensor) -> Tensor:
        centre = self.centre(maps)
        deviations = (one - centre for one in self.each.in_turn(maps))
        squares = [(deviation * deviation).sum(dim=1) for deviation in deviations]
        return total(squares) / len(squares)
