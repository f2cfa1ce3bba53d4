"""Read the training split, for a head that is yet to be fitted or for a model that has one."""

import logging
import math
from dataclasses import dataclass
from statistics import median_high

from phasebake.data.datasets import DepthData, LabelledImages, SegmentationData
from phasebake.data.labels import upright_size
from phasebake.exporter.model.dense import DenseModel
from phasebake.runtime.base.files import StrPath
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import check_bit_depth
from phasebake.runtime.errors import InputError

from .options import DEFAULT_MAX_PIXELS

logger = logging.getLogger("phasebake")


@dataclass(frozen=True)
class DataOptions:
    images: StrPath
    labels: StrPath | None
    ignore_index: int | None
    classes: StrPath | None
    layout: str
    depth_scale: float | None
    bit_depth: int | None

    def __post_init__(self) -> None:
        check_bit_depth(self.bit_depth)

    @property
    def name_classes(self) -> bool:
        return self.ignore_index is not None or bool(self.classes) or self.layout not in ("auto", "folder")

    def for_new_head(self, task: str, depth_range: tuple[float, float] | None) -> LabelledImages:
        if task == "depth":
            if self.name_classes:
                raise InputError("--ignore-index, --classes and --layout go with --task segmentation.")
            return self._depth(None, depth_range)
        if task != "segmentation":
            raise InputError(f"--task must be segmentation or depth; got {task!r}.")
        if depth_range is not None or self.depth_scale is not None:
            raise InputError("--depth-range and --depth-scale go with --task depth.")
        data = self._segmentation(None)
        _check_learnable(data)
        return data

    def for_model(self, model: DenseModel) -> LabelledImages:
        if depth := model.info.depth:
            if self.name_classes:
                raise InputError("--classes, --ignore-index and --layout go with a segmentation head.")
            return self._depth(model, depth.range)
        if self.depth_scale is not None:
            raise InputError("--depth-scale goes with a depth head.")
        if model.channels == 1:
            raise InputError(
                "A fusion trains on a logit for each class, and this head has one. Run `phasebake fit`."
            )
        return self._segmentation(model)

    def _depth(self, model: DenseModel | None, metres: tuple[float, float] | None) -> DepthData:
        data = DepthData(self.images, self.labels, scale=self.depth_scale, depth_range=metres, split="train")
        data.bit_depth = self._bit_depth(model)
        return data

    def _segmentation(self, model: DenseModel | None) -> SegmentationData:
        data = SegmentationData(
            self.images,
            self.labels,
            classes=model.channels if model else None,
            names=model.info.class_names if model else None,
            labelling=model.info.labelling if model else None,
            table=self.classes,
            ignore_index=self.ignore_index,
            split="train",
            layout=self.layout,
        )
        data.bit_depth = self._bit_depth(model)
        return data

    def _bit_depth(self, model: DenseModel | None) -> int | None:
        return self.bit_depth or (model.info.bit_depth if model else None)


def own_size(data: LabelledImages) -> Size:
    """The median height and width, scaled down as `fit` would. A size that most images have is that."""
    height, width = map(median_high, zip(*(upright_size(pair.image) for pair in data.pairs), strict=True))
    factor = min(1, math.sqrt(DEFAULT_MAX_PIXELS / (height * width)))
    return round(height * factor), round(width * factor)


def labelled_indices(data: LabelledImages) -> list[int]:
    """The images that are not wholly void."""
    return [index for index, pair in enumerate(data.pairs) if data.is_labelled(data.read_target(pair)).any()]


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
