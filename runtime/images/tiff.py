"""The forms of TIFF whose pixels Pillow opens without an error, and gets wrong or leaves unscaled."""

from typing import NamedTuple

from PIL import Image, TiffImagePlugin

_SIGNED, _SEPARATE_PLANES, _UNCOMPRESSED = 2, 2, 1


class TiffForm(NamedTuple):
    bits: int
    white_is_zero: bool
    signed: bool
    in_planes: bool
    scrambled: bool
    """Pillow reads each byte of its planes as a pixel."""


def tiff_form(image: Image.Image) -> TiffForm | None:
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return None
    tags = image.tag_v2
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))[0]
    in_planes = tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == _SEPARATE_PLANES
    is_raw = tags.get(TiffImagePlugin.COMPRESSION, _UNCOMPRESSED) == _UNCOMPRESSED
    return TiffForm(
        bits=bits,
        white_is_zero=tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0,
        signed=_SIGNED in tags.get(TiffImagePlugin.SAMPLEFORMAT, ()),
        in_planes=in_planes,
        scrambled=in_planes and is_raw and bits > 8,
    )
