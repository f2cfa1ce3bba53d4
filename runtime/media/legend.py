"""A legend in a picture's top left corner."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Entry = tuple[np.ndarray | None, str]
"""An RGB swatch, or none, and its text."""

_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
_LONGEST_TEXT = 28


def legend_rows(picture: Image.Image) -> int:
    """How many entries fit in the picture's upper half."""
    return picture.height // 2 // _pitch(picture)


def draw_legend(picture: Image.Image, entries: Sequence[Entry]) -> None:
    """Within the top left quarter. A picture too small for that gets none."""
    pitch = _pitch(picture)
    gap = pitch // 5
    room = picture.width // 2 - pitch - 3 * gap
    if not 0 < len(entries) <= legend_rows(picture) or room < 3 * pitch:
        return
    draw, font = ImageDraw.Draw(picture, "RGBA"), _font(pitch - gap)
    lines = [_shortened(_plain(text), font, room) for _, text in entries]
    width = pitch + 3 * gap + max(map(font.getlength, lines))
    draw.rectangle((0, 0, width, len(lines) * pitch + gap), fill=(0, 0, 0, 170))
    for row, ((colour, _), line) in enumerate(zip(entries, lines, strict=True)):
        top = gap + row * pitch
        if colour is not None:
            swatch = (gap, top, pitch - 1, top + pitch - gap - 1)
            draw.rectangle(swatch, tuple(colour.tolist()), outline="silver")
        draw.text((pitch + gap, top - gap // 2), line, fill="white", font=font)


def _pitch(picture: Image.Image) -> int:
    return max(15, min(picture.size) // 36)


@cache
def _font(size: int) -> _Font:
    return ImageFont.load_default(size)


def _plain(text: str) -> str:
    """One short line without accents, which Pillow's own font lacks."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"\s", " ", letters).strip()[:_LONGEST_TEXT]


def _shortened(line: str, font: _Font, room: int) -> str:
    while font.getlength(line) > room:
        line = line[:-1]
    return line
