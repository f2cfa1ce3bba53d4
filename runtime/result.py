"""What a prediction returns."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .errors import InputError
from .geometry.framing import Framing, check_dense_size
from .geometry.resampling import Axis


class Result:
    """One image's outputs: NumPy arrays, or device arrays if the image was one. It owns their memory."""

    def __init__(self, outputs: Mapping[str, Any], cell_size: tuple[float, float] = (1.0, 1.0)) -> None:
        """An output that is a `partial` is made by it, when it is first read."""
        self._outputs = dict(outputs)
        self.cell_size = cell_size
        """The height and width, in the image's pixels, that one element of a map stands for."""

    @property
    def outputs(self) -> dict[str, Any]:
        for name in self._outputs:
            self._output(name)
        return self._outputs

    @property
    def dense(self) -> Any:
        """float32 C x H x W: logits, depth or descriptors."""
        return self._output("dense")

    @property
    def labels(self) -> Any:
        """H x W class indices: uint8, or int32 past 256 classes."""
        return self._output("labels")

    @property
    def variance(self) -> Any:
        """float32 H x W: how far the phases disagree."""
        return self._output("variance")

    def to_pixels(self, rows: ArrayLike, columns: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The (y, x) of those elements' centres in the image, whose first pixel's centre is (0, 0)."""
        down, across = self.cell_size
        return (np.asarray(rows) + 0.5) * down - 0.5, (np.asarray(columns) + 0.5) * across - 0.5

    def at(self, points: ArrayLike) -> np.ndarray:
        """float32 [..., C]: the dense map at the image's (x, y) `points`, read bilinearly."""
        dense = self.dense_on_host()
        # In cells from the image's corner, down and then across.
        centres = (_pairs_of_numbers(points)[..., ::-1] + 0.5) / self.cell_size
        # The graph's own grid may end up to half a cell short of the image.
        if (outside := ~((centres >= 0) & (centres <= np.add(dense.shape[1:], 0.5))).all(axis=-1)).any():
            x, y = np.asarray(points)[outside][0]
            raise InputError(f"The point ({x:g}, {y:g}) is outside the image. Points are (x, y), in pixels.")
        rows, columns = (Axis.at(centres[..., axis], dense.shape[1 + axis]) for axis in (0, 1))
        top, bottom = (
            dense[:, row, columns.low] * (1 - columns.share) + dense[:, row, columns.high] * columns.share
            for row in (rows.low, rows.high)
        )
        return np.moveaxis(top * (1 - rows.share) + bottom * rows.share, 0, -1)

    def dense_on_host(self) -> np.ndarray:
        if not isinstance(dense := self.dense, np.ndarray):
            raise InputError(
                "This result is in GPU memory. To look up or match it, give the image from the host."
            )
        return dense

    def _output(self, name: str) -> Any:
        if name not in self._outputs:
            raise MissingOutput(f"This result has no {name}; it has {', '.join(self._outputs)}.")
        if isinstance(output := self._outputs[name], partial):
            self._outputs[name] = output = output()
        return output


def _pairs_of_numbers(points: ArrayLike) -> np.ndarray:
    try:
        pairs = np.asarray(points, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Points are pairs of numbers, (x, y): {error}") from error
    if pairs.shape == (0,):  # as a detector gives when it finds none
        return pairs.reshape(0, 2)
    if pairs.shape[-1:] != (2,):
        raise InputError(f"Points are (x, y) pairs, such as an N x 2 array; got the shape {pairs.shape}.")
    return pairs


def restored(framing: Framing, maps: Mapping[str, np.ndarray], names: Sequence[str], at_once: bool) -> Result:
    """Of a graph's own maps. Unless `at_once`, those beside the labels cost nothing until they are read."""
    if at_once or framing.image == framing.graph:
        return Result(framing.restore(maps, names), framing.cell_size)
    later = {name: partial(_restore, framing, name, maps[name]) for name in names}
    return Result(later | framing.restore(maps, ["labels"]), framing.cell_size)


def _restore(framing: Framing, name: str, held: np.ndarray) -> np.ndarray:
    check_dense_size(math.prod(held.shape[:-2]), framing, has_labels=True)
    return framing.restore({name: held}, [name])[name]


class MissingOutput(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr(result, "labels")` answers."""


def check_unit_length(task: str) -> None:
    if task not in ("descriptors", "dense"):
        raise InputError(f"Unit length is for descriptors, and this bundle gives {task}.")


def make_unit_length(result: Result) -> None:
    """In place."""
    if (dense := result.outputs.get("dense")) is not None:
        dense /= lengths_of(dense)


def lengths_of(descriptors: np.ndarray) -> np.ndarray:
    """Along the first axis. None is zero, so that dividing leaves a descriptor of zeros as it is."""
    return np.maximum(
        np.sqrt(np.einsum("c...,c...->...", descriptors, descriptors)), np.finfo(np.float32).tiny
    )


def choose_outputs(asked: Sequence[str] | None, held: tuple[str, ...]) -> tuple[str, ...]:
    names = held if asked is None else (asked,) if isinstance(asked, str) else tuple(dict.fromkeys(asked))
    if not names or not set(names) <= set(held):
        raise InputError(f"The outputs here are {', '.join(held)}; got {list(names)}.")
    return names
