"""A legend, as a picture of its own, so that it covers nothing."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Entry = tuple[np.ndarray | None, str]
"""An RGB swatch, or none, and its text."""

_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
_LONGEST_TEXT = 28
_FONT_SIZE, _ROW, _COLUMN, _GAP = 16, 24, 280, 4
# Pillow's own font has little beyond ASCII. It looks for these among the system's.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "Arial Unicode.ttf",
    "arial.ttf",
    "msyh.ttc",
    "malgun.ttf",
)
_IN_NO_FONT = "\U0010ffff"


def draw_legend(entries: Sequence[Entry], rows: int = 24) -> np.ndarray:
    """uint8 RGB, in columns of up to `rows`. Its size depends only on the number of entries."""
    rows = min(rows, len(entries))
    picture = Image.new("RGB", (-(-len(entries) // rows) * _COLUMN, rows * _ROW + _GAP), "white")
    draw = ImageDraw.Draw(picture)
    for index, (colour, text) in enumerate(entries):
        left, top = index // rows * _COLUMN + _GAP, index % rows * _ROW + _GAP
        if colour is not None:
            swatch = (left, top, left + _ROW - _GAP - 1, top + _ROW - _GAP - 1)
            draw.rectangle(swatch, tuple(colour.tolist()), outline="gray")
        line, font = legible(text)
        draw.text((left + _ROW + _GAP, top), line, fill="black", font=font)
    return np.asarray(picture)


@lru_cache(maxsize=4096)
def legible(text: str) -> tuple[str, _Font]:
    """One short line and a font that has its letters. With no such font, as much as ASCII can spell."""
    line = unicodedata.normalize("NFC", re.sub(r"\s", " ", text)).strip()[:_LONGEST_TEXT]
    font = next((font for font in _fonts() if _has_letters(font, line)), None)
    if font is None:
        spelt = unicodedata.normalize("NFKD", line.replace("ß", "ss"))
        line, font = spelt.encode("ascii", "ignore").decode().strip(), next(_fonts())
    while font.getlength(line) > _COLUMN - _ROW - 3 * _GAP:
        line = line[:-1]
    return line, font


def _fonts() -> Iterator[_Font]:
    yield ImageFont.load_default(_FONT_SIZE)
    yield from _system_fonts()


@cache
def _system_fonts() -> list[_Font]:
    names: list[str] = list(_SYSTEM_FONTS)
    fonts: list[_Font] = []
    if (matplotlib := find_spec("matplotlib")) and matplotlib.origin:
        names.append(str(Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"))
    for name in names:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, _FONT_SIZE))
    return fonts


def _has_letters(font: _Font, text: str) -> bool:
    def pixels(letter: str) -> bytes:
        mask: Any = font.getmask(letter)
        return bytes(mask)

    box = pixels(_IN_NO_FONT)
    return all(letter.isascii() or pixels(letter) != box for letter in text)
