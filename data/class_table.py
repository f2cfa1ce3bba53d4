"""Read a `--classes` file: names, perhaps with their numbers and colours."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from phasebake.runtime.bundle.manifest import Colour
from phasebake.runtime.errors import InputError

from . import class_columns, class_lines
from .class_documents import json_listing, yolo_listing
from .class_fields import Listing, are_distinct
from .documents import YAML_SUFFIXES, read_text
from .names import check_printable

MAX_CLASSES = 4096

# A comment, Excel's note of its separator, Markdown's fence, or LabelMe's void, which has no number.
_NO_CLASS = re.compile(r"#(?![0-9a-fA-F]{6}(?:[0-9a-fA-F]{2})?\b|\d).*|sep=.?|```\w*|__ignore__")
_PADDING = ",; \t"


@dataclass(frozen=True)
class ClassTable:
    path: Path
    names: Mapping[int, str]
    """By their labels in the files: as numbered, or else from 0."""
    colours: Mapping[Colour, int]
    numbered: bool
    other: "ClassTable | None" = None
    """Where the file's numbers may or may not be the labels, the less likely reading. The masks decide."""


def read_class_table(path: Path, fewest: int = 2) -> ClassTable:
    """One class is enough for shapes, which have a background too."""
    listing = yolo_listing(path) if path.suffix.lower() in YAML_SUFFIXES else _read_text(path, fewest)
    check_count(path, len(listing.names), fewest)
    table, other = _table(path, listing), listing.if_numbered
    numbers = other.numbers if other else None
    if not (other and numbers and are_distinct(numbers) and all(0 <= n < MAX_CLASSES for n in numbers)):
        return table
    numbered = _table(path, other)
    return replace(numbered, other=table) if min(numbers) <= 1 else replace(table, other=numbered)


def check_count(path: Path, count: int, fewest: int = 2) -> None:
    if not fewest <= count <= MAX_CLASSES:
        raise InputError(f"{path} must name {fewest} to {MAX_CLASSES} classes, one a line; it has {count}.")


def _table(path: Path, listing: Listing) -> ClassTable:
    names: dict[int, str] = {}
    colours: dict[Colour, int] = {}
    for place, name in enumerate(map(str.strip, listing.names)):
        label = listing.numbers[place] if listing.numbers else place
        if not name:
            raise InputError(f"{path}: class {label} has no name.")
        check_printable(name, path)
        if label in names or not 0 <= label < MAX_CLASSES:
            raise InputError(
                f"{path}: the number {label} of {name!r:.80} is repeated, or not from 0 to {MAX_CLASSES - 1}."
            )
        names[label] = name
        if listing.colours:
            colour = listing.colours[place]
            if min(colour) < 0 or max(colour) > 255 or colours.setdefault(colour, label) != label:
                raise InputError(
                    f"{path}: the colour {colour} of {name!r:.80} is repeated, or not from 0 to 255."
                )
    return ClassTable(path, dict(sorted(names.items())), colours, bool(listing.numbers))


def _read_text(path: Path, fewest: int) -> Listing:
    text = read_text(path)
    ends = text.lstrip()[:1], text.rstrip()[-1:]
    if path.suffix.lower() == ".json" or ends[0] == "{" or ends == ("[", "]"):
        return json_listing(path)
    # Spreadsheets pad their rows, the empty ones too.
    with_blanks = [
        line.strip(" ") if bare.strip() else ""
        for line in text.split("\n")
        if not _NO_CLASS.fullmatch(bare := line.strip(_PADDING))
    ]
    filled = [place for place, line in enumerate(with_blanks) if line]
    if not fewest <= len(filled) <= 2 * MAX_CLASSES:
        check_count(path, len(filled), fewest)
    lines = [with_blanks[place] for place in filled]
    listing = class_columns.read_listing(path, lines) or class_lines.read_listing(path, lines)
    if listing.numbers or listing.colours:
        return listing
    if len(listing.names) == len(lines) and class_columns.is_heading_word(listing.names[0]):
        raise InputError(
            f"{path} begins with {listing.names[0]!r}, which may be a heading or a class. "
            "Remove it, or number the lines, as in 0,sky."
        )
    for earlier, later in pairwise(filled[len(filled) - len(listing.names) :]):
        if later > earlier + 1:
            raise InputError(
                f"{path} has a blank line after {with_blanks[earlier]!r:.80}, which leaves the later "
                "classes' numbers in doubt. Remove it, or name that class."
            )
    return listing
