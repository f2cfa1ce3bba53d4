"""Photos as cameras give them."""

from phasebake.runtime.base.pixels import PixelForm
from phasebake.runtime.images.frames import Frame

FORMS = [
    *map(PixelForm, ("rgb", "bgr", "rgba", "bgra", "grey")),
    PixelForm("nv12", "bt709"),
    PixelForm("nv12", "bt601-full"),
    PixelForm("yuyv", "bt601"),
    PixelForm("yuyv", "bt709-full"),
]


def in_form(rgb, form):
    return Frame.encode(rgb, form).packed(form)
