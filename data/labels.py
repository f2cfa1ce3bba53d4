"""Read one label file: class indices, or depths."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from phasebake.runtime.base.sizes import Size
from phasebake.runtime.bundle.manifest import Colour
from phasebake.runtime.errors import InputError
from phasebake.runtime.images.bit_depth import WHOLE
from phasebake.runtime.images.loading import DECODING_ERRORS, check_pixels, load_image
from phasebake.runtime.images.tiff import tiff_form

MILLIMETRES = 1000.0
USUAL_IGNORE_INDEX = 255
WHITES = (255, 65535)

_FORMATS = ("PNG", "TIFF", "BMP", "PPM", "GIF", "WEBP", "JPEG", "AVIF")
_UNREADABLE = (*DECODING_ERRORS, Image.DecompressionBombError)
# Nobody picks such greys to look at: they are the labels, which an optimiser has moved into a palette.
_DARKEST_SHOWN_GREY = 64
_VOC_BORDER = (224, 224, 192)
# Metres. Renderers mark the sky with float16's largest value, or with more.
_FARTHEST = 65_000


class Mask(NamedTuple):
    values: np.ndarray
    """H x W integers."""
    palette: np.ndarray | None = None
    """[n, 3], where `values` are a palette's indices."""
    by_colour: bool = False
    unlisted: str = ""
    """Why a palette was not read by colour. It is a fault, unless the set's colours turn out to be random."""


class ColourKey(NamedTuple):
    labels: Mapping[Colour, int]
    source: str
    """What lists the colours, for messages."""


def greys_of(colours: Mapping[Colour, int]) -> dict[int, int]:
    """The label of each grey, if every colour is one."""
    greys = {red: label for (red, green, blue), label in colours.items() if red == green == blue}
    return greys if len(greys) == len(colours) else {}


def read_mask(path: Path, key: ColourKey | None = None) -> Mask:
    """A palette gives its indices, unless there is a key."""
    values, palette = _read_array(path, "class indices")
    if palette is not None and _is_grey(palette) and _holds_grey_labels(palette, values):
        values, palette = palette[values, 0], None
    if key:
        if palette is not None and tuple(palette[USUAL_IGNORE_INDEX]) == _VOC_BORDER:
            key = key._replace(labels={_VOC_BORDER: USUAL_IGNORE_INDEX, **key.labels})  # no class list has it
        pixels = values if palette is None else palette[values]
        if pixels.ndim == 3 and pixels.shape[2] in (3, 4):
            if greys_of(key.labels) and _is_grey(pixels):  # only the whole set shows what greys mean
                return Mask(_whole(path, _plane(path, pixels, "class indices")))
            greys = {colour[0] for colour in key.labels if len(set(colour)) == 1}
            # Indices that were saved as RGB are grey too.
            if not _is_grey(pixels) or greys.issuperset(np.unique(pixels[..., 0]).tolist()):
                try:
                    return Mask(_by_colour(path, pixels, key), by_colour=True)
                except InputError as error:
                    if palette is None:
                        raise
                    return Mask(values, palette, unlisted=str(error))
    values = _plane(path, values, "class indices", ", or --classes must give each class's colour")
    return Mask(_whole(path, values), palette)


def read_depth(path: Path, scale: float | None = None) -> np.ndarray:
    """float32 H x W metres, 0 where unknown. `scale` is units a metre: 1000 for integers, 1 for floats."""
    values = _plane(path, _read_array(path, "depths")[0], "depths")
    if values.dtype.itemsize == 1 and scale is None:
        raise InputError(
            f"{path} has 8 bits a pixel, too few for millimetres. Give --depth-scale, its units to the metre."
        )
    with np.errstate(over="ignore"):
        metres = values.astype(np.float32) / (scale or (1 if values.dtype.kind == "f" else MILLIMETRES))
    known = (metres > 0) & (metres < _FARTHEST) & ~np.isin(values, _no_reading(values.dtype))
    return np.where(known, metres, 0).astype(np.float32)


def _no_reading(dtype: np.dtype) -> list[float]:
    """Sensors write the largest value that they can. That of 16 bits outlives a change to a wider type."""
    if dtype.kind == "f":
        return [float(np.finfo(dtype).max), WHITES[1]]
    return [np.iinfo(dtype).max, WHITES[1]] if dtype.kind in "iu" else []


def _whole(path: Path, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        raise InputError(f"{path} holds fractions ({values.dtype}), not class indices.")
    return values.astype(np.uint8) if values.dtype == bool else values


def read_header(path: Path) -> tuple[set[int], object]:
    """The lengths of an image's sides, and its orientation tag. Nothing if the header is unreadable."""
    with suppress(*_UNREADABLE), Image.open(path, formats=_FORMATS) as image:
        # A PNG's own method would decode every pixel.
        return set(image.size), Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return set(), None


def upright_size(path: Path) -> Size:
    """From the header where that can be read. Otherwise decoding the image names the fault."""
    with suppress(*_UNREADABLE), Image.open(path, formats=_FORMATS) as image:
        check_pixels((image.height, image.width), str(path))
        if image.format != "TIFF":  # which Pillow turns itself
            turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return image.size if turned else (image.height, image.width)
    return load_image(path, WHOLE).shape[:2]


def _read_array(path: Path, content: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The stored numbers, and the palette if they are its indices."""
    try:
        if path.suffix.lower() == ".npy":
            values = np.load(path, allow_pickle=False)
            # `predict --npy` writes 1 x H x W.
            return values[0] if values.ndim == 3 and len(values) == 1 else values, None
        with Image.open(path, formats=_FORMATS) as image:
            if not (form := _altering_form(image, path)):
                upright = ImageOps.exif_transpose(image)
                if upright.mode != "P":
                    return np.asarray(upright), None
                colours = bytes(upright.getpalette() or ()).ljust(3 * 256, b"\0")
                return np.asarray(upright), np.frombuffer(colours, np.uint8).reshape(-1, 3)
    except _UNREADABLE as error:
        raise InputError(f"Cannot read the label file {path}: {error}") from error
    raise InputError(
        f"{path} is {form}, which does not give exact {content}. Save labels as 8-bit or 16-bit grey PNG."
    )


def _altering_form(image: Image.Image, path: Path) -> str | None:
    """The name of a form that is lossy, or whose numbers Pillow rescales."""
    if image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression")):
        return "a JPEG"
    if image.format == "AVIF" or (image.format == "WEBP" and b"VP8L" not in path.read_bytes()):
        return f"a lossy {image.format}"
    tiff = tiff_form(image)
    if tiff and (tiff.scrambled or (tiff.bits == 8 and (tiff.signed or tiff.white_is_zero))):
        return "a TIFF that is signed, white-is-zero or in separate planes"
    decoder, _, _, arguments = next(iter(getattr(image, "tile", ())), ("", None, 0, None))
    stored = str(arguments[0] if isinstance(arguments, tuple) else arguments)
    if image.mode in ("RGB", "RGBA", "LA") and ";16" in stored:
        return "a 16-bit image with several channels"
    if stored.startswith(("L;2", "L;4")):
        return "a 2-bit or 4-bit grey image"
    if decoder.startswith("ppm") and isinstance(arguments, tuple) and arguments[-1] not in (255, 65535):
        return f"a PGM whose white is {arguments[-1]}"
    return None


def _plane(path: Path, values: np.ndarray, content: str, other_way: str = "") -> np.ndarray:
    if values.ndim == 3 and 1 <= values.shape[2] <= 4:
        if values.shape[2] >= 3 and not _is_grey(values):
            raise InputError(f"{path} is a colour mask. Labels must hold {content}{other_way}.")
        if values.shape[2] in (2, 4) and not np.ptp(values[..., 0]) and np.ptp(values[..., -1]):
            raise InputError(f"{path} has its mask in the alpha channel. Save that channel as a grey PNG.")
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "buif":
        raise InputError(f"{path} must hold H x W {content}; it holds {values.dtype} {values.shape}.")
    return values


def _is_grey(colours: np.ndarray) -> bool:
    return not (colours[..., 1:3] != colours[..., :1]).any()


def _holds_grey_labels(palette: np.ndarray, indices: np.ndarray) -> bool:
    greys = palette[:, 0]
    if 0 < greys.max(where=greys < 255, initial=0) < _DARKEST_SHOWN_GREY:
        return True
    # Nor greys that are one apart, as along a smooth edge. A full ramp is only a viewer's default.
    return len(set(greys)) < len(greys) and 1 in np.diff(np.unique(greys[indices]))


def _by_colour(path: Path, pixels: np.ndarray, key: ColourKey) -> np.ndarray:
    packed, inverse = np.unique(pixels[..., :3] @ np.array([1 << 16, 1 << 8, 1]), return_inverse=True)
    found = [(value >> 16, value >> 8 & 255, value & 255) for value in packed.astype(int).tolist()]
    if unknown := [colour for colour in found if colour not in key.labels]:
        raise InputError(f"{path} has the colour {unknown[0]}, which {key.source} does not list.")
    return np.array([key.labels[colour] for colour in found], np.int32)[inverse].reshape(pixels.shape[:2])
