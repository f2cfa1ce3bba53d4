"""The model that gets traced: images in, the K phases as one batch, the outputs out."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import ModelInfo

from .align import Align, aligner, baked_labels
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
    maps: Tensor, resample: Align | None, wanted: Sequence[str], bounds: tuple[float, float] | None = None
) -> tuple[Tensor, ...]:
    """From one map for each image. `resample` takes it to the output's size, if it is not there yet."""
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
        phases = variant.active_phases
        # A stride folds into the matrices only if nothing non-linear lies between the mean and it.
        on_view = replace(variant, size=variant.view_size, scale=1.0, stride=1)
        self.align = aligner(on_view if finish else variant, phases, map_size, dtype)
        spread = phases if "variance" in variant.outputs else ()
        self.align_each = nn.ModuleList(
            aligner(variant, [phase], map_size, torch.float32) for phase in spread
        )
        self.align_centre = aligner(variant, phases, map_size, torch.float32) if spread else None

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        maps = torch.cat([self.predict(views) for views in self.shift(image)])
        wanted, outputs = self.variant.outputs, {}
        if "dense" in wanted or self.finish:
            dense = self.align(maps)
            if self.finish:
                dense = self.finish(dense.float())
                if self.variant.resizes_output:
                    dense = F.interpolate(dense, size=self.variant.output_size, mode="bilinear")
            outputs["dense"] = dense.float()
            if "labels" in wanted:
                outputs["labels"] = compact_labels(baked_labels(dense), dense.shape[1])
        else:
            outputs["labels"] = compact_labels(self.align.labels(maps), maps.shape[1])
        if self.align_centre:
            centre, by_phase = self.align_centre(maps), maps.chunk(len(self.align_each))
            deviations = (align(one) - centre for align, one in zip(self.align_each, by_phase, strict=True))
            squares = [(deviation * deviation).sum(dim=1) for deviation in deviations]
            outputs["variance"] = sum(squares[1:], squares[0]) / len(squares)
        return tuple(outputs[name] for name in wanted)
