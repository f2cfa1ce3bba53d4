"""What a set of masks holds, before any meaning is given to it."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .labels import Mask
from .palettes import Palettes


class Census:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.label_of: dict[int, int] = {}
        """What each value in the files counts as: itself, unless it is a grey."""
        self.pixels: Counter[int] = Counter()
        self.inside: Counter[int] = Counter()
        """The pixels whose eight neighbours have their value."""
        self.on_slopes: Counter[int] = Counter()
        """The pixels that lie between a darker neighbour and a lighter one."""
        self.first_file: dict[int, Path] = {}
        self.combinations: set[frozenset[int]] = set()
        """The sets of values that occur together in one file."""
        self.in_bytes, self.by_colour = True, False
        self.palettes = Palettes()

    def add(self, path: Path, mask: Mask) -> None:
        held = _count(mask.values)
        self.label_of |= {value: value for value in held}
        self.pixels.update(held)
        self.first_file = dict.fromkeys(held, path) | self.first_file
        self.combinations.add(frozenset(held))
        self.in_bytes &= mask.values.itemsize == 1
        self.by_colour |= mask.by_colour
        self.palettes.add(path, mask, held)
        self.inside.update(held)
        self.inside.subtract(_count(mask.values[~_is_inside(mask.values)]))
        self.on_slopes.update(_count(mask.values[_is_on_slope(mask.values)]))

    def relabel(self, new: Mapping[int, int]) -> None:
        """From now on, it is as if the files held these labels in place of their values."""
        counts, self.pixels = self.pixels, Counter()
        for value, count in counts.items():
            self.pixels[new[value]] += count
        self.label_of = {value: new[label] for value, label in self.label_of.items()}
        self.first_file = {new[value]: path for value, path in self.first_file.items()}
        self.combinations = {frozenset(new[value] for value in held) for held in self.combinations}


def _count(values: np.ndarray) -> dict[int, int]:
    found, counts = np.unique(values, return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


def _is_inside(values: np.ndarray) -> np.ndarray:
    level = (values[:, :-2] == values[:, 1:-1]) & (values[:, 1:-1] == values[:, 2:])
    alike = values[:-1, 1:-1] == values[1:, 1:-1]
    inside = np.zeros(values.shape, bool)
    inside[1:-1, 1:-1] = level[:-2] & level[1:-1] & level[2:] & alike[:-1] & alike[1:]
    return inside


def _is_on_slope(values: np.ndarray) -> np.ndarray:
    sloped = np.zeros(values.shape, bool)
    for lines, marks in ((values, sloped), (values.T, sloped.T)):
        rises, falls = lines[:-1] < lines[1:], lines[:-1] > lines[1:]
        marks[1:-1] |= (rises[:-1] & rises[1:]) | (falls[:-1] & falls[1:])
    return sloped
