"""Each label's name and colour. runtime/cpp/src/classes.cpp gives the same."""

import colorsys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from .manifest import Colour, ModelInfo, class_count

# Most models have few classes, so the first colours are chosen to be bright and far apart.
_FIRST_COLOURS = bytes.fromhex(
    "3c9bff ff9a2e fff04a 9b5cff ff6fc8 2fc24f 21e6d8 b5713f f5323c c4ff6b "
    "ffffff 2a46e8 ffc9a8 0b8f86 c21f8f b9c8ff 8f9a1a 8c8c9b 8f1d2c a8f5c8"
)
_GOLDEN_RATIO = (5**0.5 - 1) / 2

Chosen = tuple[Colour | None, ...]
"""The user's colour for each class that has one."""


class LabelClass(NamedTuple):
    name: str
    """The label's number, if the bundle names no classes."""
    colour: Colour
    """Red, green and blue, as `predict` draws it."""


def classes_of(model: ModelInfo, count_logits: Callable[[], int]) -> tuple[LabelClass, ...]:
    names = model.class_names or tuple(map(str, range(class_count(count_logits()))))
    colours = label_palette(len(names), model.class_colours).tolist()
    return tuple(LabelClass(name, tuple(colour)) for name, colour in zip(names, colours, strict=True))


@cache
def label_palette(classes: int, chosen: Chosen = ()) -> np.ndarray:
    """Read-only uint8 [classes, 3]. Any other class's colour depends on its index alone."""
    shades = ((0.8, 0.95), (0.9, 0.7), (0.45, 1.0), (0.5, 0.7))
    colours = [
        colorsys.hsv_to_rgb((0.58 + index * _GOLDEN_RATIO) % 1, *shades[index // 3 % len(shades)])
        for index in range(classes)
    ]
    palette = np.round(255 * np.array(colours)).astype(np.uint8)
    first = np.frombuffer(_FIRST_COLOURS, np.uint8).reshape(-1, 3)[:classes]
    palette[: len(first)] = first
    for index, colour in enumerate(chosen[:classes]):
        palette[index] = palette[index] if colour is None else colour
    palette.flags.writeable = False
    return palette
