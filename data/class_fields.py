"""What every form of class file comes down to: names, numbers and colours."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from phasebake.runtime.bundle.manifest import Colour

from .labels import USUAL_IGNORE_INDEX

WHOLE_NUMBER = re.compile(r"-?\d{1,9}")
HEX_COLOUR = re.compile(r"#([0-9a-fA-F]{6})(?:[0-9a-fA-F]{2})?")
_CHANNELS = re.compile(
    r"(?i:rgba?)?[(\[]?\s*(\d{1,3})[\s,;]+(\d{1,3})[\s,;]+(\d{1,3})(?:[\s,;]+\d{0,3}\.?\d{1,20})?\s*[)\]]?"
)


class Listing(NamedTuple):
    names: Sequence[str]
    numbers: Sequence[int] | None = None
    colours: Sequence[Colour] | None = None
    if_numbered: "Listing | None" = None
    """The other reading, where the file has numbers that may or may not be the labels."""


def parse_colour(text: str) -> Colour | None:
    """Without any alpha."""
    if found := HEX_COLOUR.fullmatch(text):
        red, green, blue = bytes.fromhex(found[1])
    elif found := _CHANNELS.fullmatch(text):
        red, green, blue = map(int, found.groups())
    else:
        return None
    return red, green, blue


def parse_colours(texts: Sequence[str]) -> list[Colour] | None:
    colours = [colour for text in texts if (colour := parse_colour(text))]
    return colours if len(colours) == len(texts) else None


def parse_numbers(texts: Sequence[str]) -> list[int] | None:
    return list(map(int, texts)) if all(map(WHOLE_NUMBER.fullmatch, texts)) else None


def are_distinct(entries: Sequence[object]) -> bool:
    return len(set(entries)) == len(entries)


def count_up(numbers: Sequence[int]) -> bool:
    """From 0 or 1 with no gap, in any order, and perhaps with the usual void."""
    ordered = sorted(numbers)
    if len(ordered) > 2 and ordered[-1] == USUAL_IGNORE_INDEX:
        ordered.pop()
    return ordered[0] in (0, 1) and ordered == list(range(ordered[0], ordered[0] + len(ordered)))
