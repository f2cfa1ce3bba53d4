"""The images that an export is measured and validated on."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from phasebake.common.listing import list_images
from phasebake.common.lists import spread
from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.base.sizes import Size
from phasebake.runtime.errors import InputError
from phasebake.runtime.images.frames import Frame
from phasebake.runtime.images.loading import ImageLike, load_image
from phasebake.runtime.verify.first_load import enlarged

from .method.variant import Variant

Photos = ImageLike | Sequence[ImageLike]
Calibration = Sequence[tuple[Variant, np.ndarray]]
"""For each size and canvas, a variant and uint8 [I, H, W, 3] photos."""

REFERENCE_PHOTOS = 4
STOCK = ("astronaut", "coffee")


def stock_photos(names: Sequence[str] = STOCK) -> list[np.ndarray]:
    """From inside the scikit-image package."""
    from skimage import data

    return [load_image(Image.fromarray(getattr(data, name)())) for name in names]


def list_photos(images: Photos, limit: int | None = None) -> list[ImageLike]:
    """The user's images, up to `limit` spread evenly over them."""
    if isinstance(images, str | PathLike):
        items: Sequence[ImageLike] = list_images(Path(images).expanduser())
    else:
        items = images if isinstance(images, Sequence) else [images]
    if not items:
        raise InputError("The list of images is empty.")
    return spread(items, limit or len(items))


def fill_size(photo: np.ndarray, size: Size) -> np.ndarray:
    """Scale and centre-crop to fill the size."""
    return np.asarray(ImageOps.fit(Image.fromarray(photo), (size[1], size[0]), Image.Resampling.BICUBIC))


def in_form(photos: Sequence[np.ndarray], size: Size, form: PixelForm) -> np.ndarray:
    return np.stack([Frame.encode(fill_size(photo, size), form).packed(form) for photo in photos])


def stored_form(photos: Sequence[np.ndarray], variant: Variant) -> np.ndarray:
    """Photos as a bundle keeps them: in the graph's form, and no larger than the ViT's part of a frame."""
    form, framing = variant.form, variant.framing
    sides = zip(min(framing.scaled, framing.image), form.multiples, strict=True)
    height, width = (side + -side % multiple for side, multiple in sides)
    return in_form(photos, (height, width), form)


def at_full_size(stored: np.ndarray, variant: Variant) -> np.ndarray:
    return enlarged(stored, variant.form, variant.framing.image)


def as_seen(inputs: np.ndarray, variant: Variant) -> np.ndarray:
    """A graph's inputs as uint8 RGB of the variant's `size`."""
    return np.stack([variant.framing.apply(Frame.of(image, variant.form)) for image in inputs])


def judged_and_others(photos: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The few of the user's photos that an export is judged on, spread evenly, and the rest."""
    step = -(-len(photos) // REFERENCE_PHOTOS) or 1
    return list(photos[::step]), [photo for index, photo in enumerate(photos) if index % step]


def reference_photos(photos: np.ndarray) -> np.ndarray:
    """Of a calibration's photos, those that the export is judged on. They come first."""
    return photos[: REFERENCE_PHOTOS + len(STOCK)]


def probe_images(size: Size) -> np.ndarray:
    """Flat black, flat white and noise: the extremes that photos do not reach."""
    noise = np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8)
    return np.stack([np.zeros_like(noise), np.full_like(noise, 255), noise])
