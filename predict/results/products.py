"""What is written for a result: its values as integers, and pictures of them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.classes import Chosen, label_palette
from phasebake.runtime.bundle.manifest import Depth, ModelInfo
from phasebake.runtime.errors import CheckFailed
from phasebake.runtime.geometry.motion import cell_means, is_cut
from phasebake.runtime.geometry.resampling import argmax_labels
from phasebake.runtime.geometry.scaling import scale
from phasebake.runtime.images.frames import Frame
from phasebake.runtime.result import Result

from ..pictures import drawing

KINDS = ("labels", "overlay", "depth", "relative-depth", "depth-colour", "pca", "variance", "legend")
_WHITE = 0xFFFF
# Millimetres as in NYU Depth, then 1/256 m as in KITTI.
_USUAL_DEPTH_SCALES = (0.001, 1 / 256)
# The share of a frame's own range in a video's colour scale: it follows the scene without flicker.
_ADAPTATION = 0.1


@dataclass
class Products:
    """`planes` by kind: H x W integer values, or H x W x 3 pictures. `facts` say how to read them."""

    planes: dict[str, np.ndarray] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """By output."""
    class_legend: np.ndarray | None = None
    """Of the classes seen so far. None where no new one was seen."""
    class_colours: Chosen = ()


class Painter:
    """Makes the products of one image, or of one video's frames in order, in colours that hold steady."""

    def __init__(self, model: ModelInfo, video: bool) -> None:
        self._model, self._video = model, video
        self._limits: dict[str, tuple[float, float]] = {}
        self._pca: tuple[drawing.Pca, np.ndarray] | None = None
        self._classes: set[int] = set()

    def __call__(self, image: Frame, result: Result, size: Size) -> Products:
        """Values stay at the output stride. Pictures are enlarged to `size`, the input's own."""
        products = Products(class_colours=self._model.class_colours)
        if self._model.task == "segmentation":
            self._add_labels(products, image, result)
        elif self._model.task == "depth":
            self._add_depth(products, result.dense[0], size)
        else:
            products.planes["pca"] = drawing.resized(self._pca_colours(image, result.dense), size)
        if "variance" in result.outputs:
            colours = drawing.heat_colours(result.variance, self._steady("variance", result.variance))
            products.planes["variance"] = drawing.resized(colours, size)
        return products

    def _add_labels(self, products: Products, image: Frame, result: Result) -> None:
        labels = (
            result.labels if "labels" in result.outputs else argmax_labels(result.dense, len(result.dense))
        )
        names, colours = self._model.class_names or (), self._model.class_colours
        products.planes["labels"] = labels if labels.dtype == np.uint8 else labels.astype(np.uint16)
        products.planes["overlay"] = drawing.overlay(scale(image, image.size), labels, colours)
        if new := set(np.flatnonzero(drawing.class_areas(labels)).tolist()) - self._classes:
            self._classes |= new
            products.class_legend = drawing.class_legend(sorted(self._classes), names, chosen=colours)
        palette = label_palette(max(256, max(self._classes) + 1), colours)
        products.facts["classes"] = [
            {
                "index": i,
                "name": names[i] if i < len(names) else None,
                "colour": f"#{bytes(palette[i]).hex()}",
            }
            for i in sorted(self._classes)
        ]

    def _add_depth(self, products: Products, values: np.ndarray, size: Size) -> None:
        # A module that does not say what its depth is in cannot be taken to give metres.
        depth = self._model.depth or Depth(unit="relative")
        low, high = float(values.min()), float(values.max())
        if not np.isfinite([low, high]).all():
            raise CheckFailed(
                "The model gave a depth that is not finite. Check the bundle: phasebake validate."
            )
        metric = depth.unit == "metres"
        facts: dict[str, Any] = {"unit": depth.unit, "larger_is": "nearer" if depth.inverse else "farther"}
        # A video has one scale for all its frames, which only a range known beforehand can give.
        if depth.range or not self._video:
            low, high = depth.range or (low, high)
            offset = 0.0 if metric else low
            usual = [step for step in _USUAL_DEPTH_SCALES if metric and high <= step * _WHITE]
            step = usual[0] if usual else (high - offset) / _WHITE or 1.0
            levels = ((values - offset) / step).round().clip(0, _WHITE).astype(np.uint16)
            products.planes["depth" if metric else "relative-depth"] = levels
            facts |= {"scale": step, "offset": offset}
        products.facts["depth"] = facts
        limits = self._steady("depth", values)
        colours = drawing.depth_colours(values, limits, depth.inverse)
        products.planes["depth-colour"] = drawing.resized(colours, size)
        products.planes["legend"] = drawing.depth_legend(limits if metric else None)

    def _steady(self, kind: str, values: np.ndarray) -> tuple[float, float]:
        own = drawing.value_range(values)
        low, high = (
            before + _ADAPTATION * (now - before)
            for before, now in zip(self._limits.get(kind, own), own, strict=True)
        )
        self._limits[kind] = low, high
        return low, high

    def _pca_colours(self, image: Frame, dense: np.ndarray) -> np.ndarray:
        scene = cell_means(scale(image, (32, 32)))
        if self._pca is None or is_cut(scene, self._pca[1]):
            self._pca = drawing.Pca.fit(dense, like=self._pca and self._pca[0]), scene
        return self._pca[0].colours(dense)
