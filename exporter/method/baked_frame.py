"""A baked model inside a frame: the camera's bytes in, and maps on the frame's grid out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from phasebake.runtime.base.pixels import RGB
from phasebake.runtime.geometry.resampling import Axis
from phasebake.runtime.geometry.scaling import triangle

from .align import baked_labels, total
from .baked import compact_labels
from .variant import Variant

# Bytes are centred first. That is exact in FP16, and halves all that the products then round.
MIDDLE = 128


class BakedFrame(nn.Module):
    """Returns the variant's outputs, in its order. `bake` makes the model of an unframed variant."""

    def __init__(
        self, variant: Variant, bake: Callable[[Variant], nn.Module], channels: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        framing, self.wanted, self.channels = variant.framing, variant.outputs, channels
        self.same_grid, self.dtype = framing.image == framing.graph, dtype
        self.keeps_near = variant.keeps_to_near_labels(channels)
        # Even a crop is of the logits, since TensorRT takes uint8 labels only as an output.
        self.held = self.wanted if self.same_grid else ("dense", *({"variance"} & {*self.wanted}))
        self.way_in = WayIn(variant, dtype)
        self.model = bake(replace(variant, frame=None, form=RGB, outputs=self.held))
        self.rows, self.columns = _Reader(framing.axes[0], -2), _Reader(framing.axes[1], -1)

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        maps = dict(zip(self.held, self.model(self.way_in(frames)), strict=True))
        return tuple(maps[name] if self.same_grid else self._back(name, maps) for name in self.wanted)

    def _back(self, name: str, maps: dict[str, Tensor]) -> Tensor:
        if name != "labels":
            return self._read(maps[name])
        logits = maps["dense"]
        labels = self._labels(logits) if self.keeps_near else baked_labels(self._read(logits))
        return compact_labels(labels, self.channels)

    def _read(self, maps: Tensor) -> Tensor:
        wide = self.columns(maps, maps)
        return self.rows(wide, wide)

    def _labels(self, logits: Tensor) -> Tensor:
        """Of the four nearest labels, the one with the largest resampled logit.

        So four logits a pixel are resampled, however many classes there are.
        """
        logits = logits.to(self.dtype)  # as they were computed, so that no wider copy is held
        best, steps = logits.argmax(dim=1).int(), (-1, 0, 1)
        near = {(y, x): _moved(_moved(best, y, 1), x, 2) for y in steps for x in steps}
        # Each cell's logit for the label of each of its neighbours.
        logit = {
            step: logits.gather(1, labels[:, None].long())[:, 0].float() for step, labels in near.items()
        }
        wide = {(y, x): self.columns(logit[y, x], logit[y, x - 1]) for y in steps for x in (0, 1)}
        (top, winner), *others = (
            (self.rows(wide[y, x], wide[y - 1, x]), self.rows.first(self.columns.first(near[y, x])))
            for y in (0, 1)
            for x in (0, 1)
        )
        for score, labels in others:
            top, winner = torch.maximum(top, score), torch.where(score > top, labels, winner)
        return winner


def _moved(maps: Tensor, step: int, axis: int) -> Tensor:
    """Each cell's neighbour, or itself at the edge."""
    length = maps.shape[axis]
    places = (torch.arange(length, device=maps.device) + step).clamp(0, length - 1)
    return maps.index_select(axis, places) if step else maps


class _Reader(nn.Module):
    """An `Axis`, by gathers. Matrices would multiply every channel by mostly zeros."""

    low: Tensor
    high: Tensor
    share: Tensor

    def __init__(self, axis: Axis, dim: int) -> None:
        super().__init__()
        self.dim, self.crop = dim, axis.crop
        self.register_buffer("low", torch.tensor(axis.low))
        self.register_buffer("high", torch.tensor(axis.high))
        self.register_buffer("share", torch.tensor(axis.share[:, None] if dim == -2 else axis.share))

    def first(self, maps: Tensor) -> Tensor:
        """The sample at or before each output."""
        if self.crop:
            return maps.narrow(self.dim, self.crop.start, len(self.low))
        return maps.index_select(self.dim, self.low)

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        low = self.first(before)
        return low if self.crop else low + self.share * (after.index_select(self.dim, self.high) - low)


class WayIn(nn.Module):
    """Frames to float32 [N, 3, H, W] RGB of the variant's size."""

    offset: Tensor

    def __init__(self, variant: Variant, dtype: torch.dtype) -> None:
        super().__init__()
        self.form, self.dtype = variant.form, dtype
        planes = self.form.planes(np.empty((1, *self.form.shape(variant.framing.image)), np.uint8))
        self.planes = nn.ModuleList(
            _Plane(variant, channels, plane.shape[1:3], dtype)
            for channels, plane in zip(self.form.channels, planes, strict=True)
        )
        matrix, offset = self.form.to_rgb("".join(self.form.channels))
        self.register_buffer(
            "offset", torch.tensor(offset + MIDDLE * matrix.sum(axis=0)).float().view(3, 1, 1)
        )

    def forward(self, frames: Tensor) -> Tensor:
        pixels = frames.permute(0, 2, 3, 1) if frames.is_floating_point() else frames
        # Cast first: TensorRT does not slice uint8.
        planes = self.form.planes(pixels.to(self.dtype) - MIDDLE)
        terms = [plane(values) for plane, values in zip(self.planes, planes, strict=True)]
        return total([*terms, self.offset]).clamp(0, 255)


class _Plane(nn.Module):
    """[N, h, w, channels] to what it adds to RGB. TensorRT has no antialiased Resize, hence the products."""

    rows: Tensor | None
    columns: Tensor | None
    to_rgb: Tensor

    def __init__(self, variant: Variant, channels: str, size: tuple[int, ...], dtype: torch.dtype) -> None:
        super().__init__()
        rows, columns = (
            _scale_and_pad(*sides, dtype)
            for sides in zip(size, variant.framing.scaled, variant.size, strict=True)
        )
        self.register_buffer("rows", rows)
        self.register_buffer("columns", None if columns is None else columns.T.contiguous())
        matrix = variant.form.to_rgb(channels.rstrip("a"))[0]
        self.register_buffer("to_rgb", torch.tensor(matrix).float()[..., None, None])

    def forward(self, plane: Tensor) -> Tensor:
        if self.rows is not None:  # first, so that the channels are parted on fewer rows
            plane = (self.rows @ plane.flatten(2)).unflatten(2, plane.shape[2:])
        planar = plane[..., : len(self.to_rgb)].permute(0, 3, 1, 2)
        scaled = (planar if self.columns is None else planar @ self.columns).float()
        return total(
            [scaled[:, index : index + 1] * shares for index, shares in enumerate(self.to_rgb.unbind())]
        )


def _scale_and_pad(source: int, scaled: int, padded: int, dtype: torch.dtype) -> Tensor | None:
    """[padded, source] weights, or None where they would only copy."""
    if source == scaled == padded:
        return None
    (taps, weights), matrix = triangle(source, scaled), np.zeros((scaled, source))
    np.add.at(matrix, (np.arange(scaled)[:, None], taps), weights)
    return torch.tensor(np.pad(matrix, ((0, padded - scaled), (0, 0)), "reflect")).to(dtype)
