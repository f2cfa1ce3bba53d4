"""Flicker: how much a result changes when the image moves by less than a patch. It needs no labels."""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from phasebake.common.text import printable
from phasebake.runtime.bundle.manifest import Phase, Task
from phasebake.runtime.geometry.resampling import Axis, argmax_labels, resample, resample_labels
from phasebake.runtime.images.loading import load_image
from phasebake.runtime.predictor import Predictor
from phasebake.runtime.result import Result, lengths_of

from .. import metrics
from .report import FLICKER
from .scoring import Scorer, finite, key_of_files
from .shifts import draw_shifts, moved

# Three views give three pairs. With one pair, an image's rank would depend much on its one shift.
VIEWS = 3


class FlickerScorer(Scorer):
    headline = FLICKER
    layout = "unlabelled"

    def __init__(self, images: Sequence[Path], task: Task) -> None:
        self.images, self.count, self.task = images, len(images), task
        self.key = key_of_files(images, FLICKER)

    def output(self, held: tuple[str, ...]) -> str:
        return "labels" if "labels" in held else "dense"

    def statistics(self, predictor: Predictor, indices: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        for index in range(self.count) if indices is None else indices:
            yield self._measure(predictor, self.images[index])

    def summary(self, total: np.ndarray) -> dict[str, float]:
        return metrics.mean_scores((FLICKER,), total)

    def breakdown(self, statistics: np.ndarray) -> dict[str, float]:
        rows = zip(self.images, statistics, strict=True)
        return {printable(str(path)): float(flicker) for path, (flicker, measured) in rows if measured}

    def _measure(self, predictor: Predictor, path: Path) -> np.ndarray:
        """The image's flicker, then 1; or zeros if it is all border."""
        image, patch = load_image(path, predictor.bit_depth), _patch_in_input(predictor)
        # Scaled first, so that a move is in the graph's pixels and changes no pixel's value.
        picture, name = predictor.framing(image.shape[:2]).scale(image), self.output(predictor.outputs)
        if predictor.bundle.manifest.output_stride > 1 and "dense" in predictor.outputs:
            name = "dense"  # labels cannot be moved back by part of a cell
        shifts = shifts_of(image, patch)
        results = predictor.batch([moved(picture, shift) for shift in shifts], [name], native_grid=True)
        ends = np.subtract(picture.shape[:2], np.max(shifts, axis=0)[::-1]) - patch
        cells = [
            _cells_between(patch, end, size) for end, size in zip(ends, results[0].cell_size, strict=True)
        ]
        if not all(map(len, cells)):
            return np.zeros(2)
        for result in results:
            finite(result.outputs[name], path)
        maps = [self._moved_back(one, name, cells, shift) for one, shift in zip(results, shifts, strict=True)]
        return np.array([100 * np.mean([self._change(*pair) for pair in itertools.combinations(maps, 2)]), 1])

    def _moved_back(self, result: Result, name: str, cells: Sequence[np.ndarray], shift: Phase) -> np.ndarray:
        found = result.outputs[name]
        places = zip(cells, shift[::-1], result.cell_size, found.shape[-2:], strict=True)
        rows, columns = (Axis.at(centres + step / size, length) for centres, step, size, length in places)
        if name == "labels":
            return resample_labels(found, None, rows, columns)
        dense = resample(found, rows, columns)
        if self.task == "descriptors":
            dense /= lengths_of(dense)
        return argmax_labels(dense, len(dense)) if self.task == "segmentation" else dense

    def _change(self, one: np.ndarray, other: np.ndarray) -> float:
        if self.task == "segmentation":
            return float(np.mean(one != other))
        if self.task == "descriptors":  # of unit vectors, this is 1 less their cosine
            return float(np.square(one - other).sum(axis=0).mean() / 2)
        # A mean of each pixel's ratio would be ruled by the sky of an inverse depth, which is near zero.
        level = (np.abs(one).mean() + np.abs(other).mean()) / 2
        return float(np.abs(one - other).mean() / level) if level else 0.0


def shifts_of(image: np.ndarray, patch: int) -> list[Phase]:
    """Every offset is as likely, so no set of phases is favoured. The random control has another seed."""
    return draw_shifts(VIEWS, patch, [zlib.crc32(image.tobytes()), 1])


def _patch_in_input(predictor: Predictor) -> int:
    """A patch's side in the pixels that the graph takes, before it scales them."""
    graph = predictor.graph
    zoom = graph.scale * min(np.divide(graph.size, graph.input_size))
    return max(2, round(predictor.model.patch_size / zoom))


def _cells_between(start: float, end: float, size: float) -> np.ndarray:
    """The centres that lie between those pixels, counted in cells of `size` pixels."""
    return np.arange(np.ceil(start / size - 0.5) + 0.5, end / size)
