"""How one run turns a picture into a result, and what its records say of that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phasebake.runtime.base.files import digest_of
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle.manifest import Graph, ModelInfo
from phasebake.runtime.geometry.framing import check_dense_size
from phasebake.runtime.predictor import Predictor
from phasebake.runtime.result import Result, check_unit_length
from phasebake.runtime.rolling import Rolling


@dataclass(frozen=True)
class Prepared:
    """`pixels` are what the model gets; `size` is the input's own, and `graph` the one that it runs at."""

    pixels: np.ndarray
    size: Size
    graph: Size


@dataclass(frozen=True)
class Recipe:
    predictor: Predictor
    npy: bool = False
    rolling: bool = False
    native_grid: bool = False
    unit_length: bool = False

    def __post_init__(self) -> None:
        """Refuse what the bundle cannot do, before any work."""
        if self.rolling:
            self.predictor.rolling()
        if self.unit_length:
            check_unit_length(self.model.task)

    @property
    def graph(self) -> Graph:
        return self.predictor.selection.session.graph

    @property
    def model(self) -> ModelInfo:
        return self.predictor.bundle.manifest.model

    def prepare(self, image: np.ndarray) -> Prepared:
        framing, resized = self.predictor.framing(image.shape[:2]), self.predictor.sizing == "resize"
        only_pca = self.model.task in ("descriptors", "dense") and not (self.npy or self.native_grid)
        if only_pca and resized and framing.scaled < framing.image:
            # Enlarging the picture gives what enlarging hundreds of channels would, at any image size.
            image = framing.scale(image)
        elif "dense" in self._outputs(self.predictor.outputs):
            wanted = replace(framing, native=self.native_grid and resized)
            check_dense_size(self.graph, wanted, "labels" in self.predictor.outputs)
        return Prepared(image, framing.image, self.predictor.framing(image.shape[:2]).graph)

    def predict(self, items: Sequence[Prepared], rolling: Rolling | None = None) -> list[Result]:
        images = [item.pixels for item in items]
        form: dict[str, Any] = {"native_grid": self.native_grid, "unit_length": self.unit_length}
        if rolling:
            return [rolling(image, self._outputs(rolling.outputs), **form) for image in images]
        return self.predictor.batch(images, self._outputs(self.predictor.outputs), **form)

    def facts(self, item: Prepared, result: Result) -> dict[str, Any]:
        grid = {"cell_size": result.cell_size} if self.native_grid else {}
        return {"size": format_size(item.graph), **grid}

    def settings(self, is_video: bool) -> dict[str, Any]:
        """All that a result depends on, apart from its input."""
        predictor, model = self.predictor, self.model
        # Only where they are set, so that a stored result's settings still match.
        relative = model.depth is not None and model.depth.unit == "relative"
        form = {
            "native_grid": self.native_grid,
            "unit_length": self.unit_length,
            "bit_depth": predictor.bit_depth,
            "tiles_share_a_scale": relative and predictor.sizing == "tile",
        }
        return {
            "model": digest_of(predictor.bundle.graph_digest(self.graph), model, *model.class_colours),
            "task": model.task,
            "k": predictor.k,
            "sizes": [format_size(size) for size in predictor.sizes],
            "sizing": predictor.sizing,
            "output_stride": predictor.bundle.manifest.output_stride,
            "precision": self.graph.precision,
            "backend": predictor.backend,
            "rolling": self.rolling and is_video,
            "npy": self.npy,
            **{name: value for name, value in form.items() if value},
        }

    def _outputs(self, held: tuple[str, ...]) -> tuple[str, ...]:
        return held if self.npy or "labels" not in held else tuple(name for name in held if name != "dense")
