"""An image as the planes that it came in, so that nothing is converted or copied before it is scaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.pixels import FLOAT_NCHW, RGB, PixelForm
from ..base.sizes import Size
from ..errors import InputError
from .loading import ImageLike, check_pixels, load_image

_GREY = np.array([[0.299], [0.587], [0.114]], np.float32)
# A value that should be half way between two levels goes up, whichever way float error has moved it.
ROUND_UP = 0.5 + 2**-12


@dataclass(frozen=True)
class Frame:
    planes: dict[str, np.ndarray]
    """[h, w, channels] arrays with any strides, by their channels. The first has the frame's size."""
    form: PixelForm = RGB
    whole: np.ndarray | None = None
    """The one array of `form` that holds them all, if there is one."""

    @classmethod
    def of(cls, whole: np.ndarray, form: PixelForm = RGB) -> "Frame":
        planes = (plane[0] for plane in form.planes(whole[None]))
        return cls(dict(zip(form.channels, planes, strict=True)), form, whole)

    @classmethod
    def of_channels(cls, channels: dict[str, np.ndarray], form: PixelForm) -> "Frame":
        """From an [h, w] array for each channel, as a software decoder's y, u and v."""
        return cls({name: values[..., None] for name, values in channels.items()}, form)

    @classmethod
    def encode(cls, rgb: np.ndarray, form: PixelForm) -> "Frame":
        """As a camera of that form would give the picture."""
        if (frame := cls.of(rgb)).has_channels_of(form):
            return frame
        if form.yuv is None:
            return cls.of(_bytes(rgb @ _GREY), form)
        matrix, offset = form.to_rgb("yuv")
        inverse, (down, across) = np.linalg.inv(matrix).astype(np.float32), form.multiples
        values = rgb - offset.astype(np.float32)
        means = sum(values[y::down, x::across] for y in range(down) for x in range(across)) / (down * across)
        return cls({"y": _bytes(values @ inverse[:, :1]), "uv": _bytes(means @ inverse[:, 1:])}, form)

    @property
    def size(self) -> Size:
        height, width, _ = next(iter(self.planes.values())).shape
        return height, width

    @property
    def channels(self) -> dict[str, np.ndarray]:
        return {name: p[..., i] for names, p in self.planes.items() for i, name in enumerate(names)}

    def has_channels_of(self, form: PixelForm) -> bool:
        """So that `packed` needs no arithmetic."""
        if form.yuv:
            return form == self.form
        return set(form.channels[0]) - {"a"} <= set(self.channels)

    def packed(self, form: PixelForm, size: Size | None = None) -> np.ndarray:
        """The same channels as one array of `form`. At another `size`, each sample is the nearest one."""
        size = size or self.size
        if self.whole is not None and (form, size) == (self.form, self.size):
            return self.whole
        whole, own = np.full(form.shape(size), 255, np.uint8), self.channels
        for name, target in Frame.of(whole, form).channels.items():
            if (source := own.get(name)) is not None:  # alpha may be missing
                for axis in (axis for axis in (1, 0) if source.shape[axis] != target.shape[axis]):
                    source = source.take(_nearest(source.shape[axis], target.shape[axis]), axis)
                target[...] = source
        return whole


FrameLike = ImageLike | Frame | Sequence[np.ndarray]


def read_frame(image: Any, pixels: str | None, yuv: str | None, bit_depth: int | None) -> Frame:
    """What a user passed, in the form that they named."""
    if isinstance(image, Frame):
        return image
    form, planar = PixelForm.named(pixels or RGB.name, yuv), str(pixels).lower() == FLOAT_NCHW
    if form == RGB and not planar:
        return Frame.of(load_image(image, bit_depth))
    if form.name == "nv12" and isinstance(image, tuple | list):
        frame = _two_planes(image, form)
    elif not isinstance(image, np.ndarray):
        raise InputError(f"pixels={pixels!r} describes a NumPy array; got {type(image).__name__}.")
    elif planar:
        frame = _planar_floats(image)
    else:
        whole = image[..., None] if form.name == "grey" and image.ndim == 2 else image
        if whole.dtype != np.uint8 or form.size_of(whole.shape) is None:
            raise InputError(f"{form.name} pixels are uint8 {form.shape_text}; got {_described(image)}.")
        frame = Frame.of(whole, form)
    check_pixels(frame.size, "the frame")
    return frame


def _two_planes(planes: Sequence[Any], form: PixelForm) -> Frame:
    if len(planes) == 2 and all(isinstance(p, np.ndarray) and p.dtype == np.uint8 for p in planes):
        luma, chroma = planes
        if luma.ndim == 2 and luma.size and not any(side % 2 for side in luma.shape):
            pairs = luma.shape[0] // 2, luma.shape[1] // 2, 2
            if chroma.shape in (pairs, (pairs[0], luma.shape[1])):
                return Frame({"y": luma[..., None], "uv": chroma.reshape(pairs)}, form)
    given = ", ".join(map(_described, planes))
    raise InputError(f"nv12's two planes are uint8 H x W and H/2 x W, with H and W even; got {given}.")


def _planar_floats(image: np.ndarray) -> Frame:
    if image.dtype != np.float32 or image.ndim != 3 or len(image) != 3 or not image.size:
        raise InputError(f"{FLOAT_NCHW} pixels are float32 3 x H x W; got {_described(image)}.")
    if not 0 <= image.min() <= image.max() <= 255:
        raise InputError(f"{FLOAT_NCHW} pixels run from 0 to 255; got {image.min():g} to {image.max():g}.")
    return Frame.of_channels(dict(zip("rgb", _bytes(image), strict=True)), RGB)


def _described(array: Any) -> str:
    return f"{array.dtype} {array.shape}" if isinstance(array, np.ndarray) else type(array).__name__


def _bytes(values: np.ndarray) -> np.ndarray:
    return (values + ROUND_UP).clip(0, 255).astype(np.uint8)


def _nearest(source: int, target: int) -> np.ndarray:
    return np.arange(target) * source // target
