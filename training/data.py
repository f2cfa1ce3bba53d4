"""Read the training split, for a head that is yet to be fitted or for a model that has one."""

import logging
import math
from collections.abc import Sequence
from statistics import median_high

from phasebake.data.datasets import LabelledImages, SegmentationData
from phasebake.data.labels import upright_size
from phasebake.evaluation.accuracy.label_options import LabelOptions
from phasebake.evaluation.accuracy.scoring import PixelScorer, scorer_of
from phasebake.exporter.model.dense import DenseModel
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Depth
from phasebake.runtime.errors import InputError

logger = logging.getLogger("phasebake")

# Without --size, larger images are scaled down to this, since attention's cost grows as its square.
DEFAULT_MAX_PIXELS = 512 * 1024


class DataOptions(LabelOptions):
    def for_new_head(self, task: str, depth_range: tuple[float, float] | None) -> LabelledImages:
        if task not in ("segmentation", "depth"):
            raise InputError(f"--task must be segmentation or depth; got {task!r}.")
        data = self.read(task, "train", depth_range)
        if isinstance(data, SegmentationData):
            _check_learnable(data)
        return data

    def for_model(self, model: DenseModel, depth_range: tuple[float, float] | None) -> LabelledImages:
        info = model.info
        self.check_suit(info.task, depth_range)
        if not info.depth and model.channels == 1:
            raise InputError(
                "A fusion trains on a logit for each class, and this head has one. Run `phasebake fit`."
            )
        return self.read(info.task, "train", info.depth.range if info.depth else None, info, model.channels)


def held_out_scorer(data: LabelledImages) -> PixelScorer:
    return scorer_of(data, data.classes if isinstance(data, SegmentationData) else None, Depth(unit="metres"))


def capped(size: Size) -> Size:
    factor = min(1, math.sqrt(DEFAULT_MAX_PIXELS / math.prod(size)))
    return round(size[0] * factor), round(size[1] * factor)


def own_size(data: LabelledImages) -> Size:
    """The median height and width, scaled down as `fit` would. A size that most images have is that."""
    height, width = map(median_high, zip(*(upright_size(pair.image) for pair in data.pairs), strict=True))
    return capped((height, width))


def labelled_indices(data: LabelledImages, among: Sequence[int] | None = None) -> list[int]:
    """The images that are not wholly void."""
    indices = range(len(data)) if among is None else among
    return [index for index in indices if data.is_labelled(data.read_target(data.pairs[index])).any()]


def _check_learnable(data: SegmentationData) -> None:
    if len(data.present_classes) < 2:
        raise InputError(f"The labels hold only the class {data.present_classes[0]}, and a head needs two.")
    names = data.class_names
    if absent := sorted(set(range(data.classes)) - set(data.present_classes) - set(data.void_classes)):
        listed = ", ".join(f"{index} ({names[index]})" if names else str(index) for index in absent[:8])
        logger.warning(
            "No pixel is labelled as %d of the %d classes, so the head will not learn them: %s%s",
            *(len(absent), data.classes, listed, ", ..." if len(absent) > 8 else ""),
        )
