"""A class file whose heading names its columns, which can then be in any order and among others."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from phasebake.runtime.bundle.manifest import Colour
from phasebake.runtime.errors import InputError

from . import class_lines
from .class_fields import (
    WHOLE_NUMBER,
    Listing,
    are_distinct,
    count_up,
    parse_colour,
    parse_colours,
    parse_numbers,
)
from .names import loosely

_EITHER = ("class", "label", "category")
_NUMBERS = ("pixelvalue", "id", "classid", "labelid", "categoryid", "index", "idx", "number", "no", "value")
# With the likeliest first.
_HEADINGS = {
    "name": ("name", "names", "classname", "labelname", "categoryname", *_EITHER, "classes", "labels"),
    "number": (*_NUMBERS, *_EITHER),
    "red": ("r", "red"),
    "green": ("g", "green"),
    "blue": ("b", "blue"),
    "colour": ("rgb", "rgba", "colorrgb", "hex", "color", "colour"),
    "alpha": ("a", "alpha"),
}
_KNOWN = {heading for headings in _HEADINGS.values() for heading in headings}
_CHANNELS = ("red", "green", "blue")
_TITLE_LINES = 4

Column = Sequence[str]


def read_listing(path: Path, lines: Sequence[str]) -> Listing | None:
    """None if no heading names a column of names or numbers."""
    start, mark = _find_heading(lines)
    if not mark:
        return None
    try:
        written, *rows = filter(any, _cells(lines[start:], mark))
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}.") from error
    headings = [loosely(heading) for heading in written]
    if long := [row for row in rows if any(row[len(headings) :])]:
        # Where no other column can hold them, the further fields are of a name or a colour.
        if _KNOWN.issuperset(headings) and not {"b", "blue"} & set(headings[:-1]):
            listing = class_lines.read_listing(path, lines[start + 1 :])
            if listing.numbers or listing.colours:
                return listing
        raise InputError(
            f"{path}: the line {mark.join(long[0])!r:.80} has more fields than the heading. "
            f"Put a field that holds {mark!r} in double quotes."
        )
    columns = [[row[at] if at < len(row) else "" for row in rows] for at in range(len(headings))]
    return _of_columns(path, headings, columns) if rows else Listing([])


def is_heading_word(line: str) -> bool:
    """Alone on a line, any of the other headings is a class."""
    return loosely(line) in (*_HEADINGS["name"], "id", "index")


def _cells(lines: Sequence[str], mark: str, strict: bool = True) -> list[list[str]]:
    rows = csv.reader((f"{line}\n" for line in lines), delimiter=mark, skipinitialspace=True, strict=strict)
    return [[cell.strip() for cell in row] for row in rows]


def _find_heading(lines: Sequence[str]) -> tuple[int, str | None]:
    """Its place below any title, and its separator."""
    for place, line in enumerate(lines[: _TITLE_LINES + 1]):
        mark = _mark_in_heading(line)
        # Further down a list, "label, tag" is a class, unless a table follows.
        if mark and (place == 0 or (mark != " " and mark in "".join(lines[place + 1 : place + 2]))):
            return place, mark
        if re.search(r"[,;\t]\s*\w", line):  # which no title has
            break
    return 0, None


def _mark_in_heading(line: str) -> str | None:
    if len(line) > csv.field_size_limit() or loosely(line) in _KNOWN:
        return None
    for mark in "\t;,:| ":
        cells = [cell for row in _cells([line], mark, strict=False) for cell in row if cell]
        headings = set(map(loosely, cells))
        if (
            len(cells) > 1
            and headings.intersection(_HEADINGS["name"] + _HEADINGS["number"])
            and not any(re.match(r"[#(\[]?\d|#\w", cell) for cell in cells)
            and (mark in "\t;," or headings <= _KNOWN)
        ):
            return mark
    return None


def _of_columns(path: Path, headings: list[str], columns: Sequence[Column]) -> Listing:
    places: dict[str, int] = {}
    for field, spellings in _HEADINGS.items():
        for place in (headings.index(heading) for heading in spellings if heading in headings):
            # A `class` or a `label` can be a name or a number, and its cells show which.
            if headings[place] not in _EITHER or bool(parse_numbers(columns[place])) == (field == "number"):
                places.setdefault(field, place)
    headed = {field: columns[place] for field, place in places.items()}
    others = [cells for place, cells in enumerate(columns) if place not in places.values() and any(cells)]
    texts = [cells for cells in others if all(cells) and not (parse_numbers(cells) or parse_colours(cells))]
    if "name" not in headed and len(texts) != 1:
        raise InputError(f"{path}: cannot tell which column holds the names. Give it the heading: name")
    names = headed.get("name") or texts[0]
    numbers = [found for cells in others if (found := parse_numbers(cells))]
    if "number" in headed:
        return Listing(names, _numbers(path, headed, "number"), _colours(path, headed, others, numbers))
    counting = [column for column in numbers if count_up(column)]
    if len(counting) > 1:
        raise InputError(f"{path}: cannot tell which column holds the labels. Give it the heading: id")
    labels = counting[0] if counting else numbers[0] if len(numbers) == 1 else None
    colours = _colours(path, headed, others, [column for column in numbers if column is not labels])
    return Listing(names, None, colours, Listing(names, labels, colours) if labels else None)


def _numbers(path: Path, headed: Mapping[str, Column], field: str) -> list[int]:
    if wrong := [cell for cell in headed[field] if not WHOLE_NUMBER.fullmatch(cell)]:
        raise InputError(f"{path}: a line has {wrong[0]!r:.60} for its {field}. Write a whole number.")
    return list(map(int, headed[field]))


def _colours(
    path: Path, headed: Mapping[str, Column], others: Sequence[Column], numbers: Sequence[Sequence[int]]
) -> list[Colour] | None:
    if all(channel in headed for channel in _CHANNELS):
        red, green, blue = (_numbers(path, headed, channel) for channel in _CHANNELS)
        return list(zip(red, green, blue, strict=True))
    if "colour" in headed:
        cells = [f"#{cell}" if parse_colour(f"#{cell}") else cell for cell in headed["colour"]]
        wrong = [cell for cell in cells if not parse_colour(cell)]
        if not wrong:
            return parse_colours(cells)
        if len(wrong) < len(cells):  # otherwise they are words, such as "dark red"
            raise InputError(f"{path}: a line has {wrong[0]!r:.60} for its colour. Write as in: #808080")
    found = [colours for cells in others if (colours := parse_colours(cells))]
    if len(numbers) in (3, 4) and all(0 <= value <= 255 for column in numbers for value in column):
        found.append(list(zip(numbers[0], numbers[1], numbers[2], strict=True)))
    return found[0] if len(found) == 1 and are_distinct(found[0]) else None
