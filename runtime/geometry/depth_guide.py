"""Bring the windows of a relative depth map, which each have their own scale and shift, to one scale."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..base.sizes import Size
from .framing import Framing

# Of a window's own. A fine texture averages to almost nothing, and would be amplified without bound.
_LEAST_SPREAD = 0.1


@dataclass(frozen=True)
class DepthGuide:
    """The map of one pass over the whole image, resized as `framing` says."""

    framing: Framing
    depth: np.ndarray

    def fit(self, maps: dict[str, np.ndarray], origin: Size) -> dict[str, np.ndarray]:
        """The maps of the window at `origin`, with the guide's mean and spread there.

        Least squares would flatten a window for each detail that the guide misses, and could invert it.
        """
        window = maps["dense"][0]
        own, wanted = self._both(window, origin)
        spread = max(own.std(), _LEAST_SPREAD * window.std(dtype=np.float64))
        scale = float(wanted.std() / spread) if spread else 0.0
        dense = (maps["dense"].astype(np.float64) - own.mean()) * scale + wanted.mean()
        fitted = {"dense": dense.astype(np.float32)}
        if "variance" in maps:
            fitted["variance"] = maps["variance"] * scale**2
        return fitted

    def _both(self, window: np.ndarray, origin: Size) -> tuple[np.ndarray, np.ndarray]:
        """The two maps where the window lies on the image, with only the detail that the guide can show."""
        image, graph = np.array(self.framing.image), np.array(self.framing.graph)
        covered = np.minimum(graph, image - origin)
        cells = np.array(window.shape) / graph
        guide_cells = cells * self.framing.scaled / image
        grid = np.maximum(2, np.ceil(covered * guide_cells)).astype(int)
        return (
            _averaged(window, np.zeros(2), covered * cells, grid),
            _averaged(self.depth, origin * guide_cells, (origin + covered) * guide_cells, grid),
        )


def _averaged(plane: np.ndarray, start: np.ndarray, end: np.ndarray, grid: np.ndarray) -> np.ndarray:
    (top, left), (bottom, right) = start, np.minimum(end, plane.shape)
    size, box = (int(grid[1]), int(grid[0])), (left, top, right, bottom)
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR, box), np.float64)
