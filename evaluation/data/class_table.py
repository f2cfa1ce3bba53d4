"""Read a `--classes` file: names, perhaps with their numbers and colours."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...runtime.bundle.manifest import Colour
from ...runtime.errors import InputError
from .class_columns import rows_by_heading
from .documents import YAML_SUFFIXES, read_text, read_yaml

MAX_CLASSES = 4096

_MARK = r"\s*[,;:\t]\s*"
_GAP = rf"(?:{_MARK}|\s+)"
_INDEX = r'"?(?P<index>-?\d{1,6})"?'
_NAME = r"(?P<name>.*?[^\W\d].*?)"
_COLOUR = rf'["(\[]*(?P<colour>#[0-9a-fA-F]{{6}}|\d{{1,3}}(?:"?{_GAP}"?\d{{1,3}}){{2}})[")\]]*'
# The first that every line has is the file's. CVAT puts two more fields after the colour.
_FORMS = tuple(
    re.compile(form)
    for form in (
        rf"{_INDEX}{_GAP}{_COLOUR}{_GAP}{_NAME}",
        rf"{_COLOUR}{_GAP}{_NAME}",
        rf"{_INDEX}{_MARK}{_NAME}{_GAP}{_COLOUR}",
        rf"{_INDEX}\s+{_NAME}{_GAP}{_COLOUR}",
        rf"{_NAME}{_MARK}{_INDEX}{_MARK}{_COLOUR}",
        rf"{_NAME}{_GAP}{_COLOUR}(?::[^:]*:[^:]*)?",
        rf"{_INDEX}{_MARK}{_NAME}",
        rf"{_NAME}{_MARK}{_INDEX}",
    )
)
# "1 sky" is numbered, and "30 mph" is a name.
_COUNTED = re.compile(rf"{_INDEX}\.?\s+{_NAME}")
# In most names, it shows a table in some other form.
_NUMBER_FIELD = re.compile(rf"{_MARK}\d[\d.E+]*(?:{_MARK}|$)|^\d[\d.]*{_MARK}")
_HEADER_WORDS = (
    "id|idx|index|no|number|value|pixel|class|classes|classname|category|label|labels|name|names"
    "|r|g|b|red|green|blue|rgb|hex|colou?r"
)
_HEADER = re.compile(rf"(?:[\W_]*(?:{_HEADER_WORDS})(?![a-z]))+[\W_]*", re.IGNORECASE)
# Alone on a line, any other of those words is a class.
_HEADING = re.compile(r"class|label|name|category|\bid|index|[,;:\t]", re.IGNORECASE)
# A comment, or LabelMe's void, which has no number.
_NO_CLASS = re.compile(r"#(?![0-9a-fA-F]{6}\b|\d).*|__ignore__")
_LONGEST_LINE = 300


@dataclass(frozen=True)
class ClassTable:
    path: Path
    names: Mapping[int, str]
    """By their labels in the files: as numbered, or else from 0."""
    colours: Mapping[Colour, int]
    numbered: bool


def read_class_table(path: Path, fewest: int = 2) -> ClassTable:
    """One class is enough for shapes, which have a background too."""
    if path.suffix.lower() in YAML_SUFFIXES:
        return _read_yolo_names(path, fewest)
    with_blanks = _read_lines(path)
    lines = list(filter(None, with_blanks))
    rows = rows_by_heading(path, lines) if lines else None
    if rows is not None or _has_heading(path, lines):
        del with_blanks[0], lines[0]
    check_count(path, len(lines), fewest)
    rows = rows or _parse(path, lines)
    numbered = "index" in rows[0]
    if "" in with_blanks and not numbered and "colour" not in rows[0]:
        raise InputError(
            f"{path} has a blank line after {with_blanks[with_blanks.index('') - 1]!r}, which leaves the "
            "later classes' numbers in doubt. Remove it, or name that class."
        )
    more_columns = (
        _NUMBER_FIELD.search(row["name"]) or ("colour" in row and "\t" in row["name"]) for row in rows
    )
    if 2 * sum(map(bool, more_columns)) > len(rows):
        raise InputError(
            f"{path}: cannot tell the name, number and colour in {lines[0]!r}. "
            "Write whole numbers, in the order of: 1,sky,128,128,128"
        )
    names: dict[int, str] = {}
    colours: dict[Colour, int] = {}
    for position, (line, row) in enumerate(zip(lines, rows, strict=True)):
        index = int(row.get("index", position))
        if index in names or not 0 <= index < MAX_CLASSES:
            raise InputError(
                f"{path}: the number in {line!r} is repeated, or not from 0 to {MAX_CLASSES - 1}."
            )
        names[index] = row["name"].strip().strip('"')
        if "colour" in row:
            colour = _colour(row["colour"])
            if max(colour) > 255 or colours.setdefault(colour, index) != index:
                raise InputError(f"{path}: the colour in {line!r} is repeated, or has a value over 255.")
    return ClassTable(path, dict(sorted(names.items())), colours, numbered)


def check_count(path: Path, count: int, fewest: int = 2) -> None:
    if not fewest <= count <= MAX_CLASSES:
        raise InputError(f"{path} must name {fewest} to {MAX_CLASSES} classes, one a line; it has {count}.")


def _read_yolo_names(path: Path, fewest: int) -> ClassTable:
    content = read_yaml(path)
    names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict):
        raise InputError(f"{path} has no `names`, such as: names: [cat, dog]")
    for key, name in names.items():
        if not (re.fullmatch(r"\d{1,4}", key) and int(key) < MAX_CLASSES and isinstance(name, str) and name):
            raise InputError(f"{path}: in `names`, {key}: {name!r:.60} is not a class's number and its name.")
    check_count(path, len(names), fewest)
    return ClassTable(path, dict(sorted((int(k), name.strip()) for k, name in names.items())), {}, True)


def _read_lines(path: Path) -> list[str]:
    """Those that name a class, and any heading."""
    padless = (line.rstrip(",; \t").strip() for line in read_text(path).splitlines())  # as a spreadsheet pads
    lines = "\n".join(line for line in padless if not _NO_CLASS.fullmatch(line)).strip().splitlines()
    if any(len(line) > _LONGEST_LINE for line in lines):
        raise InputError(f"{path} has a line of over {_LONGEST_LINE} characters. Write one class a line.")
    return lines


def _has_heading(path: Path, lines: list[str]) -> bool:
    if not (lines and _HEADER.fullmatch(lines[0]) and _HEADING.search(lines[0])):
        return False
    if not re.search(_MARK, lines[0]) and not any(re.search(r"\d", line) for line in lines[1:2]):
        raise InputError(
            f"{path} begins with {lines[0]!r}, which may be a heading or a class. "
            "Remove it, or number the lines, as in 0,sky."
        )
    return True


def _parse(path: Path, lines: list[str]) -> list[dict[str, str]]:
    for form in _FORMS:
        matches = [form.fullmatch(line) for line in lines]
        if all(matches):
            return [match.groupdict() for match in matches if match]
        if 2 * sum(map(bool, matches)) > len(lines):
            raise InputError(
                f"{path}: the line {lines[matches.index(None)]!r} is not laid out as the others."
            )
    counted = [match.groupdict() for line in lines if (match := _COUNTED.fullmatch(line))]
    numbers = [int(row["index"]) for row in counted]
    if len(counted) == len(lines) and numbers[0] in (0, 1):
        return counted
    if len(counted) == len(lines) - 1 > 1 and numbers[:2] in ([0, 1], [1, 2]):
        odd = next(line for line in lines if not _COUNTED.fullmatch(line))
        raise InputError(f"{path}: the line {odd!r} is not laid out as the others.")
    return [{"name": line} for line in lines]


def _colour(text: str) -> Colour:
    red, green, blue = bytes.fromhex(text[1:]) if text[0] == "#" else map(int, re.findall(r"\d+", text))
    return red, green, blue
