"""The paper's controls: test-time shifts of the image around a K=1 graph."""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from phasebake.runtime.backends.session import Session
from phasebake.runtime.bundle.manifest import Graph, Phase
from phasebake.runtime.geometry.framing import Framing
from phasebake.runtime.geometry.resampling import Axis, argmax_labels, resample
from phasebake.runtime.images.frames import Frame

INTEGER_STEP = 4

Shifts = Callable[[np.ndarray], Sequence[Phase]]
"""From the images to their (dx, dy). The first is always (0, 0), so that some view covers every pixel."""


def integer_shifts(count: int) -> Shifts:
    """A square grid, whatever the patch size: the corners of a 4-pixel square for four views."""
    side = math.ceil(math.sqrt(count))
    cells = sorted(np.ndindex(side, side), key=lambda cell: (max(cell), -min(cell)))
    shifts = [(INTEGER_STEP * x, INTEGER_STEP * y) for y, x in cells[:count]]
    return lambda _: shifts


def random_shifts(count: int, patch: int) -> Shifts:
    """The pixels seed them: they differ by image, and repeat by run."""
    return lambda images: draw_shifts(count, patch, [zlib.crc32(images.tobytes())])


def draw_shifts(count: int, patch: int, seed: Sequence[int]) -> list[Phase]:
    """(0, 0), and then distinct offsets inside a patch."""
    cells = 1 + np.random.default_rng(seed).choice(patch * patch - 1, count - 1, replace=False)
    return [(0, 0), *((int(cell % patch), int(cell // patch)) for cell in cells)]


def moved(images: np.ndarray, shift: Phase) -> np.ndarray:
    """[..., H, W, C], reflected at the top and left, and cut as much at the bottom and right."""
    (dx, dy), (*batch, height, width, _) = shift, images.shape
    padded = np.pad(images, [*[(0, 0)] * len(batch), (dy, 0), (dx, 0), (0, 0)], "reflect")
    return np.ascontiguousarray(padded[..., :height, :width, :])


class ShiftedSession(Session):
    """Each pixel is the mean of the views that it is still inside."""

    def __init__(self, single: Session, shifts: Shifts) -> None:
        self._single, self._shifts = single, shifts
        self.backend, self.graph = single.backend, single.graph
        self.identity, self.where = single.identity, single.where

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        height, width = self.graph.size
        total = self._single.run(images, ["dense"])["dense"]
        views = np.ones(total.shape[2:], np.float32)
        for dx, dy in self._shifts(images)[1:]:
            dense = self._single.run(moved(images, (dx, dy)), ["dense"])["dense"]
            rows, columns = _moved_back(dy, height, dense.shape[2]), _moved_back(dx, width, dense.shape[3])
            if len(rows) and len(columns):
                total[..., : len(rows), : len(columns)] += resample(dense, rows, columns)
                views[: len(rows), : len(columns)] += 1
        total /= views
        return {
            name: total if name == "dense" else np.stack([argmax_labels(one, len(one)) for one in total])
            for name in outputs
        }

    def close(self) -> None:
        self._single.close()


class HostFramedSession(Session):
    """Stands for a graph that takes a camera's frames. Shifts act on what its ViT sees, and not on those."""

    def __init__(self, inner: Session, graph: Graph, stride: int) -> None:
        self._inner, self._framing = inner, Framing(graph.input_size, graph.size, stride)
        self.backend, self.graph = inner.backend, graph
        self.identity, self.where = inner.identity, inner.where

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        seen = np.stack([self._framing.apply(Frame.of(image, self.graph.form)) for image in images])
        maps = self._inner.run(seen, list({"dense", *outputs}))
        each = [self._framing.restore({n: maps[n][slot] for n in maps}, outputs) for slot in range(len(seen))]
        return {name: np.stack([one[name] for one in each]) for name in outputs}

    def close(self) -> None:
        self._inner.close()


def _moved_back(shift: int, side: int, samples: int) -> Axis:
    centres = np.arange(samples) + 0.5 + shift * samples / side
    return Axis.at(centres[centres < samples], samples)
