"""A class file whose heading names its columns, which can then be in any order and among others."""

import csv
import re
from pathlib import Path

from ...runtime.errors import InputError
from .names import loosely

_EITHER = ("class", "label", "category")
_NUMBER_HEADINGS = ("pixelvalue", "id", "classid", "labelid", "index", "idx", "number", "no", "value")
# For each field: its headings with the likeliest first, and what a cell must look like.
_FIELDS = {
    "name": (("name", "classname", "labelname", *_EITHER), r".+"),
    "index": ((*_NUMBER_HEADINGS, *_EITHER), r"-?\d{1,6}"),
    "red": (("r", "red"), r"\d{1,3}"),
    "green": (("g", "green"), r"\d{1,3}"),
    "blue": (("b", "blue"), r"\d{1,3}"),
}
_CHANNELS = ("red", "green", "blue")


def rows_by_heading(path: Path, lines: list[str]) -> list[dict[str, str]] | None:
    """Those after the first line, if that names columns for the name, red, green and blue."""
    mark = next((mark for mark in "\t;," if mark in lines[0]), ",")
    headings, *rows = (next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in lines)
    headings = [loosely(heading) for heading in headings]
    # A `class` or a `label` can be a name or a number, and its cells show which.
    numeric = [
        all("".join(row[at : at + 1]).strip().isdigit() for row in rows) for at in range(len(headings))
    ]
    columns = {}
    for field, (spellings, _) in _FIELDS.items():
        for heading in (heading for heading in spellings if heading in headings):
            if heading not in _EITHER or numeric[headings.index(heading)] == (field == "index"):
                columns.setdefault(field, headings.index(heading))
    if not columns.keys() >= {"name", *_CHANNELS}:
        return None
    others = set(range(len(headings))) - set(columns.values())
    if "index" not in columns and any(numeric[at] for at in others):
        return None  # those numbers may be the labels
    parsed = []
    for line, row in zip(lines[1:], rows, strict=True):
        cells = {field: row[column].strip() if column < len(row) else "" for field, column in columns.items()}
        wrong = [field for field, cell in cells.items() if not re.fullmatch(_FIELDS[field][1], cell)]
        if wrong or len(row) > len(headings):
            fault = (
                f"has {cells[wrong[0]]!r} for its {wrong[0]}" if wrong else "has more fields than the heading"
            )
            raise InputError(f"{path}: the line {line!r} {fault}. Write as in: sky,128,128,128")
        parsed.append(cells | {"colour": " ".join(cells[channel] for channel in _CHANNELS)})
    return parsed
