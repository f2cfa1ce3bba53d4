"""Whether the indices of palette masks can be taken for their classes."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from phasebake.runtime.bundle.manifest import Colour
from phasebake.runtime.errors import InputError

from .labels import Mask

logger = logging.getLogger("phasebake")

# Among thousands of random colours, a few are alike by chance.
_CHANCE = 0.01


class Palettes:
    def __init__(self) -> None:
        self._first: dict[int, tuple[Colour, Path]] = {}
        self._indices: defaultdict[Colour, Counter[int]] = defaultdict(Counter)
        """In how many files a colour has each index."""
        self._difference = self._unlisted = ""

    def add(self, path: Path, mask: Mask, held: Iterable[int]) -> None:
        self._unlisted = self._unlisted or mask.unlisted
        if mask.palette is None:
            return
        for index in held:
            red, green, blue = mask.palette[index].tolist()
            self._indices[colour := (red, green, blue)][index] += 1
            earlier, first = self._first.setdefault(index, (colour, path))
            if earlier != colour and not self._difference:
                self._difference = f"index {index} is {earlier} in {first} and {colour} in {path}"

    @property
    def colours(self) -> dict[int, Colour]:
        """The colour of each index, if the files agree on them."""
        return {} if self._difference else {index: colour for index, (colour, _) in self._first.items()}

    def check(self, classes: int | None, some_by_colour: bool) -> None:
        """Raise, unless the indices are the labels. `classes` is their count, if that is known."""
        if self._difference and self._are_arbitrary(classes) and not (self._unlisted and some_by_colour):
            logger.warning(
                "Each mask has colours of its own (%s), so the masks are read by index.", self._difference
            )
        elif self._unlisted:
            raise InputError(self._unlisted)
        elif self._difference:
            raise InputError(
                f"The palettes differ: {self._difference}, so it may not be one class. Give --classes a "
                "table of names and colours, with lines such as: sky,128,128,128. If the indices are right, "
                "save them as grey PNGs."
            )

    def _are_arbitrary(self, classes: int | None) -> bool:
        """A PNG optimiser keeps a class's colour and changes its index. A random palette does the reverse."""
        by_chance = _CHANCE * len(self._indices)
        moved = sum(len(indices) > 1 for indices in self._indices.values())
        shared = sum(indices.total() > 1 for indices in self._indices.values())
        too_many = classes is not None and len(self._indices) > classes + 1  # one may be void
        return moved <= by_chance and (shared <= by_chance or too_many)
