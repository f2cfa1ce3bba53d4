"""Turn what users pass as an image into uint8 RGB."""

from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from .errors import InputError
from .sizes import Size, format_size

ImageLike = str | PathLike[str] | Image.Image | np.ndarray
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".ppm", ".pgm"})
MAX_PIXELS = 120_000_000

# Named, because Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM")
_LIMIT = f"the limit is {MAX_PIXELS // 10**6} megapixels. Scale it down, or cut it into parts."


def load_image(image: ImageLike) -> np.ndarray:
    """An upright uint8 H x W x 3 RGB array. One that is already so is returned as it is."""
    if isinstance(image, np.ndarray):
        return _checked(image)
    if not isinstance(image, str | PathLike | Image.Image):
        raise InputError(f"An image is a path, a PIL image or a NumPy array; got {type(image).__name__}.")
    name = "the image" if isinstance(image, Image.Image) else str(image)
    try:
        if isinstance(image, Image.Image):
            return _decode(image, name)
        with Image.open(image, formats=_FORMATS) as opened:
            return _decode(opened, name)
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"Cannot read {name}: it is not a JPEG, PNG, TIFF, WebP, BMP or PPM.") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"Cannot read {name}: it is too large; {_LIMIT}") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:  # Pillow raises each for damaged files
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from error


def list_images(path: Path) -> list[Path]:
    """The file itself, or a folder's images in order of name."""
    if not path.is_dir():
        return [path]
    files = list_files(path, IMAGE_SUFFIXES)
    if not files:
        raise InputError(f"{path} holds no images.")
    return files


def list_files(folder: Path, suffixes: frozenset[str]) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_listed(path, suffixes))


def is_listed(path: Path, suffixes: frozenset[str]) -> bool:
    return path.suffix.lower() in suffixes and not path.name.startswith(".") and not path.is_dir()


def check_pixels(size: Size, name: str) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"Cannot read {name}: it is {format_size(size)}; {_LIMIT}")


def _decode(image: Image.Image, name: str) -> np.ndarray:
    check_pixels((image.height, image.width), name)
    upright = ImageOps.exif_transpose(image)
    if upright.mode == "F" or upright.mode.startswith("I"):
        upright = _high_bytes(upright, name)
    elif upright.mode == "P":  # Pillow warns when a palette with alpha goes straight to RGB
        upright = upright.convert("RGBA")
    return _checked(np.asarray(upright if upright.mode == "RGB" else upright.convert("RGB")))


def _high_bytes(image: Image.Image, name: str) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour, but would clip 16-bit grey."""
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
        raise InputError(
            f"Cannot read {name}: float, signed and 32-bit pixels have no fixed white. Save 8 or 16 bits."
        )
    return Image.fromarray((values >> 8).astype(np.uint8))


def _checked(array: np.ndarray) -> np.ndarray:
    if array.size == 0:
        advice = "It is empty."
    elif array.ndim == 4:
        advice = "For several images, use `batch`."
    elif array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4:
        advice = "It looks channels-first: use `array.transpose(1, 2, 0)`."
    elif array.ndim != 3 or array.shape[2] != 3:
        advice = "For grey or RGBA pixels, pass `PIL.Image.fromarray(array)`."
    elif array.dtype != np.uint8:
        advice = "Scale it to 0-255, not normalised, and cast it to uint8."
    else:
        check_pixels(array.shape[:2], "the image")
        return array
    raise InputError(f"An image must be uint8 H x W x 3 RGB; got {array.dtype} {array.shape}. {advice}")
