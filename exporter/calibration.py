"""The images that an export is measured and validated on."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..runtime.errors import InputError
from ..runtime.media.images import ImageLike, load_image
from ..runtime.media.listing import list_images
from ..runtime.sizes import Size
from .method.variant import Variant

Photos = ImageLike | Sequence[ImageLike]
Calibration = Sequence[tuple[Variant, np.ndarray]]
"""For each size and canvas, a variant and uint8 [I, H, W, 3] photos."""

REFERENCE_PHOTOS = 4


def load_photos(images: Photos | None, limit: int | None = None) -> list[np.ndarray]:
    """The user's images, up to `limit` spread evenly over them; or two of scikit-image's photos."""
    if images is None:
        from skimage import data

        return [data.astronaut(), data.coffee()]
    if isinstance(images, str | PathLike):
        items: Sequence[ImageLike] = list_images(Path(images).expanduser())
    else:
        items = images if isinstance(images, Sequence) else [images]
    if not items:
        raise InputError("The list of images is empty.")
    count = min(len(items), limit or len(items))
    return [load_image(items[index * len(items) // count]) for index in range(count)]


def fill_size(photo: np.ndarray, size: Size) -> np.ndarray:
    """Scale and centre-crop to fill the size."""
    return np.asarray(ImageOps.fit(Image.fromarray(photo), (size[1], size[0]), Image.Resampling.BICUBIC))


def reference_photos(photos: np.ndarray) -> np.ndarray:
    """Those that a bundle stores, and is judged on."""
    return photos[:: -(-len(photos) // REFERENCE_PHOTOS)]


def probe_images(size: Size) -> np.ndarray:
    """Flat black, flat white and noise: the extremes that photos do not reach."""
    noise = np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8)
    return np.stack([np.zeros_like(noise), np.full_like(noise, 255), noise])
