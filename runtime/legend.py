"""A legend in a picture's top left corner."""

import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Entry = tuple[np.ndarray | None, str]
"""An RGB swatch, or none, and its text."""

_LONGEST_TEXT = 28


def legend_rows(picture: Image.Image) -> int:
    """How many entries fit in the picture's upper half."""
    return picture.height // 2 // _pitch(picture)


def draw_legend(picture: Image.Image, entries: Sequence[Entry]) -> None:
    """Draws nothing on a picture that it would mostly hide."""
    pitch = _pitch(picture)
    gap = pitch // 5
    draw, font = ImageDraw.Draw(picture, "RGBA"), _font(pitch - gap)
    lines = [_plain(text) for _, text in entries]
    width = pitch + 3 * gap + max((draw.textlength(line, font) for line in lines), default=0)
    if not 0 < len(entries) <= legend_rows(picture) or width > 0.75 * picture.width:
        return
    draw.rectangle((0, 0, width, len(lines) * pitch + gap), fill=(0, 0, 0, 170))
    for row, ((colour, _), line) in enumerate(zip(entries, lines, strict=True)):
        top = gap + row * pitch
        if colour is not None:
            draw.rectangle((gap, top, pitch - 1, top + pitch - gap - 1), tuple(colour.tolist()))
        draw.text((pitch + gap, top - gap // 2), line, fill="white", font=font)


def _pitch(picture: Image.Image) -> int:
    return max(12, min(picture.size) // 36)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _plain(text: str) -> str:
    """One short line without accents, which Pillow's own font lacks."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return " ".join(letters.split())[:_LONGEST_TEXT]
