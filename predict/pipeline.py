"""From pictures to their products, the same for images, videos and streams."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from phasebake.runtime import Predictor, Result
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.geometry.framing import Framing, check_dense_size
from phasebake.runtime.images.frames import Frame

from .overlap import behind
from .results.products import Painter, Products
from .results.records import model_digest
from .video.upright import Decoded

logger = logging.getLogger("phasebake")

Tag = TypeVar("Tag")


@dataclass(frozen=True)
class Picture:
    pixels: Frame
    """What the model gets."""
    shown: Frame
    """What is drawn on."""
    size: Size
    """The input's own."""
    graph: Size
    """The one of the bundle's sizes that it runs at."""


@dataclass
class PredictionPipeline:
    """A predictor, with the options of one run."""

    predictor: Predictor
    npy: bool = False
    rolling: bool = False
    native_grid: bool = False
    unit_length: bool = False
    _told_of_misfit: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        """Refuse what the bundle cannot do, before any work."""
        if self.rolling:
            self.predictor.rolling()
        self.predictor.batch([], unit_length=self.unit_length)  # no images: only its checks run
        if self.npy and "dense" not in self.predictor.outputs:
            logger.info("This bundle was exported without a dense map, so --npy writes NAME.labels.npy.")

    def prepare(self, image: np.ndarray | Decoded) -> Picture:
        predictor, resized = self.predictor, self.predictor.sizing == "resize"
        own = image.planes if isinstance(image, Decoded) else Frame.of(image)
        framing = predictor.framing(own.size)
        pixels, shown = self._planes_or_rgb(image, framing) if isinstance(image, Decoded) else (own, own)
        if not self._fits(pixels, framing):
            self._tell_of_misfit(own, framing)
        only_pca = predictor.model.task in ("descriptors", "dense") and not (self.npy or self.native_grid)
        if only_pca and resized and framing.scaled < framing.image:
            # Enlarging the picture gives what enlarging hundreds of channels would, at any image size.
            pixels = shown = Frame.of(framing.scale(pixels))
        elif "dense" in self._outputs(predictor.outputs):
            wanted = replace(framing, native=self.native_grid and resized)
            check_dense_size(predictor.graph.channels, wanted, "labels" in predictor.outputs)
        graph = predictor.graph.size if predictor.graph.frame else predictor.framing(pixels.size).graph
        return Picture(pixels, shown, framing.image, graph)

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

    def _planes_or_rgb(self, image: Decoded, framing: Framing) -> tuple[Frame, Frame]:
        """For the model, and to draw on. An overlay needs RGB, which is then about as cheap to scale."""
        planes, predictor = image.planes, self.predictor
        fits = self._fits(planes, framing)
        # For a frame that shrinks less, FFmpeg's conversion is the faster.
        shrinks = predictor.sizing == "resize" and 2 * framing.scaled[0] <= framing.image[0]
        if (fits or shrinks) and predictor.model.task != "segmentation":
            return planes, planes
        rgb = Frame.of(image.to_rgb())
        return planes if fits else rgb, rgb

    def _fits(self, frame: Frame, framing: Framing) -> bool:
        return framing.image == framing.graph and frame.has_channels_of(self.predictor.graph.form)

    def _tell_of_misfit(self, frame: Frame, framing: Framing) -> None:
        graph = self.predictor.graph
        if graph.is_framed and not self._told_of_misfit:
            self._told_of_misfit = True
            logger.info(
                "This bundle takes %s, and an input is read as %s. Any that differs is converted on the "
                "host, which is slower.",
                f"{format_size(framing.graph)} {graph.form}",
                f"{format_size(frame.size)} {frame.form}",
            )

    def _outputs(self, held: tuple[str, ...]) -> tuple[str, ...]:
        return held if self.npy or "labels" not in held else tuple(name for name in held if name != "dense")

    def _products(self, painter: Painter, picture: Picture, result: Result) -> Products:
        products = painter(picture.shown, result, picture.size)
        products.facts["size"] = format_size(picture.graph)
        if self.native_grid:
            products.facts["cell_size"] = result.cell_size
        if self.npy:
            # Labels have a picture that holds them exactly, so they get an array only where no logits do.
            maps = result.outputs
            products.arrays = {name: maps[name] for name in maps if name != "labels" or "dense" not in maps}
        return products
