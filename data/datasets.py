"""Labelled images, read one at a time."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phasebake.runtime.base.files import StrPath
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.bundle.manifest import Labelling
from phasebake.runtime.errors import InputError
from phasebake.runtime.images.bit_depth import WHOLE
from phasebake.runtime.images.loading import load_image

from .census import Census
from .class_table import read_class_table
from .labels import read_depth, read_header
from .layouts import Layout, Pair, Split, find_layout
from .meaning import VOID, Known, Meaning, decide
from .names import check_kept_apart, check_printable, means_void, some
from .orientation import report_doubtful_turns
from .reading import MaskReader, ShapeReader
from .remembering import remember, remembered_voids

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
    bit_depth: int | None = None
    """Of 16-bit images. Checking the labels does not need it."""

    def __init__(self, layout: Layout, *settings: object) -> None:
        self.layout, self.pairs = layout.name, layout.pairs
        self.settings = (layout.name, *settings)
        report_doubtful_turns(layout)

    def __len__(self) -> int:
        return len(self.pairs)

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Example:
        pair = self.pairs[index]
        image, target = load_image(pair.image, self.bit_depth), self.read_target(pair)
        _check_same_size(pair, image, target)
        return Example(image, target)

    @abstractmethod
    def read_target(self, pair: Pair) -> np.ndarray: ...

    @abstractmethod
    def is_labelled(self, target: np.ndarray) -> np.ndarray: ...


class SegmentationData(LabelledImages):
    """`classes`, `names` and `labelling` are the model's, if there is one. `table` is a `--classes` file."""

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
        given = None if table is None else read_class_table(Path(table), fewest=1)
        yolo_names = given.names if given else dict(enumerate(labelling.yolo_names if labelling else ()))
        found = find_layout(Path(images), None if labels is None else Path(labels), split, layout, yolo_names)
        super().__init__(found)
        self._read = (
            ShapeReader(found, given, bool(classes and not names))
            if found.drawings
            else MaskReader(found, given, names, labelling, bool(classes))
        )
        if own := self._read.table:
            check_printable(own.names.values(), own.path)
        if given and found.drawings and found.name != "labelme":  # whose names are typed, and not listed
            drawn = dict.fromkeys(s.name for drawing in found.drawings.values() for s in drawing.shapes)
            check_kept_apart(found.class_names or (), drawn, list(given.names.values()), str(given.path))
        census = Census()
        for pair in self.pairs:
            _check_sides(pair, (mask := self._read(pair)).values)
            census.add(pair.label, mask)
        voids = remembered_voids(labelling, ignore_index)
        known = Known(ignore_index, self._read.table, classes, names and tuple(names), voids)
        meaning = decide(census, found, known)
        if names:
            listed = meaning.value_names
            in_use = [listed[v] for v in listed if v in census.pixels and v not in meaning.voids]
            check_kept_apart(list(listed.values()), in_use, names, "the model")
        self.classes, self.class_names = meaning.classes, tuple(meaning.names) if meaning.names else None
        self.labelling = labelling if classes else remember(meaning, census, found, ignore_index)
        class_of = {value: meaning.class_of(value) for value in sorted(census.pixels)}
        self._values, self._classes = np.array(list(class_of)), np.array(list(class_of.values()), np.int32)
        self.present_classes = sorted(set(class_of.values()) - {VOID})
        if not self.present_classes:
            raise InputError(f"Every pixel of the labels in {self.pairs[0].label.parent} is void.")
        voided = {meaning.places[value] for value in meaning.voids if value in meaning.places}
        self.void_classes = sorted((voided | known.void_classes) - set(self.present_classes))
        """Those that the model has, but that the labels leave void."""
        self.settings += (class_of, self.void_classes, self._read.settings, self.class_names, self.labelling)
        if found.name == "yolo":  # other names give the same files another meaning
            self.settings += (found.class_names,)
        void_pixels = sum(census.pixels[value] for value, index in class_of.items() if index == VOID)
        self.void_share = void_pixels / census.pixels.total()
        self._describe({value: c for value, c in class_of.items() if value not in meaning.blends}, meaning)

    def read_target(self, pair: Pair) -> np.ndarray:
        return self._classes[np.searchsorted(self._values, self._read(pair).values)]

    def is_labelled(self, target: np.ndarray) -> np.ndarray:
        return target != VOID

    def _describe(self, class_of: Mapping[int, int], meaning: Meaning) -> None:
        kept = self.labelling.named_voids if self.labelling and not meaning.value_names else ()
        own_names = {void.label: void.name for void in kept} | dict(meaning.value_names)

        def entry(value: int) -> str:
            place = meaning.places.get(value)
            name = own_names.get(value) if place is None else self.class_names and self.class_names[place]
            return f"{value}{f' {name}' if name else ''}" + f" (as class {place})" * (
                place not in (value, None)
            )

        ignored = [
            repr(name) for value, name in own_names.items() if value in meaning.voids and means_void(name)
        ]
        if ignored:
            logger.info("Ignored, since the name means void: %s.", ", ".join(ignored))
        classes = [entry(value) for value, index in class_of.items() if index != VOID]
        void = [entry(value) for value, index in class_of.items() if index == VOID]
        logger.info(
            "%s",
            f"The labels of {len(self)} images hold {len(self.present_classes)} of {self.classes} classes: "
            f"{some(classes, _CLASSES_SHOWN)}. {self.void_share:.1%} of the pixels are void"
            + (f" (label {some(void, _CLASSES_SHOWN)})." if void else "."),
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
        split: Split = "val",
    ) -> None:
        if labels is None:
            raise InputError("Give --labels, the folder of depth maps.")
        if scale is not None and not 0 < scale < math.inf:
            raise InputError(f"--depth-scale must be a positive number of units to the metre; got {scale}.")
        super().__init__(find_layout(Path(images), Path(labels), split, "folder"), scale, depth_range)
        self._scale, self._range = scale, depth_range
        near, far, void, pixels = math.inf, 0.0, 0, 0
        for pair in self.pairs:
            _check_sides(pair, target := self.read_target(pair))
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

    def read_target(self, pair: Pair) -> np.ndarray:
        metres = read_depth(pair.label, self._scale)
        if self._range:
            metres[(metres < self._range[0]) | (metres > self._range[1])] = 0
        return metres

    def is_labelled(self, target: np.ndarray) -> np.ndarray:
        return target > 0


def _check_sides(pair: Pair, label: np.ndarray) -> None:
    """Only an image whose header is in doubt is decoded, which names the fault."""
    if read_header(pair.image)[0] != set(label.shape):
        _check_same_size(pair, load_image(pair.image, WHOLE), label)


def _check_same_size(pair: Pair, image: np.ndarray, label: np.ndarray) -> None:
    if image.shape[:2] != label.shape:
        raise InputError(
            f"{pair.image} is {format_size(image.shape[:2])}, but its label {pair.label} is "
            f"{format_size(label.shape)}."
        )
