"""A class file in JSON, or YOLO's in YAML."""

from pathlib import Path
from typing import Any

from phasebake.runtime.errors import InputError

from .class_fields import Listing, parse_colour, parse_colours, parse_numbers
from .documents import Entry, parse_as, read_json, read_yaml


class _YoloSettings(Entry):
    names: list[str] | dict[int, str]


def yolo_listing(path: Path) -> Listing:
    names = parse_as(_YoloSettings, read_yaml(path), path, "a YOLO file with `names`").names
    names = dict(enumerate(names)) if isinstance(names, list) else names
    return Listing(list(names.values()), list(names))


def json_listing(path: Path) -> Listing:
    content = read_json(path, object_pairs_hook=_mapping)
    if isinstance(content, dict) and content.keys() == {"type", "colors"} and content["type"] == "rgb":
        content = content["colors"]
    if isinstance(content, list) and all(map(_is_name, content)):
        return Listing([name for name in content if name != "__ignore__"])
    if isinstance(content, dict):
        keys, values = list(content), list(map(str, content.values()))
        if (numbered := parse_numbers(keys)) and all(map(_is_name, content.values())):
            return Listing(values, numbered)
        numbers, colours = parse_numbers(values), parse_colours(values)
        if numbers or (colours and not numbered):
            return Listing(keys, numbers, colours)
    raise InputError(
        f'{path} is not a list of names, such as ["sky", "road"], nor a mapping such as {{"sky": 0}}, '
        '{"0": "sky"} or {"sky": [128, 128, 128]}, with whole numbers of a few digits.'
    )


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("it has the same key twice in one mapping")
    return mapping


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and not parse_colour(value)
