"""From pictures to their products, the same for images, videos and streams."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from phasebake.runtime import Predictor, Result
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.geometry.framing import check_dense_size
from phasebake.runtime.result import check_unit_length

from .overlap import behind
from .results.products import Painter, Products
from .results.records import model_digest

logger = logging.getLogger("phasebake")

Tag = TypeVar("Tag")


@dataclass(frozen=True)
class Picture:
    """`pixels` are what the model gets; `size` is the input's own, and `graph` the one that it runs at."""

    pixels: np.ndarray
    size: Size
    graph: Size


@dataclass(frozen=True)
class PredictionPipeline:
    """A predictor, with the options of one run."""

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
            check_unit_length(self.predictor.model.task)
        if self.npy and "dense" not in self.predictor.outputs:
            logger.info("This bundle was exported without a dense map, so --npy writes NAME.labels.npy.")

    def prepare(self, image: np.ndarray) -> Picture:
        predictor = self.predictor
        framing, resized = predictor.framing(image.shape[:2]), predictor.sizing == "resize"
        only_pca = predictor.model.task in ("descriptors", "dense") and not (self.npy or self.native_grid)
        if only_pca and resized and framing.scaled < framing.image:
            # Enlarging the picture gives what enlarging hundreds of channels would, at any image size.
            image = framing.scale(image)
        elif "dense" in self._outputs(predictor.outputs):
            wanted = replace(framing, native=self.native_grid and resized)
            check_dense_size(predictor.graph.channels, wanted, "labels" in predictor.outputs)
        return Picture(image, framing.image, predictor.framing(image.shape[:2]).graph)

    def run(
        self,
        batches: Iterable[Sequence[tuple[Tag, Picture]]],
        write: Callable[[Tag, Products], None],
        is_video: bool,
    ) -> None:
        """Each picture's products are made and written, in order, while the next batch runs."""
        predictor = self.predictor
        rolling = predictor.rolling() if self.rolling and is_video else None
        outputs = self._outputs((rolling or predictor).outputs)
        form: dict[str, Any] = {"native_grid": self.native_grid, "unit_length": self.unit_length}
        video_painter = Painter(predictor.model, video=True)

        def finish(tag: Tag, picture: Picture, result: Result) -> None:
            painter = video_painter if is_video else Painter(predictor.model, video=False)
            write(tag, self._products(painter, picture, result))

        with behind() as start:
            for batch in batches:
                images = [picture.pixels for _, picture in batch]
                if rolling:
                    results = [rolling(image, outputs, **form) for image in images]
                else:
                    results = predictor.batch(images, outputs, **form)
                for (tag, picture), result in zip(batch, results, strict=True):
                    start(partial(finish, tag, picture, result))

    def settings(self, is_video: bool) -> dict[str, Any]:
        """All that a result depends on, apart from its input."""
        predictor, model = self.predictor, self.predictor.model
        relative = model.depth is not None and model.depth.unit == "relative"
        # Only where they are set, so that a stored result's settings still match.
        form = {
            "native_grid": self.native_grid,
            "unit_length": self.unit_length,
            "bit_depth": predictor.bit_depth,
            "tiles_share_a_scale": relative and predictor.sizing == "tile",
        }
        return {
            "model": model_digest(predictor.bundle.graph_digest(predictor.graph), model),
            "task": model.task,
            "k": predictor.k,
            "sizes": [format_size(size) for size in predictor.sizes],
            "sizing": predictor.sizing,
            "output_stride": predictor.bundle.manifest.output_stride,
            "precision": predictor.graph.precision,
            "backend": predictor.backend,
            "rolling": self.rolling and is_video,
            "npy": self.npy,
            **{name: value for name, value in form.items() if value},
        }

    def _outputs(self, held: tuple[str, ...]) -> tuple[str, ...]:
        return held if self.npy or "labels" not in held else tuple(name for name in held if name != "dense")

    def _products(self, painter: Painter, picture: Picture, result: Result) -> Products:
        products = painter(picture.pixels, result, picture.size)
        products.facts["size"] = format_size(picture.graph)
        if self.native_grid:
            products.facts["cell_size"] = result.cell_size
        if self.npy:
            # Labels have a picture that holds them exactly, so they get an array only where no logits do.
            maps = result.outputs
            products.arrays = {name: maps[name] for name in maps if name != "labels" or "dense" not in maps}
        return products
