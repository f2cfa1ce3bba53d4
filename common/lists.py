"""Options that take several values: text with commas between them, or Python values."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from phasebake.runtime.errors import InputError

Number = TypeVar("Number", int, float)
Item = TypeVar("Item")


def split_list(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, Iterable) else [value]


def read_numbers(flag: str, text: str, kind: Callable[[str], Number], example: str) -> list[Number]:
    try:
        return [kind(item) for item in split_list(text)]
    except ValueError:
        raise InputError(f"{flag} takes numbers between commas, such as {example}; got {text!r}.") from None


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """All of them, or that many at even steps."""
    count = min(len(items), most)
    return [items[position * len(items) // count] for position in range(count)]
