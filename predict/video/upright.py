"""A decoder's frames as a player shows them: in their own planes where a `Frame` holds those, or as RGB."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.errors import InputError
from phasebake.runtime.images.bit_depth import WHOLE, to_8_bits
from phasebake.runtime.images.frames import Frame

# As with images, cameras keep fewer bits in these.
_DEEP_FORMATS = ("gray16", "rgb48", "bgr48", "gbrp16")
# By FFmpeg's name: the form that has the same samples, and the channels of each of the decoder's planes.
_LAYOUTS = {
    "yuv420p": ("nv12", ("y", "u", "v")),
    "yuv422p": ("yuyv", ("y", "u", "v")),
    "nv12": ("nv12", ("y", "uv")),
    "yuyv422": ("yuyv", ("yc",)),  # "c" is u and v in turn
    "gray": ("grey", ("l",)),
}
# By FFmpeg's code. 2 is "unspecified", which it reads as BT.601 at any size.
_MATRICES = {1: "bt709", 2: "bt601", 5: "bt601", 6: "bt601"}
_FULL_RANGE = 2


class Decoded(NamedTuple):
    planes: Frame
    """Views of the decoder's memory, which they keep alive."""
    to_rgb: Callable[[], np.ndarray]
    """By FFmpeg. Call it from the thread that reads the frames."""


class Upright:
    """Frames turned and sized as the first: a stream may change size, and a file cannot."""

    def __init__(self, av: Any, first: Any, name: str, bit_depth: int | None) -> None:
        self._av, self._name = av, name
        self._width, self._height, self._bit_depth = first.width, first.height, bit_depth
        self._reformatter = av.video.reformatter.VideoReformatter()
        # A player shows the pixel (x, y) at (a x + c y, b x + d y): any quarter turn, mirrored or not.
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = [0] * 5 if matrix is None else np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        self._transposed = abs(b) > abs(a)
        self._steps = [-1 if step < 0 else 1 for step in ((b, c) if self._transposed else (d, a))]

    def pixel_aspect(self, stated: Fraction | None) -> Fraction:
        return Fraction(stated or 1) ** (-1 if self._transposed else 1)

    def __call__(self, frame: Any) -> np.ndarray | Decoded:
        own = _own_planes(frame) if (frame.width, frame.height) == (self._width, self._height) else None
        # After a quarter turn, 4:2:2 would share its chroma down and not across.
        if own is None or (self._transposed and own.form.name == "yuyv"):
            return self._to_rgb(frame)
        if self._transposed or -1 in self._steps:
            own = Frame({channels: self._turned(plane) for channels, plane in own.planes.items()}, own.form)
        return Decoded(own, partial(self._to_rgb, frame))

    def _to_rgb(self, frame: Any) -> np.ndarray:
        is_deep = frame.format.name.startswith(_DEEP_FORMATS)
        try:
            form = "rgb48le" if is_deep else "rgb24"
            pixels = self._reformatter.reformat(frame, self._width, self._height, form).to_ndarray()
        except self._av.FFmpegError as error:
            raise InputError(
                f"Cannot read {self._name}: PyAV {self._av.__version__} cannot convert its colours to RGB "
                f"(matrix {frame.colorspace}, transfer curve {frame.color_trc}), as with logarithmic "
                "footage. Upgrade PyAV, or convert the clip to BT.709."
            ) from error
        if is_deep:
            pixels = to_8_bits(pixels, self._bit_depth, self._name)
            self._bit_depth = self._bit_depth or WHOLE  # after one bright frame, a dark one is no doubt
        return np.ascontiguousarray(self._turned(pixels))

    def _turned(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels.swapaxes(0, 1) if self._transposed else pixels)[:: self._steps[0], :: self._steps[1]]


def _own_planes(frame: Any) -> Frame | None:
    """In the matrix and range by which FFmpeg would convert them. None where no form of ours has them."""
    layout = frame.format.name.replace("yuvj", "yuv")  # JPEG's are the same, at full range
    if layout not in _LAYOUTS or any(plane.line_size < 0 for plane in frame.planes):
        return None
    (name, channels), yuv = _LAYOUTS[layout], None
    if name != "grey":
        if frame.colorspace not in _MATRICES:
            return None
        is_full = frame.color_range == _FULL_RANGE or layout != frame.format.name
        yuv = _MATRICES[frame.colorspace] + ("-full" if is_full else "")
    form = PixelForm(name, yuv)
    if frame.height % form.multiples[0] or frame.width % form.multiples[1]:
        return None
    planes = {names: _view(plane, len(names)) for names, plane in zip(channels, frame.planes, strict=True)}
    return Frame.of(planes[channels[0]], form) if len(planes) == 1 else Frame(planes, form)


def _view(plane: Any, channels: int) -> np.ndarray:
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)
    return rows[:, : plane.width * channels].reshape(plane.height, plane.width, channels)
