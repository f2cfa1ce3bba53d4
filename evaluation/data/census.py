"""What a set of masks holds, before any meaning is given to it."""

from collections import Counter
from pathlib import Path

import numpy as np

from ...runtime.bundle.manifest import Colour
from ...runtime.errors import InputError
from .labels import Mask


class Census:
    def __init__(self) -> None:
        self.pixels: Counter[int] = Counter()
        self.first_file: dict[int, Path] = {}
        self.combinations: set[frozenset[int]] = set()
        """The sets of values that occur together in one file."""
        self.in_bytes, self.by_colour = True, False
        self._colours: dict[int, tuple[list[int], Path]] = {}

    def add(self, path: Path, mask: Mask) -> None:
        values, counts = (array.tolist() for array in np.unique(mask.values, return_counts=True))
        self.pixels.update(dict(zip(values, counts, strict=True)))
        self.first_file = dict.fromkeys(values, path) | self.first_file
        self.combinations.add(frozenset(values))
        self.in_bytes &= mask.values.itemsize == 1
        self.by_colour |= mask.by_colour
        if mask.palette is not None:
            for value in values:
                self._check_colour(value, mask.palette[value].tolist(), path)

    @property
    def palette(self) -> dict[int, Colour]:
        """The colour of each value that a palette showed."""
        return {value: (red, green, blue) for value, ((red, green, blue), _) in self._colours.items()}

    def _check_colour(self, index: int, colour: list[int], path: Path) -> None:
        earlier, first = self._colours.setdefault(index, (colour, path))
        if earlier != colour:
            raise InputError(
                f"The palettes differ: index {index} is {tuple(earlier)} in {first} and {tuple(colour)} in "
                f"{path}, so it may not be one class. Give --classes a table of names and colours, with "
                "lines such as: sky,128,128,128"
            )
