"""A frame's way in and back, literally, as docs/reference/method.md states it. Never optimise it."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .variant import Variant


def picture_of(frames: Tensor, variant: Variant) -> Tensor:
    """uint8 frames as [N, H, W, 3] RGB of the variant's size, from 0 to 255 and not rounded."""
    return _picture(_planes(frames, variant.form.name), variant.form.yuv, variant)


def _picture(planes: list[Tensor], yuv: str | None, variant: Variant) -> Tensor:
    (height, width), size = variant.framing.scaled, variant.size
    scaled = [
        F.interpolate(plane[:, None].double(), (height, width), mode="bilinear", antialias=True)[:, 0]
        for plane in planes
    ]
    rgb = torch.stack(_from_yuv(scaled, yuv) if yuv else scaled, dim=-1).clamp(0, 255)
    padding = ((0, 0), (0, size[0] - height), (0, size[1] - width), (0, 0))
    # NumPy's reflection can go further than the picture is long, and torch's cannot.
    return torch.from_numpy(np.pad(rgb.numpy(), padding, "reflect"))


def _planes(frames: Tensor, pixels: str) -> list[Tensor]:
    """Red, green and blue, or Y, U and V."""
    if pixels == "nv12":
        height = frames.shape[1] * 2 // 3
        return [frames[:, :height], frames[:, height:, 0::2], frames[:, height:, 1::2]]
    if pixels == "yuyv":
        return [frames[..., 0], frames[:, :, 0::2, 1], frames[:, :, 1::2, 1]]
    order = (0, 0, 0) if pixels == "grey" else (2, 1, 0) if pixels.startswith("bgr") else (0, 1, 2)
    return [frames[..., channel] for channel in order]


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


def miscoloured(frames: Tensor, variant: Variant) -> Iterator[Tensor]:
    """The pictures that a graph would see with two channels swapped, the other matrix, or the other range."""
    form, planes = variant.form, _planes(frames, variant.form.name)
    if form.yuv:
        yield _picture([planes[0], planes[2], planes[1]], form.yuv, variant)
        matrix, dash, full = form.yuv.partition("-")
        yield _picture(planes, ("bt601" if matrix == "bt709" else "bt709") + dash + full, variant)
        yield _picture(planes, matrix if full else f"{matrix}-full", variant)
    elif form.name != "grey":
        yield _picture(planes[::-1], None, variant)


def misplaced(frames: Tensor, variant: Variant) -> Iterator[Tensor]:
    """The pictures of the frame moved by one of its pixels, each of four ways. Shared chroma stays."""
    planes = _planes(frames, variant.form.name)
    for axis, step in product((1, 2), (-1, 1)):
        length = planes[0].shape[axis]
        places = (torch.arange(length) + step).clamp(0, length - 1)
        moved = [one.index_select(axis, places) if one.shape[axis] == length else one for one in planes]
        yield _picture(moved, variant.form.yuv, variant)
