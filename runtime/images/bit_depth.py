"""Bring 16-bit pixels to 8 bits. Cameras keep 10, 12 or 14 bits in such files, which do not say so."""

import re
import sys
from typing import Any

import numpy as np
from PIL import Image

from ..errors import InputError

WHOLE = 16
_DOUBTFUL_UP_TO = 4095
_WAY_OUT = "Give --bit-depth (in Python, bit_depth): 12 for such a camera, or 16 if the picture is that dark."
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def to_8_bits(values: np.ndarray, bits: int | None, name: str) -> np.ndarray:
    """One picture's values never choose the scale: they can only show that it has to be given."""
    peak = int(values.max(initial=0))
    if bits is None and peak <= _DOUBTFUL_UP_TO:
        raise InputError(
            f"Cannot read {name}: it has 16 bits and no value over {_DOUBTFUL_UP_TO}, as from a camera of 12 "
            f"bits or fewer. {_WAY_OUT}"
        )
    if bits and peak >> bits:
        raise InputError(
            f"Cannot read {name} as {bits} bits: it has the value {peak}. Give its own --bit-depth."
        )
    return (values >> ((bits or WHOLE) - 8)).astype(np.uint8)


def stretched_bits(image: Image.Image) -> int | None:
    """16 for a PGM that declares a lower white, which Pillow stretches to 65535 as it loads."""
    tiles = getattr(image, "tile", None)
    return WHOLE if tiles and tiles[0].codec_name == "ppm" else None


def deep_colour(image: Any, in_planes: bool, bits: int | None, name: str) -> np.ndarray | None:
    """The uint16 RGB of an image that loading would cut to 8 bits. A loaded image no longer tells."""
    if image.mode not in ("RGB", "RGBA") or not getattr(image, "tile", None):
        return None
    first = image.tile[0]
    if (first.codec_name, first.args) == ("ppm", ("RGB", 65535)):
        image.tile = [first := first._replace(codec_name="raw", args="RGB;16B")]
    form = re.search(r"(\w+;16)([BLN])", str(first.args))
    if not form:
        return None
    low = np.uint16(0)
    if bits not in (None, WHOLE):
        if in_planes or not form[1].startswith("RGB"):
            raise InputError(f"Cannot read the low bits of {name}. Save it as a grey or RGB PNG of 16 bits.")
        # Pillow keeps each value's high byte. Told the opposite byte order, it keeps the low one.
        low = _read_as(image, form[1] + _OTHER_ORDER[form[2]])
    return np.asarray(image)[..., :3].astype(np.uint16) << 8 | low


def _read_as(image: Any, form: str) -> np.ndarray:
    twin: Any = Image.open(image.fp, formats=[image.format])
    twin.tile = [
        t._replace(args=form if isinstance(t.args, str) else (form, *t.args[1:])) for t in image.tile
    ]
    return np.asarray(twin)[..., :3]
