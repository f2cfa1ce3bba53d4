"""Fit an image of any size into a graph, and bring the graph's maps back onto the image."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..base.pixels import RGB, PixelForm
from ..base.sizes import Size, format_size
from ..errors import InputError
from ..images.frames import Frame
from .resampling import Axis, resample, resample_labels
from .scaling import scale

MAX_DENSE_BYTES = 1 << 31


def is_tiled(sizing: str, frame: Size | None) -> bool:
    """Refuses a sizing that a graph with that `frame` cannot have."""
    if sizing not in ("resize", "tile"):
        raise InputError(f"The sizing must be resize or tile; got {sizing!r}.")
    if sizing == "tile" and frame:
        raise InputError("This bundle scales its frames, so it cannot tile. Export it without --frame.")
    return sizing == "tile"


def output_size(size: Size, stride: int) -> Size:
    return -(-size[0] // stride), -(-size[1] // stride)


def nearest_size(image: Size, sizes: Sequence[Size]) -> Size:
    """The size that changes the image's scale least and is least filled with padding."""

    def distance(size: Size) -> float:
        tighter, looser = sorted(math.log(side / own) for side, own in zip(size, image, strict=True))
        return abs(tighter) + (looser - tighter) / 2

    return min(sizes, key=distance)


def reflect_to(image: np.ndarray, size: Size) -> np.ndarray:
    """Pad the bottom and right."""
    if image.shape[:2] == size:
        return image
    return np.pad(image, ((0, size[0] - image.shape[0]), (0, size[1] - image.shape[1]), (0, 0)), "reflect")


@dataclass(frozen=True)
class Framing:
    """An image scaled to fill a graph's height or width, in its top left corner."""

    image: Size
    graph: Size
    stride: int
    native: bool = False
    """The maps stay on the graph's own grid, less the cells of its padding."""

    @property
    def grid(self) -> Size:
        """The size of the restored maps."""
        if not self.native:
            return output_size(self.image, self.stride)
        rows, columns = (max(1, round(self._covered(axis))) for axis in (0, 1))
        return rows, columns

    @property
    def cell_size(self) -> tuple[float, float]:
        """The image's pixels for each of theirs, down and across."""
        down, across = (self.image[a] / (self._covered(a) if self.native else self.grid[a]) for a in (0, 1))
        return down, across

    @property
    def scaled(self) -> Size:
        scale = min(self.graph[0] / self.image[0], self.graph[1] / self.image[1])
        return max(1, round(self.image[0] * scale)), max(1, round(self.image[1] * scale))

    @property
    def resamples(self) -> bool:
        """False where cropping the graph's maps is enough."""
        return self.image != self.graph and not all(axis.crop for axis in self.axes)

    def scale(self, image: np.ndarray | Frame) -> np.ndarray:
        """To RGB, which an array is already."""
        return scale(image if isinstance(image, Frame) else Frame.of(image), self.scaled)

    def apply(self, image: np.ndarray | Frame, form: PixelForm = RGB) -> np.ndarray:
        """The graph's input, in its form. A frame that is so already is not touched."""
        if isinstance(image, Frame) and self.image == self.graph and image.has_channels_of(form):
            return image.packed(form)
        return Frame.encode(reflect_to(self.scale(image), self.graph), form).packed(form)

    def restore(self, maps: Mapping[str, np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
        """The named maps on `grid`. Labels follow the logits, where `maps` has them."""
        if self.image == self.graph:
            return {name: maps[name] for name in names}
        return {
            name: resample_labels(maps[name], maps.get("dense"), *self.axes)
            if name == "labels"
            else resample(maps[name], *self.axes)
            for name in names
        }

    @property
    def axes(self) -> tuple[Axis, Axis]:
        """Where each row and column of `grid` is read in the graph's maps."""
        held = output_size(self.graph, self.stride)
        spans = self.grid if self.native else (self._covered(0), self._covered(1))
        rows, columns = map(_evenly, self.grid, spans, held)
        return rows, columns

    def _covered(self, axis: int) -> float:
        """How many of the graph's cells the image spans."""
        return output_size(self.graph, self.stride)[axis] * self.scaled[axis] / self.graph[axis]


@lru_cache(maxsize=16)
def _evenly(count: int, span: float, samples: int) -> Axis:
    return Axis.at((np.arange(count) + 0.5) * span / count, samples)


def check_dense_size(channels: int | None, framing: Framing, has_labels: bool) -> None:
    length = 4 * (channels or 0) * math.prod(framing.grid)
    if length > MAX_DENSE_BYTES:
        labels = 'Ask for labels alone (outputs=["labels"], or no --npy), or scale' if has_labels else "Scale"
        raise InputError(
            f"The dense map of a {format_size(framing.image)} image would take {length / 2**30:.1f} GiB; "
            f"the limit is 2 GiB. {labels} the image down, keep to the graph's grid (--native-grid), or "
            "export with a larger --output-stride."
        )
