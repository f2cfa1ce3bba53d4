"""Time whole frames: from a camera's bytes in host memory to the arrays that a program reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from phasebake.runtime.backends.session import Session
from phasebake.runtime.base.pixels import RGB, PixelForm
from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.geometry.framing import Framing
from phasebake.runtime.images.frames import Frame
from phasebake.runtime.predictor import Predictor
from phasebake.runtime.selection import Selection
from phasebake.runtime.verify.first_load import stored_reference

from .timing import Entrant, Parts, clock


@dataclass(frozen=True)
class Camera:
    size: Size
    form: PixelForm = RGB

    def __str__(self) -> str:
        return f"{format_size(self.size)} {self.form}"

    def frames(self, photos: Sequence[np.ndarray]) -> np.ndarray:
        """RGB photos, scaled and cropped to fill a frame. Noise would not do: class borders cost time."""
        self.form.shape(self.size)  # refuses a size that no frame has
        filled = (np.asarray(ImageOps.fit(Image.fromarray(photo), self.size[::-1])) for photo in photos)
        return np.stack([Frame.encode(rgb, self.form).packed(self.form) for rgb in filled])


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

    def parts(self, started: float, ended: float) -> Parts:
        first, last = self._watched.span
        return Parts(1e3 * (first - started), 1e3 * (last - first), 1e3 * (ended - last))
