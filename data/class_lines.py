"""A class file with no heading that names its columns, so that what each column holds must show it.

A line is a name with numbers before or after it. Only what every line has is a column.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, product, takewhile
from pathlib import Path
from typing import NamedTuple

from phasebake.runtime.errors import InputError

from .class_fields import Listing, are_distinct, count_up, parse_colour, parse_colours, parse_numbers

_LONGEST_LINE = 300
_MARKS = ",;:=|\t"
_FIELD = re.compile(rf'"(?:[^"]|"")*"(?![^\s{_MARKS}])|(?i:rgba?)?[(\[][\d\s,.;]+[)\]]|[^\s{_MARKS}]+')
_NUMBER = re.compile(r"(-?\d*\.?\d+)[.)]?")
_CVAT_ACTIONS = re.compile(r"(?<=:)(\d+,\d+,\d+):[^:]*:[^:]*$")
_DASH_AFTER_NUMBER = re.compile(r"^(\d+) +->? +(?=\D)")
_WAY_OUT = (
    "Name the columns in the first line, such as id,name,r,g,b,notes; or put each name in double quotes, "
    "one a line."
)


class _Field(NamedTuple):
    start: int
    end: int
    value: str | None
    """A number or a colour. None for words."""
    gap: str
    """The marks before it, without the spaces."""


class _Reading(NamedTuple):
    doubt: float
    listing: Listing
    names: Sequence[list[_Field]]
    """The fields of each line that the columns leave."""


def read_listing(path: Path, lines: Sequence[str]) -> Listing:
    if any(len(line) > _LONGEST_LINE for line in lines):
        raise InputError(f"{path} has a line of over {_LONGEST_LINE} characters. Write one class a line.")
    lines = [_DASH_AFTER_NUMBER.sub(r"\1 ", _CVAT_ACTIONS.sub(r"\1", line)) for line in lines]
    rows = list(map(_fields, lines))
    if not all(rows):
        raise InputError(f"{path}: the line {lines[rows.index([])]!r} has no name.")
    has_values = [row[0].value or row[-1].value for row in rows]
    if len(rows) > 2 and not has_values[0] and all(has_values[1:]):
        below = _read(path, lines[1:], rows[1:])
        if below.numbers or below.colours or 0 in ((below.if_numbered or below).numbers or ()):
            return below  # so the first line is a heading, in whichever language
    return _read(path, lines, rows)


def _fields(line: str) -> list[_Field]:
    fields: list[_Field] = []
    for found in _FIELD.finditer(line):
        bare = found[0].strip('"').strip()
        number = _NUMBER.fullmatch(bare)
        value = number[1] if number else bare if parse_colour(bare) else None
        gap = line[fields[-1].end : found.start()] if fields else ""
        fields.append(_Field(*found.span(), value, "".join(sorted(set(gap) & set(_MARKS)))))
    return fields


def _read(path: Path, lines: Sequence[str], rows: Sequence[list[_Field]]) -> Listing:
    readings = sorted(_readings(lines, rows), key=lambda reading: reading.doubt)
    if not readings or (len(readings) > 1 and readings[0].doubt == readings[1].doubt):
        raise InputError(f"{path}: cannot tell the name, number and colour in {lines[0]!r}. {_WAY_OUT}")
    _, listing, names = readings[0]
    _check_only_names(path, lines, names)
    if listing.numbers:
        return listing
    # As in "30 mph" and "7 road", which only the masks can tell apart.
    for place, rest in ((0, slice(1, None)), (-1, slice(-1))):
        numbers = parse_numbers([name[place].value or "" if len(name) > 1 else "" for name in names])
        if numbers and are_distinct(
            bare := [_text(line, n[rest]) for line, n in zip(lines, names, strict=True)]
        ):
            return listing._replace(if_numbered=Listing(bare, numbers, listing.colours))
    return listing


def _readings(lines: Sequence[str], rows: Sequence[list[_Field]]) -> Iterator[_Reading]:
    """Each way to take the columns for a number and a colour, with how much in it is unusual."""
    most_before, most_after = (
        min(len(list(takewhile(lambda field: field.value, row[::step]))) for row in rows) for step in (1, -1)
    )
    shortest = min(map(len, rows))
    for before, after in product(range(min(most_before, 5) + 1), range(min(most_after, 5) + 1)):
        if before + after >= shortest:
            continue
        kept = [row[before : len(row) - after] for row in rows]
        # A mark ends a name, so only spaces can join a number to it.
        if (before < most_before and all(name[1:] and name[1].gap for name in kept)) or (
            after < most_after and all(name[1:] and name[-1].gap for name in kept)
        ):
            continue
        names = [_text(line, name) for line, name in zip(lines, kept, strict=True)]
        spaced = {before - 1} if before and not any(row[before].gap for row in rows) else set()
        spaced |= {-after} if after and not any(row[-after].gap for row in rows) else set()
        doubt = most_before - before + most_after - after
        # "grade 1" and "grade 2" are two names, though "1 car" and "2 car" can be two labels of one class.
        if spaced and not are_distinct(names) and (min(spaced) < 0 or len(set(names)) == 1):
            doubt += 2
        for more, listing in _typed(names, rows, [*range(before)], [*range(-after, 0)], spaced):
            yield _Reading(doubt + more, listing, kept)


def _typed(
    names: list[str], rows: Sequence[list[_Field]], before: list[int], after: list[int], spaced: set[int]
) -> Iterator[tuple[float, Listing]]:
    """`spaced` are the columns that only a space parts from the name."""

    def cells(*places: int) -> list[str]:
        return [" ".join(row[place].value or "" for place in places) for row in rows]

    for label in (None, *{*before[:1], *before[-1:], *after[:1], *after[-1:]}):
        left, right = ([place for place in side if place != label] for side in (before, after))
        channels = left or right
        numbers = None if label is None else parse_numbers(cells(label))
        colours = parse_colours(cells(*channels)) if channels else None
        if (left and right) or (label is not None and not numbers) or (channels and not colours):
            continue
        if len({rows[0][place].gap for place in channels[1:]}) > 1:
            continue
        if numbers and label in spaced and not count_up(numbers):
            continue
        doubt = 0.5 * (label in spaced and label in after)
        if numbers and not count_up(numbers):
            doubt += 1 if are_distinct(numbers) else 3
        if colours and not are_distinct(colours):
            doubt += 1.5
        if len(channels) == 4 and not _is_alpha(cells(channels[3])):
            doubt += 1
        yield doubt, Listing(names, numbers, colours)


def _is_alpha(cells: Sequence[str]) -> bool:
    """Alike for every class, except perhaps a clear background."""
    shown = [cell for cell in cells if float(cell)]
    return len(set(shown)) == 1 and len(shown) >= max(len(cells) - 1, min(len(cells), 2))


def _text(line: str, fields: Sequence[_Field]) -> str:
    text = line[fields[0].start : fields[-1].end]
    return next(csv.reader([text]))[0] if len(fields) == 1 and text[0] == text[-1] == '"' else text


def _check_only_names(path: Path, lines: Sequence[str], names: Sequence[list[_Field]]) -> None:
    """What is left of each line must be one name, and no table in a form that was not understood."""
    tabular = list(map(_holds_columns, names))
    counted = [name[0].value for name in names if name[1:] and name[0].value]
    if len(names) - 1 == len(counted) > 1 and counted[:2] in (["0", "1"], ["0", "2"], ["1", "2"], ["1", "3"]):
        tabular = [bool(name[1:] and name[0].value) for name in names]
    mostly = 2 * sum(tabular) >= len(names)
    if mostly or any(map(_holds_colour, names)):
        odd = [line for line, is_so in zip(lines, tabular, strict=True) if is_so != mostly]
        if odd:
            raise InputError(f"{path}: the line {odd[0]!r} is not laid out as the others. {_WAY_OUT}")
        raise InputError(f"{path}: cannot tell the name, number and colour in {lines[0]!r}. {_WAY_OUT}")
    for mark in (mark for mark in ",;\t" if all(mark in line for line in lines)):
        parted = [
            (line, line[field.start - 2 : field.start])
            for line, name in zip(lines, names, strict=True)
            for field in name[1:]
            if mark in field.gap
        ]
        # Some names list synonyms, as in "building, edifice".
        if len(dict(parted)) == len(set(lines)) or any(gap != ", " for _, gap in parted):
            raise InputError(f"{path}: cannot tell which field of {parted[0][0]!r} is the name. {_WAY_OUT}")


def _holds_columns(name: Sequence[_Field]) -> bool:
    pairs = pairwise(name)
    return _holds_colour(name) or any(field.gap and (field.value or last.value) for last, field in pairs)


def _holds_colour(name: Sequence[_Field]) -> bool:
    values = [field.value or "" for field in name]
    return any(map(parse_colour, values)) or any(map(all, zip(values, values[1:], values[2:], strict=False)))
