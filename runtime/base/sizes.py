"""Image sizes, which are always height first."""

import re
from collections.abc import Sequence
from numbers import Integral

from ..errors import InputError

Size = tuple[int, int]
SizeLike = str | int | Sequence[int]


def parse_size(size: SizeLike) -> Size:
    """Read `"360x480"` or `(360, 480)`. One number is a square."""
    if isinstance(size, str | Integral):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX\u00d7]\s*(\d{1,9})\s*)?", str(size))
        if match:
            return int(match[1]), int(match[2] or match[1])
    elif isinstance(size, Sequence) and len(size) == 2 and all(isinstance(side, Integral) for side in size):
        return int(size[0]), int(size[1])
    raise InputError(f"{size!r} is not a size. Write HEIGHTxWIDTH, such as 360x480.")


def format_size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
