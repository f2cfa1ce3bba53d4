"""A class file in JSON."""

from pathlib import Path
from typing import Any

from phasebake.runtime.errors import InputError

from .class_fields import Listing, are_distinct, parse_colour, parse_colours, parse_numbers
from .documents import read_json


class _Number(str):
    """As it was written, so that no number is too long to read."""


def read_listing(path: Path, text: str) -> Listing:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if not are_distinct([key for key, _ in pairs]):
            raise InputError(f"{path} has the same key twice in one mapping.")
        return dict(pairs)

    content = read_json(path, text, parse_int=_Number, parse_float=_Number, object_pairs_hook=mapping)
    if isinstance(content, dict) and content.keys() == {"type", "colors"} and content["type"] == "rgb":
        content = content["colors"]
    if isinstance(content, list) and all(map(_is_name, content)):
        return Listing([name for name in content if name != "__ignore__"])
    if isinstance(content, dict) and (listing := _of_mapping(list(content), list(content.values()))):
        return listing
    raise InputError(
        f'{path} is not a list of names, such as ["sky", "road"], nor a mapping such as {{"sky": 0}}, '
        '{"0": "sky"} or {"sky": [128, 128, 128]}, with whole numbers of a few digits.'
    )


def _of_mapping(keys: list[str], values: list[Any]) -> Listing | None:
    numbered = parse_numbers(keys)
    if numbered and all(map(_is_name, values)):
        return Listing(values, numbered)
    texts = list(map(_as_text, values))
    if numbers := parse_numbers(texts):
        return Listing(keys, numbers)
    colours = parse_colours(texts)
    return Listing(keys, None, colours) if colours and not numbered else None


def _is_name(value: Any) -> bool:
    return type(value) is str and not parse_colour(value)


def _as_text(value: Any) -> str:
    parts: list[Any] = value if isinstance(value, list) and len(value) > 1 else [value]
    return ",".join(parts) if all(isinstance(part, str) for part in parts) else ""
