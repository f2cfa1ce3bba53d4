"""Turn what users pass as an image into uint8 RGB."""

import logging
from os import PathLike

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..base.sizes import Size, format_size
from ..errors import InputError
from .bit_depth import WHOLE, deep_colour, stretched_bits, to_8_bits
from .tiff import tiff_form

logger = logging.getLogger("phasebake")

ImageLike = str | PathLike[str] | Image.Image | np.ndarray
MAX_PIXELS = 120_000_000
HEIC_SUFFIXES = (".heic", ".heif", ".hif")
HEIC = "HEIC, which has no decoder here; convert to JPEG, as `heif-convert` and `sips` do"

# Named, because Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "GIF", "BMP", "PPM")
DECODING_ERRORS = (OSError, ValueError, TypeError, SyntaxError, EOFError, RuntimeError)
"""What Pillow raises for a damaged file."""
_LIMIT = f"the limit is {MAX_PIXELS // 10**6} megapixels. Scale it down, or cut it into parts."
# `ImageOps.exif_transpose` also rewrites the other tags, and raises where a camera mistyped one.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def load_image(image: ImageLike, bit_depth: int | None = None) -> np.ndarray:
    """An upright uint8 H x W x 3 RGB array. One that is already so is returned as it is.

    `bit_depth` is how many bits a 16-bit image uses.
    """
    if isinstance(image, np.ndarray):
        return _checked(image)
    if not isinstance(image, str | PathLike | Image.Image):
        raise InputError(f"An image is a path, a PIL image or a NumPy array; got {type(image).__name__}.")
    name = "the image" if isinstance(image, Image.Image) else str(image)
    try:
        if isinstance(image, Image.Image):
            return _decode(image, name, bit_depth)
        with Image.open(image, formats=_FORMATS) as opened:
            # A JPEG's further pictures are previews and gain maps.
            if opened.format != "MPO" and getattr(opened, "is_animated", False):
                logger.warning("%s has several frames or pages, and only the first is read.", name)
            return _decode(opened, name, bit_depth)
    except InputError:
        raise
    except UnidentifiedImageError as error:
        others = "not a JPEG, PNG, TIFF, WebP, AVIF, GIF, BMP or PPM in a form that Pillow reads"
        kind = HEIC if name.lower().endswith(HEIC_SUFFIXES) else others
        raise InputError(f"Cannot read {name}: it is {kind}.") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"Cannot read {name}: it is too large; {_LIMIT}") from error
    except DECODING_ERRORS as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from error


def check_pixels(size: Size, name: str) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"Cannot read {name}: it is {format_size(size)}; {_LIMIT}")


def _decode(image: Image.Image, name: str, bit_depth: int | None) -> np.ndarray:
    check_pixels((image.height, image.width), name)
    tiff = tiff_form(image)
    if tiff and tiff.scrambled:
        raise InputError(
            f"Cannot read {name}: it is an uncompressed {tiff.bits}-bit TIFF with separate planes. "
            "Save it interleaved, or as PNG."
        )
    declared = tiff.bits if tiff and tiff.bits < WHOLE else stretched_bits(image)
    deep = deep_colour(image, bool(tiff and tiff.in_planes), bit_depth, name)
    image.load()  # first, because Pillow turns a TIFF as it loads it, and then drops the tag
    turn = _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if deep is not None:
        image = Image.fromarray(to_8_bits(deep, bit_depth, name))
    # Pillow opens 16-bit PGM in its 32-bit mode.
    elif image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        grey = to_8_bits(np.asarray(image), declared or bit_depth, name)
        image = Image.fromarray(~grey if tiff and tiff.white_is_zero else grey)
    elif image.mode in ("I", "F") or (tiff and tiff.signed):
        raise InputError(
            f"Cannot read {name}: float, signed and 32-bit pixels have no fixed white. "
            "Save unsigned 8 or 16 bits."
        )
    elif image.mode == "P":  # Pillow warns when a palette with alpha goes straight to RGB
        image = image.convert("RGBA")
    if turn is not None:
        image = image.transpose(turn)
    return _checked(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))


def _checked(array: np.ndarray) -> np.ndarray:
    if array.size == 0 or array.shape[2:] != (3,) or array.dtype != np.uint8:
        raise InputError(
            f"An image must be uint8 H x W x 3 RGB, not empty; got {array.dtype} {array.shape}. "
            "For any other form, name it with pixels=."
        )
    check_pixels(array.shape[:2], "the image")
    return array
