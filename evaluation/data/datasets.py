"""Labelled images, read one at a time."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...runtime.bundle.manifest import Labelling
from ...runtime.errors import InputError
from ...runtime.files import StrPath
from ...runtime.media.images import load_image
from ...runtime.sizes import format_size
from .census import Census
from .class_table import read_class_table
from .labels import read_depth, read_mask, stored_sides
from .layouts import Layout, Pair, Split, find_layout
from .meaning import VOID, Known, decide

logger = logging.getLogger("phasebake")

_CLASSES_SHOWN = 20


class Example(NamedTuple):
    image: np.ndarray
    """uint8 H x W x 3"""
    target: np.ndarray
    """H x W: int32 classes with VOID, or float32 metres with 0 where unknown."""


class LabelledImages(ABC):
    """Making one reads every label file, so that a fault in them is named before any slow work."""

    void_share: float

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
        _check_same_size(pair, image, target)
        return Example(image, target)

    def _check_size(self, index: int, label: np.ndarray) -> None:
        pair = self.pairs[index]
        # Only an image whose header is in doubt is decoded, which names the fault.
        if stored_sides(pair.image) != sorted(label.shape):
            _check_same_size(pair, load_image(pair.image), label)

    @abstractmethod
    def read_target(self, path: Path) -> np.ndarray: ...

    @abstractmethod
    def is_labelled(self, target: np.ndarray) -> np.ndarray: ...


class SegmentationData(LabelledImages):
    """`classes` and `names` are the model's, if there is one yet. `table` is a `--classes` file."""

    def __init__(
        self,
        images: StrPath,
        labels: StrPath | None = None,
        *,
        classes: int | None = None,
        names: Sequence[str] | None = None,
        labelling: Labelling | None = None,
        table: StrPath | None = None,
        ignore_index: int | None = None,
        split: Split = "val",
        layout: str = "auto",
    ) -> None:
        self._table = None if table is None else read_class_table(Path(table))
        found = find_layout(Path(images), None if labels is None else Path(labels), split, layout)
        super().__init__(found)
        census = Census()
        for index, pair in enumerate(self.pairs):
            mask = read_mask(pair.label, self._table)
            self._check_size(index, mask.values)
            census.add(pair.label, mask)
        meaning = decide(census, found, Known(ignore_index, self._table, classes, names and tuple(names)))
        self.classes, self.void_class = meaning.classes, meaning.void_class
        self.labelling = labelling
        self.class_names = tuple(meaning.names) if meaning.names else None
        class_of = {value: meaning.class_of[value] for value in sorted(census.pixels)}
        self._values, self._classes = np.array(list(class_of)), np.array(list(class_of.values()), np.int32)
        self.settings += (class_of, self.void_class, self._table and self._table.colours)
        self.present_classes = sorted(set(class_of.values()) - {VOID})
        if not self.present_classes:
            raise InputError(f"Every pixel of the labels in {self.pairs[0].label.parent} is void.")
        void = [value for value, index in class_of.items() if index == VOID]
        self.void_share = sum(census.pixels[value] for value in void) / census.pixels.total()
        logger.info("%s", self._describe(class_of, void))

    def read_target(self, path: Path) -> np.ndarray:
        return self._classes[np.searchsorted(self._values, read_mask(path, self._table).values)]

    def is_labelled(self, target: np.ndarray) -> np.ndarray:
        return target != VOID

    def _describe(self, class_of: Mapping[int, int], void: list[int]) -> str:
        def entry(value: int, index: int | None) -> str:
            name = f" {self.class_names[index]}" if self.class_names and index is not None else ""
            return f"{value}{name}" + ("" if index in (value, None) else f" (as class {index})")

        def some(entries: list[str]) -> str:
            return ", ".join(entries[:_CLASSES_SHOWN]) + ", ..." * (len(entries) > _CLASSES_SHOWN)

        classes = [entry(value, index) for value, index in class_of.items() if index != VOID]
        which = f" (label {some([entry(value, self.void_class) for value in void])})" if void else ""
        return (
            f"The labels of {len(self)} images hold {len(self.present_classes)} of {self.classes} classes: "
            f"{some(classes)}. {self.void_share:.1%} of the pixels are void{which}."
        )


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
        near, far, void, pixels = math.inf, 0.0, 0, 0
        for index, pair in enumerate(self.pairs):
            self._check_size(index, target := self.read_target(pair.label))
            void, pixels = void + int(np.sum(target == 0)), pixels + target.size
            near = min(near, float(target.min(where=target > 0, initial=math.inf)))
            far = max(far, float(target.max()))
        if far == 0:
            within = f" between {depth_range[0]:g} and {depth_range[1]:g} m" if depth_range else ""
            raise InputError(f"The maps in {labels} hold no depth{within}. Check --depth-scale.")
        self.extent, self.void_share = (near, far), void / pixels
        logger.info(
            "The labels of %d images hold depths from %.3g to %.3g m. %.1f%% of the pixels are void.",
            *(len(self), near, far, 100 * self.void_share),
        )

    def read_target(self, path: Path) -> np.ndarray:
        metres = read_depth(path, self._scale)
        if self._range:
            metres[(metres < self._range[0]) | (metres > self._range[1])] = 0
        return metres

    def is_labelled(self, target: np.ndarray) -> np.ndarray:
        return target > 0


def _check_same_size(pair: Pair, image: np.ndarray, label: np.ndarray) -> None:
    if image.shape[:2] != label.shape:
        raise InputError(
            f"{pair.image} is {format_size(image.shape[:2])}, but its label {pair.label} is "
            f"{format_size(label.shape)}."
        )
