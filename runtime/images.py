"""Turn what users pass as an image into uint8 RGB."""

from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .errors import InputError

ImageLike = str | PathLike[str] | Image.Image | np.ndarray
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".ppm"})


def load_image(image: ImageLike) -> np.ndarray:
    """An upright uint8 H x W x 3 RGB array."""
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or image.size == 0:
            raise InputError(f"An image must be uint8 H x W x 3 RGB; got {image.dtype} {image.shape}.")
        return image
    if isinstance(image, Image.Image):
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    try:
        with Image.open(image) as opened:
            return load_image(opened)
    except OSError as error:
        raise InputError(f"Cannot read the image {image}: {error}") from error


def list_images(path: Path) -> list[Path]:
    """The file itself, or a folder's images in order of name."""
    if not path.is_dir():
        return [path]
    files = sorted(f for f in path.iterdir() if f.suffix.lower() in IMAGE_SUFFIXES and f.name[0] != ".")
    if not files:
        raise InputError(f"{path} holds no images.")
    return files
