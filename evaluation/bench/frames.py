"""Time whole frames: from a camera's bytes in host memory to the arrays that a program reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from phasebake.runtime.backends.session import Session
from phasebake.runtime.base.pixels import FLOAT_NCHW, RGB, PixelForm, is_yuv
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.errors import InputError
from phasebake.runtime.geometry.framing import Framing
from phasebake.runtime.images.frames import Frame
from phasebake.runtime.images.loading import check_pixels
from phasebake.runtime.predictor import Predictor
from phasebake.runtime.selection import Selection
from phasebake.runtime.verify.first_load import stored_reference

from .timing import Entrant, Span, clock


@dataclass(frozen=True)
class Camera:
    size: Size
    form: PixelForm = RGB

    def __post_init__(self) -> None:
        if not all(self.size):
            raise InputError(f"A frame cannot be {format_size(self.size)}.")
        check_pixels(self.size, "such a frame")
        self.form.shape(self.size)  # refuses an odd side where chroma is shared

    def __str__(self) -> str:
        return f"{format_size(self.size)} {self.form}"

    def frames(self, photos: Sequence[np.ndarray]) -> np.ndarray:
        """RGB photos, scaled and cropped to fill a frame. Noise would not do: class borders cost time."""
        height, width = self.size
        filled = (np.asarray(ImageOps.fit(Image.fromarray(photo), (width, height))) for photo in photos)
        return np.stack([Frame.encode(rgb, self.form).packed(self.form) for rgb in filled])


def camera_for(bundles: Sequence[Bundle], size: Size, pixels: str | None, yuv: str | None) -> Camera:
    """What the options leave open is as a bundle takes it. One that has a frame must take just these."""
    if str(pixels).lower() == FLOAT_NCHW:
        raise InputError(f"--input names a camera's bytes here, and no camera gives {FLOAT_NCHW}.")
    graphs = {bundle.root: bundle.manifest.graphs[0] for bundle in bundles}
    own = max(graphs.values(), key=lambda graph: (bool(graph.frame), graph.form != RGB)).form
    name = own.name if pixels is None else pixels.lower()
    camera = Camera(size, PixelForm.named(name, own.yuv if yuv is None and is_yuv(name) else yuv))
    for root, graph in graphs.items():
        if graph.frame and Camera(graph.frame, graph.form) != camera:
            raise InputError(
                f"{root} takes {graph.input_text}, so it cannot be timed on {camera} frames. "
                "Give its own --frame, --input and --yuv, or export it for these."
            )
    return camera


def stored_photos(bundle: Bundle, graph: Graph) -> list[np.ndarray]:
    """The bundle's reference inputs as RGB, at the scale at which its ViT sees them."""
    framing = Framing(graph.input_size, graph.size, 1)
    return [framing.scale(Frame.of(image, graph.form)) for image in stored_reference(bundle, graph)[0]]


class _Watched(Session):
    """Notes when a run starts and ends."""

    def __init__(self, session: Session) -> None:
        self._session, self.backend, self.graph = session, session.backend, session.graph
        self.span = (0.0, 0.0)

    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        started = clock()
        maps = self._session.run(images, outputs)
        self.span = started, clock()
        return maps

    def close(self) -> None:
        """The session is its opener's."""


class FrameEntrant(Entrant):
    """Calls a real `Predictor` on the session, with `frames` of that `form`."""

    def __init__(
        self,
        bundle: Bundle,
        session: Session,
        frames: np.ndarray,
        form: PixelForm,
        outputs: Sequence[str],
        count: int | None = None,
    ) -> None:
        super().__init__(session, frames, outputs, count)
        self._watched, self._form = _Watched(session), form
        self._predictor = Predictor(bundle, Selection(self._watched))

    def run(self, images: np.ndarray) -> list[dict[str, np.ndarray]]:
        results = self._predictor.batch(
            list(images), self.outputs, pixels=self._form.name, yuv=self._form.yuv
        )
        return [result.outputs for result in results]

    def model_span(self) -> Span:
        return self._watched.span
