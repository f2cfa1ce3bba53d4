"""Predict on a video's or a stream's frames in order, and write each while the next one runs."""

import time
from collections.abc import Callable, Iterable
from functools import partial

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.result import Result

from .overlap import behind
from .recipe import Prepared, Recipe
from .results.in_place import InPlace
from .results.products import Painter
from .results.writers import FrameWriter
from .video.files import FrameTiming

SECONDS_BETWEEN_REPORTS = 2


def run_frames(
    recipe: Recipe,
    groups: Iterable[list[tuple[int, Prepared]]],
    timing: FrameTiming,
    target: InPlace,
    report: Callable[[int, float], None],
    written: Callable[[int], None] = lambda stamp: None,
) -> Size:
    """A group is a batch of stamped frames. `report` gets the count and rate. Returns the graph's size."""
    painter = Painter(recipe.model, video=True)
    rolling = recipe.predictor.rolling() if recipe.rolling else None
    began = reported = time.monotonic()
    count, size = 0, recipe.graph.size

    def write(stamp: int, item: Prepared, result: Result) -> None:
        products = painter(item.pixels, result, item.size)
        products.facts |= recipe.facts(item, result)
        writer.write(stamp, products, result if recipe.npy else None)
        written(stamp)

    with FrameWriter(target, timing, painter.class_legend) as writer, behind() as start:
        for group in groups:
            results = recipe.predict([item for _, item in group], rolling)
            for (stamp, item), result in zip(group, results, strict=True):
                start(partial(write, stamp, item, result))
            count, size = count + len(group), group[0][1].graph
            if (now := time.monotonic()) - reported >= SECONDS_BETWEEN_REPORTS:
                reported = now
                report(count, count / (now - began))
    return size
