"""One phase a frame, in rotation, averaged over the last K frames."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .backends.session import Session, run_images
from .base.sizes import Size
from .bundle.manifest import ModelInfo
from .geometry.framing import Framing, check_dense_size
from .geometry.motion import cell_means, changed_cells, is_cut, stillness
from .geometry.resampling import argmax_labels
from .geometry.tiling import PATCH_REACH
from .images.frames import FrameLike, read_frame
from .result import Result, check_unit_length, choose_outputs, make_unit_length, restored


@dataclass(frozen=True)
class _Frame:
    cells: np.ndarray
    dense: np.ndarray


class Rolling:
    """One camera's stream, from `Predictor.rolling`. Call it with each frame in order, from one thread."""

    def __init__(
        self,
        model: ModelInfo,
        k: int,
        framing: Callable[[Size], Framing],
        session: Callable[[Size, int], Session],
        bit_depth: int | None,
    ) -> None:
        self._bit_depth = bit_depth
        self.outputs = ("dense", "labels") if model.task == "segmentation" else ("dense",)
        self._task, self._reach = model.task, PATCH_REACH * model.patch_size
        self._k, self._framing, self._session = k, framing, session
        self._frames: deque[_Frame] = deque()
        self._phase = 0
        self._size: Size | None = None

    def reset(self) -> None:
        """Forget the earlier frames, as a cut does."""
        self._frames.clear()
        self._phase = 0

    def __call__(
        self,
        frame: FrameLike,
        outputs: Sequence[str] | None = None,
        *,
        pixels: str | None = None,
        yuv: str | None = None,
        native_grid: bool = False,
        unit_length: bool = False,
    ) -> Result:
        names = choose_outputs(outputs, self.outputs)
        if unit_length:
            check_unit_length(self._task)
        image = read_frame(frame, pixels, yuv, self._bit_depth)
        framing = replace(self._framing(image.size), native=native_grid)
        at_once = outputs is not None or "labels" not in names
        if "dense" in names and at_once:
            check_dense_size(
                self._session(framing.graph, 0).graph.channels, framing, "labels" in self.outputs
            )
        self._take(framing, framing.apply(image))
        shape, maps = self._frames[-1].dense.shape, {}
        if "dense" in names or framing.resamples:
            maps["dense"] = np.empty(shape, np.float32)
        planes = self._mean_planes(maps.get("dense"))
        if "labels" in names:
            maps["labels"] = argmax_labels(planes, shape[0])
        else:
            deque(planes, maxlen=0)
        result = restored(framing, maps, names, at_once)
        if unit_length:
            make_unit_length(result)
        return result

    def _take(self, framing: Framing, framed: np.ndarray) -> None:
        cells = cell_means(framed)
        if framing.image != self._size or (self._frames and is_cut(cells, self._frames[-1].cells)):
            self.reset()
        self._size = framing.image
        if len(self._frames) == self._k:
            self._frames.popleft()  # before the run, which can then use its memory
        [maps] = run_images(self._session(framing.graph, self._phase), [framed], ["dense"])
        self._frames.append(_Frame(cells, maps["dense"]))
        self._phase = (self._phase + 1) % self._k

    def _weights(self) -> list[np.ndarray] | None:
        """An earlier frame counts only where it looked like this one. None where all count alike."""
        newest = self._frames[-1]
        changes = [changed_cells(frame.cells, newest.cells) for frame in self._frames]
        if not any(changed.any() for changed in changes):
            return None
        weights = np.stack([stillness(changed, self._reach, newest.dense.shape[1:]) for changed in changes])
        return list(weights / weights.sum(axis=0))

    def _mean_planes(self, out: np.ndarray | None) -> Iterator[np.ndarray]:
        """A channel at a time, so that each is summed and then read while it is in the CPU's cache."""
        maps, weights = [frame.dense for frame in self._frames], self._weights()
        own, term = np.empty_like(maps[0][0]), np.empty_like(maps[0][0])
        for channel, planes in enumerate(zip(*maps, strict=True)):
            mean = own if out is None else out[channel]
            if weights is None:
                np.copyto(mean, planes[0])
                for plane in planes[1:]:
                    mean += plane
                mean *= 1 / len(planes)
            else:
                np.multiply(planes[0], weights[0], out=mean)
                for plane, weight in zip(planes[1:], weights[1:], strict=True):
                    mean += np.multiply(plane, weight, out=term)
            yield mean
