"""What every backend offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..bundle.manifest import Graph
from ..errors import InputError


def as_input(graph: Graph, images: np.ndarray) -> np.ndarray:
    """A session's images as the tensor that its graph takes."""
    if graph.planar:
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)
    return np.ascontiguousarray(images)


class Session(ABC):
    """One graph, loaded on one backend. Safe to call from several threads."""

    backend: str
    graph: Graph
    identity: str
    """All that the results and speed depend on besides the graph: engine, library, GPU and driver."""
    where: str
    rounded = False
    """Whether a CPU rounds each tensor to the graph's precision, in place of hardware that has it."""
    device_ms: float | None = None
    """On a GPU, the last run's time without the copies to and from the host."""

    @property
    def description(self) -> str:
        return f"{self.graph.label} on {self.backend} ({self.where})"

    @abstractmethod
    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        """Run uint8 images of the graph's `images_shape` to completion, and return new arrays.

        N is the graph's batch, or fewer if that is variable.
        """

    def warm_up(self) -> None:  # noqa: B027 (most have nothing to do)
        """Do now what the first run would, where that can fail for want of a library or of memory."""

    def run_on_device(self, images: Any, outputs: Sequence[str]) -> dict[str, Any]:
        raise InputError(f"Only the tensorrt backend takes device arrays; this is {self.backend}.")

    @abstractmethod
    def close(self) -> None: ...


def run_images(
    session: Session, images: Sequence[np.ndarray], names: Sequence[str]
) -> list[dict[str, np.ndarray]]:
    """Run up to one batch of images in the graph's size and form. The last fills a fixed batch."""
    batch = len(images) if session.graph.variable_batch else session.graph.batch
    stacked = images[0][None] if batch == 1 else np.stack([*images, *[images[-1]] * (batch - len(images))])
    maps = session.run(np.ascontiguousarray(stacked), names)
    return [{name: maps[name][slot] for name in names} for slot in range(len(images))]
