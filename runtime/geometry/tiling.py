"""Cover a large image with overlapping windows at its own scale, and blend their maps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise, product

import numpy as np

from ..backends.session import Session, run_images
from ..base.sizes import Size
from ..images.frames import Frame
from .depth_guide import DepthGuide
from .framing import Framing, output_size, reflect_to
from .resampling import Axis, argmax_labels, resample, resample_labels

# How far a pixel, or a window's padding, shows in the upsampled map of the patches that hold it, in patches.
PATCH_REACH = 1.5


@dataclass(frozen=True)
class Span:
    """One window along one axis. It fades in over its first `shared_before` outputs, and out likewise."""

    origin: int
    start: int
    axis: Axis
    weights: np.ndarray
    shared_before: int
    shared_after: int

    @property
    def kept(self) -> int:
        """How many outputs no later window adds to."""
        return len(self.axis) - self.shared_after

    @property
    def finished(self) -> slice:
        return slice(self.start, self.start + self.kept)


def plan_spans(length: int, window: int, patch: int, stride: int, blend: bool) -> list[Span]:
    """Neighbours cross-fade in the middle of their overlap, clear of both windows' edges."""
    margin = math.ceil(PATCH_REACH * patch) + stride - 1
    overlap = min(max(window // 4, 2 * margin + patch), window // 2)
    # Whole patches, so that windows cut the image into the same patches. The last is flush with the edge.
    step = (window - overlap) // patch * patch or window - overlap
    origins = [*range(0, length - window, step), max(0, length - window)]
    # At most half a step, so that no output lies in two fades.
    fade = min(max(window - step - 2 * margin, 2), step // 2) if blend else 0

    outputs, samples = -(-length // stride), -(-window // stride)
    centres = (np.arange(outputs) + 0.5) * length / outputs
    middles = [(first + second + window) / 2 for first, second in pairwise(origins)]
    fades = [np.searchsorted(centres, [middle - fade / 2, middle + fade / 2]).tolist() for middle in middles]
    spans = []
    for origin, (before, after) in zip(origins, pairwise([[0, 0], *fades, [outputs, outputs]]), strict=True):
        rising, falling = before[1] - before[0], after[1] - after[0]
        weights = np.concatenate([_ramp(rising), np.ones(after[0] - before[1]), 1 - _ramp(falling)])
        axis = Axis.at((centres[before[0] : after[1]] - origin) * samples / window, samples)
        if len(axis):  # a stride wider than the step leaves some windows nothing
            spans.append(Span(origin, before[0], axis, weights.astype(np.float32), rising, falling))
    return spans


def _ramp(length: int) -> np.ndarray:
    return np.arange(1, length + 1) / (length + 1)


class Blender:
    """Takes windows in reading order, and holds only the fades that later windows will add to."""

    def __init__(self, channels: int, rows: Sequence[Span], width: int) -> None:
        self._above = np.empty((channels, max(row.shared_after for row in rows), width), np.float32)
        self._left = np.empty(0, np.float32)

    def add(self, maps: np.ndarray, row: Span, column: Span) -> np.ndarray:
        """The finished [C, row.kept, column.kept] block."""
        piece = resample(maps, row.axis, column.axis)
        piece *= row.weights[:, None] * column.weights
        if column.shared_before:
            piece[..., : column.shared_before] += self._left
        self._left = piece[..., column.kept :].copy()
        piece, above = piece[..., : column.kept], self._above[..., column.finished]
        piece[:, : row.shared_before] += above[:, : row.shared_before]
        above[:, : row.shared_after] = piece[:, row.kept :]
        return piece[:, : row.kept]


def tile(
    image: np.ndarray, session: Session, names: Sequence[str], patch: int, stride: int, relative: bool = False
) -> dict[str, np.ndarray]:
    """Labels come from blended logits. A graph with none gives each pixel to the window it is deepest in.

    Windows of `relative` depth are first fitted to one resized pass over the whole image.
    """
    graph = session.graph
    specs = {output.name: output for output in graph.outputs}
    blend = "dense" in specs
    fetched = list(dict.fromkeys("dense" if name == "labels" and blend else name for name in names))
    size: Size = image.shape[:2]
    rows, columns = (plan_spans(size[i], graph.size[i], patch, stride, blend) for i in (0, 1))
    height, width = output_size(size, stride)
    results = {name: np.empty((*specs[name].shape[1:-2], height, width), specs[name].dtype) for name in names}
    blenders = {
        name: Blender(math.prod(specs[name].shape[1:-2]), rows, width) for name in fetched if name != "labels"
    }
    windows = list(product(rows, columns))
    origins = [(row.origin, column.origin) for row, column in windows]
    tall, wide = graph.size
    crops = (reflect_to(image[top : top + tall, left : left + wide], graph.size) for top, left in origins)
    if relative and len(windows) > 1:  # the guide's pass shares the first batch with the windows
        framing, with_dense = Framing(size, graph.size, stride), list(dict.fromkeys(["dense", *fetched]))
        runs = _run_in_batches(session, chain([framing.apply(image)], crops), with_dense)
        guide = DepthGuide(framing, next(runs)["dense"][0].copy())  # a view would keep its whole batch
        runs = map(guide.fit, runs, origins)
    else:
        runs = _run_in_batches(session, crops, fetched)
    for (row, column), maps in zip(windows, runs, strict=True):
        blocks = {
            name: blender.add(maps[name].reshape(-1, *maps[name].shape[-2:]), row, column)
            for name, blender in blenders.items()
        }
        if "labels" in maps:
            blocks["labels"] = resample_labels(maps["labels"], None, row.axis, column.axis)
        elif "labels" in names:
            blocks["labels"] = argmax_labels(blocks["dense"], len(blocks["dense"]))
        for name in names:
            results[name][..., row.finished, column.finished] = blocks[name]
    return results


def _run_in_batches(
    session: Session, images: Iterator[np.ndarray], names: Sequence[str]
) -> Iterator[dict[str, np.ndarray]]:
    while group := list(islice(images, session.graph.batch)):
        form = session.graph.form
        yield from run_images(session, [Frame.encode(image, form).packed(form) for image in group], names)
