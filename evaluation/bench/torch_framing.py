"""A frame's way in and its maps' way back, by the fastest means that we found in PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.exporter.method.baked import compact_labels
from phasebake.runtime.base.pixels import RGB, PixelForm
from phasebake.runtime.geometry.framing import Framing, output_size
from phasebake.runtime.geometry.resampling import Axis


class TorchFraming:
    def __init__(self, framing: Framing, form: PixelForm, device: torch.device) -> None:
        self.framing, self.form = framing, form
        held = output_size(framing.graph, framing.stride)
        self._rows, self._columns = (_Axis(*pair, device) for pair in zip(framing.axes, held, strict=True))
        self._to_rgb, self._offset = (
            torch.tensor(part, dtype=torch.float32, device=device)
            for part in form.to_rgb("".join(form.channels))
        )
        # NumPy's reflection can go further than the picture is long, and torch's cannot.
        self._reflections = {
            dim: torch.tensor(np.pad(np.arange(side), (0, padded - side), "reflect"), device=device)
            for dim, side, padded in zip((1, 2), framing.scaled, framing.graph, strict=True)
            if side < padded
        }

    def way_in(self, frames: Tensor, exact: bool) -> Tensor:
        """[N, H, W, 3] RGB of the graph's size. Unless `exact`, a CPU scales bytes, ten times as fast."""
        planes = [self._scaled(plane, exact or frames.is_cuda) for plane in self.form.planes(frames)]
        if self.form == RGB:
            (pictures,) = planes
        else:
            channels = torch.cat([plane.float() for plane in planes], dim=-1)
            pictures = (channels @ self._to_rgb).add_(self._offset).clamp_(0, 255)
        for dim, places in self._reflections.items():
            pictures = pictures.index_select(dim, places)
        return pictures

    def way_back(self, maps: dict[str, Tensor], outputs: Sequence[str]) -> dict[str, Tensor]:
        return {
            name: self._labels(maps["dense"]) if name == "labels" else self._resampled(maps[name].float())
            for name in outputs
        }

    def _scaled(self, plane: Tensor, as_floats: bool) -> Tensor:
        if plane.shape[1:3] == self.framing.scaled:
            return plane
        channels_last = (plane.float() if as_floats else plane).permute(0, 3, 1, 2)
        scaled = F.interpolate(channels_last, self.framing.scaled, mode="bilinear", antialias=True)
        return scaled.permute(0, 2, 3, 1)

    def _resampled(self, maps: Tensor) -> Tensor:
        if not self.framing.resamples:
            return maps[..., self._rows.crop, self._columns.crop]
        return self._rows.down(self._columns.down(maps.mT).mT)

    def _labels(self, logits: Tensor) -> Tensor:
        """The argmax of the resampled logits, which are needed only in cells whose corners differ."""
        rows, columns, coarse = self._rows, self._columns, _winners(logits, 1)
        if not self.framing.resamples:
            return coarse[:, rows.crop, columns.crop]
        labels = coarse.gather(2, columns.low.expand(*coarse.shape[:2], -1)).index_select(1, rows.low)
        edged = F.pad(coarse, (0, 1, 0, 1), "replicate")
        mixed = (coarse != edged[:, :-1, 1:]) | (coarse != edged[:, 1:, :-1]) | (coarse != edged[:, 1:, 1:])
        for image, cells in enumerate(mixed[:, rows.cells][:, :, columns.cells]):
            down, across = cells.nonzero(as_tuple=True)
            inside = torch.broadcast_tensors(rows.runs[:, None, down], columns.runs[None, :, across])
            ys, xs = (places.flatten() for places in inside)
            grid = torch.stack([columns.centres[xs], rows.centres[ys]], dim=-1)[None, None]
            scores = F.grid_sample(logits[image, None].float(), grid, "bilinear", "border", False)
            labels[image, ys, xs] = _winners(scores[0, :, 0], 0)
        return labels


class _Axis:
    """An `Axis` over `length` samples, on the device."""

    def __init__(self, axis: Axis, length: int, device: torch.device) -> None:
        self.crop = axis.crop
        self.low, self.runs = (torch.tensor(places, device=device) for places in (axis.low, axis.runs))
        self.cells = self.low[self.runs[0]]
        self.centres = torch.tensor((2 * (axis.low + axis.share) + 1) / length - 1).float().to(device)
        self._taps = torch.tensor(np.stack([axis.low, axis.high], axis=1), device=device)
        self._weights = torch.tensor(np.stack([1 - axis.share, axis.share], axis=1), device=device)

    def down(self, maps: Tensor) -> Tensor:
        """Each row as a weighted sum of two. That beats `interpolate` in either memory format."""
        *leading, height, width = maps.shape
        lines = maps.reshape(-1, width).contiguous()
        firsts = torch.arange(0, len(lines), height, device=maps.device)
        taps, weights = (
            (firsts[:, None, None] + self._taps).flatten(0, 1),
            self._weights.repeat(len(firsts), 1),
        )
        return F.embedding_bag(taps, lines, mode="sum", per_sample_weights=weights).view(*leading, -1, width)


def _winners(logits: Tensor, dim: int) -> Tensor:
    """On a CPU, `max` is ten times as fast as `argmax`. One logit gives label 1 where it is positive."""
    classes = logits.shape[dim]
    return compact_labels(logits.squeeze(dim) > 0 if classes == 1 else logits.max(dim).indices, classes)
