"""The options that name labelled data, for `eval` and the training commands alike."""

from dataclasses import dataclass

from phasebake.data.datasets import DepthData, LabelledImages, SegmentationData
from phasebake.data.layouts import Split
from phasebake.runtime.base.files import StrPath
from phasebake.runtime.bundle.manifest import ModelInfo, check_bit_depth
from phasebake.runtime.errors import InputError


@dataclass(frozen=True)
class LabelOptions:
    images: StrPath
    labels: StrPath | None = None
    ignore_index: int | None = None
    classes: StrPath | None = None
    layout: str = "auto"
    depth_scale: float | None = None
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        check_bit_depth(self.bit_depth)

    @property
    def describe_labels(self) -> bool:
        """Whether any of them would be pointless without labels."""
        return self != LabelOptions(self.images, bit_depth=self.bit_depth)

    def check_suit(self, task: str, depth_range: tuple[float, float] | None) -> None:
        if task != "depth" and (self.depth_scale is not None or depth_range is not None):
            raise InputError(f"--depth-scale and --depth-range are for depth; this model gives {task}.")
        name_classes = self.ignore_index is not None or self.classes or self.layout not in ("auto", "folder")
        if task != "segmentation" and name_classes:
            raise InputError(
                f"--classes, --ignore-index and --layout are for segmentation; this model gives {task}."
            )

    def read(
        self,
        task: str,
        split: Split,
        depth_range: tuple[float, float] | None,
        model: ModelInfo | None = None,
        class_count: int | None = None,
    ) -> LabelledImages:
        """Pair and check the files. With no `model`, the labels decide the classes."""
        self.check_suit(task, depth_range)
        if task == "depth":
            data = DepthData(
                self.images, self.labels, scale=self.depth_scale, depth_range=depth_range, split=split
            )
        else:
            data = SegmentationData(
                self.images,
                self.labels,
                classes=class_count,
                names=model.class_names if model else None,
                labelling=model.labelling if model else None,
                table=self.classes,
                ignore_index=self.ignore_index,
                split=split,
                layout=self.layout,
            )
        data.bit_depth = self.bit_depth or (model.bit_depth if model else None)
        return data
