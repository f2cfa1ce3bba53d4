"""Labelled images, read one at a time."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phasebake.runtime.base.files import StrPath
from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.bundle.manifest import Labelling
from phasebake.runtime.errors import InputError
from phasebake.runtime.images.bit_depth import WHOLE
from phasebake.runtime.images.frames import Frame
from phasebake.runtime.images.loading import load_image

from .census import Census
from .class_table import read_class_table
from .labels import Mask, read_depth, read_header, read_mask
from .layouts import Layout, Pair, Split, find_layout
from .meaning import VOID, Known, Meaning, decide
from .names import check_kept_apart, means_void, some
from .reading import classes_of_masks, classes_of_shapes
from .remembering import remember, remembered_voids

logger = logging.getLogger("phasebake")

_CLASSES_SHOWN = 20
_GREY = PixelForm("grey")
# EXIF orientations.
_KEEPING_SIDES, _SWAPPING_SIDES = (2, 3, 4), (5, 6, 7, 8)


class Example(NamedTuple):
    image: np.ndarray
    """uint8 H x W x 3"""
    target: np.ndarray
    """H x W: int32 classes with VOID, or float32 metres with 0 where unknown."""


class LabelledImages(ABC):
    """Making one reads every label file, so that a fault in them is named before any slow work."""

    _UNKNOWN = VOID
    void_share: float
    bit_depth: int | None = None
    """Of 16-bit images. Checking the labels does not need it."""
    grey = False
    """The images are given as a grey camera would see them."""

    def __init__(self, layout: Layout, *settings: object) -> None:
        self.layout, self.pairs = layout.name, layout.pairs
        self.settings = (layout.name, *settings)
        _report_doubtful_turns(layout)

    def __len__(self) -> int:
        return len(self.pairs)

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Example:
        pair = self.pairs[index]
        image, target = load_image(pair.image, self.bit_depth), self.read_target(pair)
        _check_same_size(pair, image, target)
        if self.grey:
            image = Frame.encode(image, _GREY).packed(_GREY).repeat(3, axis=2)
        return Example(image, target)

    @abstractmethod
    def read_target(self, pair: Pair) -> np.ndarray: ...

    def is_labelled(self, target: np.ndarray) -> np.ndarray:
        return target != self._UNKNOWN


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
        self._drawings, self._key, self._label_of = found.drawings, None, {}
        if found.drawings:
            own, self._label_of = classes_of_shapes(found, given, bool(classes and not names))
        else:
            own, self._key = classes_of_masks(found, given, names, labelling)
        census = Census(self.pairs[0].label.parent)
        for pair in self.pairs:
            _check_sides(pair, (mask := self._read(pair)).values)
            census.add(pair.label, mask)
        # Of the values that come to share a label, as along a smooth edge, the commonest is shown.
        by_rarity = sorted(census.pixels, key=census.pixels.__getitem__)
        voids = remembered_voids(labelling, ignore_index)
        known = Known(ignore_index, own, classes, names and tuple(names), voids)
        meaning = decide(census, found, known)
        if names:
            listed = meaning.value_names
            in_use = [listed[v] for v in listed if v in census.pixels and v not in meaning.voids]
            check_kept_apart(list(listed.values()), in_use, names, "the model")
        self.classes, self.class_names = meaning.classes, tuple(meaning.names) if meaning.names else None
        self.labelling = labelling if classes else remember(meaning, census, found, ignore_index)
        class_of = {value: meaning.class_of(label) for value, label in sorted(census.label_of.items())}
        self._values, self._classes = np.array(list(class_of)), np.array(list(class_of.values()), np.int32)
        self.present_classes = sorted(set(class_of.values()) - {VOID})
        if not self.present_classes:
            raise InputError(f"Every pixel of the labels in {census.folder} is void.")
        voided = {meaning.places[value] for value in meaning.voids if value in meaning.places}
        self.void_classes = sorted((voided | known.void_classes) - set(self.present_classes))
        """Those that the model has, but that the labels leave void."""
        self.settings += (class_of, self.void_classes, self.class_names, self.labelling)
        # Other names give YOLO's files another meaning.
        self.settings += (self._label_of, self._key and self._key.labels, found.class_names)
        self.void_share = sum(census.pixels[label] for label in meaning.voids) / census.pixels.total()
        self._describe({census.label_of[value]: value for value in by_rarity}, meaning)

    def read_target(self, pair: Pair) -> np.ndarray:
        return self._classes[np.searchsorted(self._values, self._read(pair).values)]

    def _read(self, pair: Pair) -> Mask:
        drawing = self._drawings.get(pair.image)
        return Mask(drawing.mask(self._label_of)) if drawing else read_mask(pair.label, self._key)

    def _describe(self, value_of: Mapping[int, int], meaning: Meaning) -> None:
        kept = self.labelling.named_voids if self.labelling and not meaning.value_names else ()
        own_names = {void.label: void.name for void in kept} | dict(meaning.value_names)
        voids = {label: name for label, name in own_names.items() if label in meaning.voids}
        if ignored := [repr(name) for name in voids.values() if means_void(name)]:
            logger.info("Ignored, since the name means void: %s.", ", ".join(ignored))
        classes, void = [], []
        for label in sorted(value_of, key=value_of.__getitem__):
            value, place = value_of[label], meaning.places.get(label)
            name = own_names.get(label) if place is None else self.class_names and self.class_names[place]
            moved = "" if place in (value, None) else f" (as class {place})"
            (void if label in meaning.voids else classes).append(
                f"{value}{f' {name}' if name else ''}{moved}"
            )
        logger.info(
            "%s",
            f"The labels of {len(self)} images hold {len(self.present_classes)} of {self.classes} classes: "
            f"{some(classes, _CLASSES_SHOWN)}. {self.void_share:.1%} of the pixels are void"
            + (f" (label {some(void, _CLASSES_SHOWN)})." if void else "."),
        )


class DepthData(LabelledImages):
    """`scale` is the files' units to the metre. Depths outside `depth_range` count as unknown."""

    _UNKNOWN = 0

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


def _report_doubtful_turns(layout: Layout) -> None:
    """Labels may have been drawn on a photo as it is stored, or as its EXIF tag turns it."""
    names = []
    for image, label in layout.pairs:
        sides, tag = read_header(image)
        drawing = layout.drawings.get(image)
        size_confirms = len(sides) == 2 and (drawing is None or drawing.size_is_stated)
        in_doubt = tag in _KEEPING_SIDES or (tag in _SWAPPING_SIDES and not size_confirms)
        if in_doubt and (drawing.shapes if drawing else read_header(label)[1] != tag):
            names.append(image.name)
    if names:
        logger.warning(
            "An EXIF tag turns or flips %d of the images, and their labels cannot show whether they were "
            "drawn that way: %s. They are laid on the turned images. If your tool showed the images as "
            "stored, remove their orientation tags.",
            *(len(names), some(names, 5)),
        )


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
