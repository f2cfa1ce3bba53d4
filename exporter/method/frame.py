"""A frame's way in and its maps' way back, literally, as docs/frames.md states them. Never optimise it."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from phasebake.runtime.base.pixels import PixelForm

from .variant import Variant


def picture_of(frames: Tensor, variant: Variant, form: PixelForm, swapped: bool = False) -> Tensor:
    """uint8 frames as [N, H, W, 3] RGB of the variant's size, from 0 to 255 and not rounded."""
    (height, width), size = variant.framing.scaled, variant.size
    planes = [
        F.interpolate(plane[:, None].double(), (height, width), mode="bilinear", antialias=True)[:, 0]
        for plane in _planes(frames, form.name, swapped)
    ]
    rgb = torch.stack(_from_yuv(planes, form.yuv) if form.yuv else planes, dim=-1).clamp(0, 255)
    padding = ((0, 0), (0, size[0] - height), (0, size[1] - width), (0, 0))
    # NumPy's reflection can go further than the picture is long, and torch's cannot.
    return torch.from_numpy(np.pad(rgb.numpy(), padding, "reflect"))


def _planes(frames: Tensor, pixels: str, swapped: bool) -> list[Tensor]:
    """Red, green and blue, or Y, U and V."""
    if pixels == "nv12":
        height = frames.shape[1] * 2 // 3
        y, u, v = frames[:, :height], frames[:, height:, 0::2], frames[:, height:, 1::2]
    elif pixels == "yuyv":
        y, u, v = frames[..., 0], frames[:, :, 0::2, 1], frames[:, :, 1::2, 1]
    else:
        order = (0, 0, 0) if pixels == "grey" else (2, 1, 0) if pixels.startswith("bgr") else (0, 1, 2)
        return [frames[..., channel] for channel in (order[::-1] if swapped else order)]
    return [y, v, u] if swapped else [y, u, v]


def _from_yuv(planes: list[Tensor], coding: str) -> list[Tensor]:
    y, u, v = planes
    kr, kb = (0.2126, 0.0722) if coding.startswith("bt709") else (0.299, 0.114)
    if coding.endswith("-full"):
        y, u, v = y / 255, (u - 128) / 255, (v - 128) / 255
    else:
        y, u, v = (y - 16) / 219, (u - 128) / 224, (v - 128) / 224
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    green = (y - kr * red - kb * blue) / (1 - kr - kb)
    return [255 * red, 255 * green, 255 * blue]


def on_frame(maps: Tensor, rows: Tensor, columns: Tensor, variant: Variant) -> Tensor:
    """[C, h, w] maps of the padded picture, as [C, n] at those elements of the frame's own grid."""
    framing = variant.framing
    y, x = (
        2 * (places.double() + 0.5) / framing.grid[axis] * framing.scaled[axis] / variant.size[axis] - 1
        for axis, places in enumerate((rows, columns))
    )
    grid = torch.stack([x, y], dim=-1)[None, None].to(maps.dtype)
    return F.grid_sample(maps[None], grid, padding_mode="border", align_corners=False)[0, :, 0]


def among_near_labels(logits: Tensor, rows: Tensor, columns: Tensor, variant: Variant) -> Tensor:
    """[C, n] to add to the logits there: 0 for each of the four nearest labels, and else minus infinity."""
    wins = torch.zeros_like(logits).scatter(0, logits.argmax(dim=0, keepdim=True), 1)
    return (on_frame(wins, rows, columns, variant) > 0).log()


def misreadings(frames: Tensor, variant: Variant) -> Iterator[Tensor]:
    """The pictures that a graph would see with two channels swapped, the other matrix, or the other range."""
    form = variant.form
    if variant.is_framed and form.name != "grey":
        yield picture_of(frames, variant, form, swapped=True)
    if form.yuv:
        matrix, dash, full = form.yuv.partition("-")
        other = "bt601" if matrix == "bt709" else "bt709"
        for coding in (other + dash + full, matrix if full else f"{matrix}-full"):
            yield picture_of(frames, variant, PixelForm(form.name, coding))
