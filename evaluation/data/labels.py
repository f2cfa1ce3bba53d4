"""Read one label file: class indices, depths, or a list of class names."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...runtime.errors import InputError

MILLIMETRES = 1000.0
MAX_CLASSES = 4096

_FORMATS = ("PNG", "TIFF", "BMP", "PPM", "WEBP", "JPEG")
_UNREADABLE = (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError)


def read_indices(path: Path) -> np.ndarray:
    """H x W integers. A palette image gives its indices, not its colours."""
    values = _read_plane(path, "class indices")
    if values.dtype.kind == "f":
        raise InputError(f"{path} holds fractions ({values.dtype}), not class indices.")
    return values.astype(np.uint8) if values.dtype == bool else values


def read_depth(path: Path, scale: float | None = None) -> np.ndarray:
    """float32 H x W metres, 0 where unknown. `scale` is units a metre: 1000 for integers, 1 for floats."""
    values = _read_plane(path, "depths")
    if values.dtype.itemsize == 1 and scale is None:
        raise InputError(
            f"{path} has 8 bits a pixel, too few for millimetres. Give --depth-scale, its units to the metre."
        )
    metres = values.astype(np.float32) / (scale or (1 if values.dtype.kind == "f" else MILLIMETRES))
    return np.where(np.isfinite(metres) & (metres > 0), metres, 0).astype(np.float32)


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name a line, for the labels 0, 1, 2 and so on."""
    not_text = InputError(f"{path} is not UTF-8 text. Save it as UTF-8, with one class name a line.")
    try:
        text = path.expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the class names in {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise not_text from error
    if "\0" in text:  # UTF-16 with no byte order mark decodes, wrongly
        raise not_text
    names = tuple(line.strip() for line in text.strip().splitlines())
    if "" in names:
        raise InputError(
            f"{path} has a blank line after {names[names.index('') - 1]!r}, which leaves the later classes' "
            "numbers in doubt. Remove it, or name that class."
        )
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InputError(f"{path} must name 2 to {MAX_CLASSES} classes, one a line; it has {len(names)}.")
    return names


def stored_sides(path: Path) -> list[int] | None:
    """An image's shorter and longer side, from its header. None if that is unreadable."""
    with suppress(*_UNREADABLE), Image.open(path, formats=_FORMATS) as image:
        return sorted(image.size)
    return None


def _read_plane(path: Path, content: str) -> np.ndarray:
    try:
        if path.suffix.lower() == ".npy":
            values = np.load(path, allow_pickle=False)
            # `predict --npy` writes 1 x H x W.
            values = values[0] if values.ndim == 3 and len(values) == 1 else values
        else:
            with Image.open(path, formats=_FORMATS) as image:
                lossy = image.format in ("JPEG", "MPO")
                values = None if lossy else np.asarray(ImageOps.exif_transpose(image))
    except _UNREADABLE as error:
        raise InputError(f"Cannot read the label file {path}: {error}") from error
    if values is None:
        raise InputError(f"{path} is a JPEG, whose compression alters {content}. Save labels as PNG.")
    if values.ndim == 3 and 1 <= values.shape[2] <= 4:
        colours = values[..., : 3 if values.shape[2] >= 3 else 1]  # without alpha
        if (colours != colours[..., :1]).any():
            raise InputError(f"{path} is a colour mask. Labels must hold {content}, one number a pixel.")
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "buif":
        raise InputError(f"{path} must hold H x W {content}; it holds {values.dtype} {values.shape}.")
    return values
