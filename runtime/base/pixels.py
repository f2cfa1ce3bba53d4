"""The forms in which a camera or a decoder gives its pixels. docs/reference/runtime.md describes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError, spell_choices
from .sizes import Size, format_size

UINT8_NHWC, FLOAT_NCHW = "uint8-nhwc", "float-nchw"
# The channels of each plane. "l" is grey.
_CHANNELS = {
    **{name: (name,) for name in ("rgb", "bgr", "rgba", "bgra")},
    "grey": ("l",),
    "nv12": ("y", "uv"),
    "yuyv": ("y", "uv"),
}
INPUT_FORMS = (UINT8_NHWC, FLOAT_NCHW, *_CHANNELS)
YUV_CODINGS = ("bt709", "bt601", "bt709-full", "bt601-full")
# The shares of red and blue in luma.
_LUMA = {"bt709": (0.2126, 0.0722), "bt601": (0.299, 0.114)}
_WITHOUT_YUV = {"r": (1, 0, 0), "g": (0, 1, 0), "b": (0, 0, 1), "a": (0, 0, 0), "l": (1, 1, 1)}


@dataclass(frozen=True)
class PixelForm:
    name: str = "rgb"
    yuv: str | None = None

    def __post_init__(self) -> None:
        if self.name not in _CHANNELS:
            raise InputError(
                f"The form of the pixels must be {spell_choices(INPUT_FORMS)}; got {self.name!r}."
            )
        if is_yuv(self.name) and self.yuv not in YUV_CODINGS:
            given = "" if self.yuv is None else f"; got {self.yuv!r}"
            raise InputError(
                f"{self.name} pixels do not show their matrix and range, so give --yuv (in Python, yuv=): "
                f"{spell_choices(YUV_CODINGS)}{given}."
            )
        if not is_yuv(self.name) and self.yuv is not None:
            raise InputError(f"--yuv (in Python, yuv=) is for nv12 and yuyv, and not for {self.name}.")

    @classmethod
    def named(cls, name: str, yuv: str | None = None) -> "PixelForm":
        """Of an `--input`. Both of the plain ones are RGB."""
        name = str(name).lower()
        return cls("rgb" if name in (UINT8_NHWC, FLOAT_NCHW) else name, yuv and str(yuv).lower())

    def __str__(self) -> str:
        return f"{self.name} ({self.yuv})" if self.yuv else self.name

    @property
    def channels(self) -> tuple[str, ...]:
        return _CHANNELS[self.name]

    @property
    def shape_text(self) -> str:
        texts = {"nv12": "3H/2 x W, with H and W even", "yuyv": "H x W x 2, with W even", "grey": "H x W"}
        return texts.get(self.name) or f"H x W x {len(self.name)}"

    @property
    def multiples(self) -> Size:
        """A frame's height and width are multiples of these, since neighbours share their chroma."""
        return {"nv12": (2, 2), "yuyv": (1, 2)}.get(self.name, (1, 1))

    def shape(self, size: Size) -> tuple[int, ...]:
        """Of one frame's bytes."""
        if any(side % multiple for side, multiple in zip(size, self.multiples, strict=True)):
            sides = "height and width" if self.name == "nv12" else "width"
            raise InputError(f"{self.name} frames have an even {sides}; got {format_size(size)}.")
        if self.name == "nv12":
            return size[0] * 3 // 2, size[1]
        return *size, 2 if self.name == "yuyv" else len(self.channels[0])

    def size_of(self, shape: tuple[int, ...]) -> Size | None:
        """The inverse of `shape`, or None if no frame has it."""
        if len(shape) < 2 or not all(shape):
            return None
        size = (shape[0] * 2 // 3 if self.name == "nv12" else shape[0]), shape[1]
        whole = not any(side % multiple for side, multiple in zip(size, self.multiples, strict=True))
        return size if whole and self.shape(size) == shape else None

    def planes(self, frames: Any) -> tuple[Any, ...]:
        """Of a batch, as an array or a tensor: an [N, h, w, channels] view of each plane."""
        if self.name == "nv12":
            height, width = frames.shape[1] * 2 // 3, frames.shape[2]
            return frames[:, :height, :, None], frames[:, height:].reshape(-1, height // 2, width // 2, 2)
        if self.name == "yuyv":
            return frames[..., :1], frames[..., 1].reshape(-1, frames.shape[1], frames.shape[2] // 2, 2)
        return (frames,)

    def to_rgb(self, channels: str) -> tuple[np.ndarray, np.ndarray]:
        """A matrix and an offset: these channels add `values @ matrix + offset` to red, green and blue."""
        if self.yuv is None:
            return np.array([_WITHOUT_YUV[name] for name in channels], float), np.zeros(3)
        standard, _, full = self.yuv.partition("-")
        red, blue = _LUMA[standard]
        green = 1 - red - blue
        black, luma, chroma = (0, 1, 2) if full else (16, 255 / 219, 2 * 255 / 224)
        rows = {
            "y": luma * np.ones(3),
            "u": chroma * (1 - blue) * np.array([0, -blue / green, 1]),
            "v": chroma * (1 - red) * np.array([1, -red / green, 0]),
        }
        matrix = np.array([rows[name] for name in channels])
        return matrix, -np.array([black if name == "y" else 128 for name in channels]) @ matrix


def is_yuv(name: str) -> bool:
    return "y" in _CHANNELS.get(name, ())


RGB = PixelForm()
