"""Labelled images, read one at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...runtime.errors import InputError
from ...runtime.files import StrPath
from ...runtime.media.images import load_image
from ...runtime.sizes import format_size
from .labels import MAX_CLASSES, read_depth, read_indices, stored_sides
from .layouts import Layout, Split, find_layout

VOID = -1
USUAL_IGNORE_INDEX = 255


class Example(NamedTuple):
    image: np.ndarray
    """uint8 H x W x 3"""
    target: np.ndarray
    """H x W: int32 classes with VOID, or float32 metres with 0 where unknown."""


class LabelledImages(ABC):
    """Making one reads every label file, so that a fault in them is named before any slow work."""

    def __init__(self, layout: Layout, *settings: object) -> None:
        self.layout, self.pairs = layout.name, layout.pairs
        self.settings = (layout.name, *settings)

    def __len__(self) -> int:
        return len(self.pairs)

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Example:
        pair = self.pairs[index]
        image, target = load_image(pair.image), self.read_target(pair.label)
        if image.shape[:2] != target.shape:
            raise InputError(
                f"{pair.image} is {format_size(image.shape[:2])}, but its label {pair.label} is "
                f"{format_size(target.shape)}."
            )
        return Example(image, target)

    def _checked_targets(self) -> Iterator[np.ndarray]:
        for index, pair in enumerate(self.pairs):
            target = self.read_target(pair.label)
            # Only an image whose header is in doubt is decoded, which names the fault.
            yield target if stored_sides(pair.image) == sorted(target.shape) else self[index].target

    @abstractmethod
    def read_target(self, path: Path) -> np.ndarray: ...

    @abstractmethod
    def is_labelled(self, target: np.ndarray) -> np.ndarray: ...


class SegmentationData(LabelledImages):
    """Without `classes`, their number is the layout's, or one more than the largest label."""

    def __init__(
        self,
        images: StrPath,
        labels: StrPath | None = None,
        *,
        classes: int | None = None,
        ignore_index: int | None = None,
        split: Split = "val",
        layout: str = "auto",
    ) -> None:
        found = find_layout(Path(images), None if labels is None else Path(labels), split, layout)
        super().__init__(found, ignore_index)
        self.class_names, self._ignore_index = found.class_names, ignore_index
        self._lookup = None
        if values := found.class_values:
            if classes not in (None, len(values)):
                raise InputError(
                    f"{found.name} has {len(values)} classes, not {classes}. "
                    "To read the labels as they are, give --layout folder."
                )
            classes = len(values)
            self._lookup = np.full(max(values) + 1, VOID, np.int32)
            self._lookup[list(values)] = range(classes)
        self._limit = classes
        seen = np.zeros(classes or MAX_CLASSES, bool)
        for target in self._checked_targets():
            seen[target[target != VOID]] = True
        self.present_classes: list[int] = np.flatnonzero(seen).tolist()
        if not self.present_classes:
            raise InputError(f"Every pixel of the labels in {self.pairs[0].label.parent} is void.")
        self.classes = classes or self.present_classes[-1] + 1
        is_class = self._lookup is None and ignore_index is not None and 0 <= ignore_index < self.classes
        self.void_class = ignore_index if is_class else None

    def read_target(self, path: Path) -> np.ndarray:
        values, ignore = read_indices(path), self._ignore_index
        # 255 is void by custom, unless it can be a class.
        if ignore is None and (self._limit <= USUAL_IGNORE_INDEX if self._limit else values.itemsize == 1):
            ignore = USUAL_IGNORE_INDEX if self._lookup is None else None
        values = values.astype(np.int64)
        void = values == ignore if ignore is not None else np.zeros(values.shape, bool)
        limit = (self._limit or MAX_CLASSES) if self._lookup is None else len(self._lookup)
        if (wrong := values[~void & ((values < 0) | (values >= limit))]).size:
            advice = "For converted labels, give --layout folder."
            if self._lookup is None:
                advice = f"If it is void, give --ignore-index {wrong[0]}."
            raise InputError(f"{path} has the label {wrong[0]}, out of the range 0 to {limit - 1}. {advice}")
        if self._lookup is not None:
            values = self._lookup[np.where(void, 0, values)]
        return np.where(void, VOID, values).astype(np.int32)

    def is_labelled(self, target: np.ndarray) -> np.ndarray:
        return target != VOID


class DepthData(LabelledImages):
    """`scale` is the files' units to the metre. Depths outside `depth_range` count as unknown."""

    def __init__(
        self,
        images: StrPath,
        labels: StrPath | None,
        *,
        scale: float | None = None,
        depth_range: tuple[float, float] | None = None,
    ) -> None:
        if labels is None:
            raise InputError("Give --labels, the folder of depth maps.")
        if scale is not None and not 0 < scale < math.inf:
            raise InputError(f"--depth-scale must be a positive number of units to the metre; got {scale}.")
        super().__init__(find_layout(Path(images), Path(labels), "val", "folder"), scale, depth_range)
        self._scale, self._range = scale, depth_range
        near, far = math.inf, 0.0
        for target in self._checked_targets():
            near = min(near, float(target.min(where=target > 0, initial=math.inf)))
            far = max(far, float(target.max()))
        if far == 0:
            within = f" between {depth_range[0]:g} and {depth_range[1]:g} m" if depth_range else ""
            raise InputError(f"The maps in {labels} hold no depth{within}. Check --depth-scale.")
        self.extent = near, far

    def read_target(self, path: Path) -> np.ndarray:
        metres = read_depth(path, self._scale)
        if self._range:
            metres[(metres < self._range[0]) | (metres > self._range[1])] = 0
        return metres

    def is_labelled(self, target: np.ndarray) -> np.ndarray:
        return target > 0
