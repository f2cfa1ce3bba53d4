"""What the budget must hold: one run of the graph, or a camera's whole frame by either of two paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from phasebake.common.lists import spread
from phasebake.data.datasets import LabelledImages
from phasebake.evaluation.accuracy.methods import noise_entrant
from phasebake.evaluation.bench.frames import Camera, FrameEntrant
from phasebake.evaluation.bench.timing import Entrant
from phasebake.exporter.option_values import check_choice, read_frame_size, read_outputs
from phasebake.runtime.backends.session import Session
from phasebake.runtime.base.pixels import FLOAT_NCHW, INPUT_FORMS, RGB, PixelForm
from phasebake.runtime.base.sizes import Size, SizeLike
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Task
from phasebake.runtime.errors import InputError

from ..data import capped, own_size

FramePath = Literal["host", "baked"]
FRAMES_TIMED = 4


def read_camera(frame: SizeLike | None, input: str, yuv: str | None) -> Camera | None:
    check_choice("--input", str(input).lower(), [form for form in INPUT_FORMS if form != FLOAT_NCHW])
    form = PixelForm.named(input, yuv)
    if frame is None:
        if form != RGB:
            raise InputError("--input describes the camera's frames, so give their size too: --frame HxW.")
        return None
    form.shape(size := read_frame_size(frame))  # refuses an odd side where chroma is shared
    return Camera(size, form)


def search_size(data: LabelledImages, given: Size | None, camera: Camera | None) -> Size:
    """With a camera it has the frame's shape, so that an image is scored at the scale of a frame."""
    if not camera:
        return given or own_size(data)
    shares = np.divide(given or own_size(data), camera.size)
    # Within --size, or else around the images: they could not show what more pixels would give.
    factor = min(1.0, float(shares.min() if given else shares.max()))
    height, width = (max(1, round(side * factor)) for side in camera.size)
    return (height, width) if given else capped((height, width))


@dataclass
class Workload:
    task: Task
    given_outputs: str | Sequence[str] | None
    camera: Camera | None
    data: LabelledImages
    store_images: bool

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """Those that are timed."""
        only_labels = self.camera and self.given_outputs is None and self.task == "segmentation"
        return read_outputs("labels" if only_labels else self.given_outputs, self.task)

    @cached_property
    def paths(self) -> dict[FramePath, dict[str, Any]]:
        """The options that each is exported with. The host draws a frame's labels from the small logits."""
        host = {"outputs": read_outputs(self.given_outputs, self.task), "store_images": self.store_images}
        if not (camera := self.camera):
            return {"host": host}
        form = {"input": camera.form.name, "yuv": camera.form.yuv}
        return {"host": host, "baked": host | {"outputs": self.outputs, "frame": camera.size, **form}}

    def entrant(self, bundle: Bundle, session: Session) -> Entrant:
        if not self.camera:
            return noise_entrant(session, self.outputs)
        return FrameEntrant(bundle, session, self._frames, self.camera.form, self.outputs)

    @cached_property
    def _frames(self) -> np.ndarray:
        assert self.camera
        return self.camera.frames([self.data[i].image for i in spread(range(len(self.data)), FRAMES_TIMED)])
