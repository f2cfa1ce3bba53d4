"""The other end of feed.cpp: one process, which runs many calls through both headers."""

from dataclasses import dataclass

import numpy as np

from phasebake.runtime import Result
from phasebake.runtime.base.pixels import FLOAT_NCHW, YUV_CODINGS, PixelForm
from phasebake.runtime.images.frames import Frame

FORMS = ("rgb", "bgr", "rgba", "bgra", "grey", "nv12", "yuyv", FLOAT_NCHW)
OUTPUTS = ("labels", "dense", "variance")


@dataclass(frozen=True)
class Camera:
    """How a picture lies in memory."""

    form: str = "rgb"
    yuv: str | None = None
    gap: int = 0
    """Bytes between rows."""
    chroma_gap: int | None = None
    """Likewise for NV12's second plane, which then has a buffer of its own."""

    def array(self, rgb):
        """As Python takes it."""
        if self.form == FLOAT_NCHW:
            return np.maximum(rgb.transpose(2, 0, 1) - 0.4, 0).astype(np.float32)
        form = PixelForm(self.form, self.yuv)
        return Frame.encode(rgb, form).packed(form)

    def planes(self, rgb):
        """Each one's stride and bytes, which end with its last row."""
        array = self.array(rgb)
        rows = [
            row.tobytes() for row in (array.reshape(-1, rgb.shape[1]) if self.form == FLOAT_NCHW else array)
        ]
        parts = [(rows, self.gap)]
        if self.form == "nv12" and self.chroma_gap is not None:
            parts = [(rows[: len(rgb)], self.gap), (rows[len(rgb) :], self.chroma_gap)]
        return [(len(rows[0]) + gap, (b"\xff" * gap).join(part)) for part, gap in parts]


class Feed:
    def __init__(self, process, predictor):
        self.process, self.predictor = process, predictor

    def __call__(self, shots, names=None, native=False, short=None):
        """For (camera, rgb) pairs: Python's results, and those of each header or else its refusal.

        `short` is the output, or the number of the plane, whose buffer lacks its last byte.
        """
        names = names or self.predictor.outputs
        expected = [
            self.predictor(camera.array(rgb), names, pixels=camera.form, yuv=camera.yuv, native_grid=native)
            for camera, rgb in shots
        ]
        lengths = [
            sum(getattr(result, name).nbytes for result in expected) - (short == name) if name in names else 0
            for name in OUTPUTS
        ]
        self._send(int(native), *lengths, len(shots))
        for camera, rgb in shots:
            self._send(*rgb.shape[:2], FORMS.index(camera.form), (None, *YUV_CODINGS).index(camera.yuv))
            planes = camera.planes(rgb)
            if isinstance(short, int):
                planes[short] = planes[short][0], planes[short][1][:-1]
            for stride, data in [*planes, (0, b"")][:2]:
                self._send(stride, len(data))
                self.process.stdin.write(data)
        self.process.stdin.flush()
        return expected, [self._answer(expected, names) for _ in ("C++", "C")]

    def _send(self, *numbers):
        self.process.stdin.write(" ".join(map(str, numbers)).encode() + b"\n")

    def _answer(self, expected, names):
        line = self.process.stdout.readline().decode()
        assert line, "feed has ended"
        if not line[0].isdigit():
            return line
        grids = np.array(line.split(), float).reshape(-1, 4)
        maps = [{} for _ in expected]
        for name in filter(names.__contains__, OUTPUTS):
            for own, result, grid in zip(maps, expected, grids, strict=True):
                like = getattr(result, name)
                values = np.frombuffer(self.process.stdout.read(like.nbytes), like.dtype)
                own[name] = values.reshape(*like.shape[:-2], int(grid[0]), int(grid[1]))
        return [Result(own, tuple(grid[2:])) for own, grid in zip(maps, grids, strict=True)]
