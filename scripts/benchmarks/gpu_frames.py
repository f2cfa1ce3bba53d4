"""A frame's two paths to its labels, framed on the host or baked, from host and from device memory."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from phasebake.cli.output import say
from phasebake.evaluation.bench.frames import Camera, stored_photos
from phasebake.evaluation.bench.timing import Entrant, time_in_turn
from phasebake.runtime import Predictor
from phasebake.runtime.backends.session import Session
from phasebake.runtime.backends.tensorrt.device_array import DeviceArray, Pool
from phasebake.runtime.bundle import Bundle
from phasebake.runtime.bundle.precisions import FP16
from phasebake.runtime.machine.cuda import cuda_call, cudart
from phasebake.runtime.selection import Selection
from phasebake.runtime.verify.first_load import check_session, stored_reference

PITCH_MULTIPLE = 256


class Surface:
    """An NV12 frame as a decoder leaves it on the GPU, with a gap after each row."""

    def __init__(self, frame: np.ndarray, pool: Pool) -> None:
        self.frame = frame
        self._staged = np.pad(frame, ((0, 0), (0, PITCH_MULTIPLE - frame.shape[1] % PITCH_MULTIPLE)))
        self._memory = DeviceArray(self._staged.shape, "uint8", pool)
        _copy(self._memory.address, self._staged.ctypes.data, self._staged.nbytes)
        view = {"shape": frame.shape, "strides": self._staged.strides}
        self.on_device: Any = SimpleNamespace(
            __cuda_array_interface__=self._memory.__cuda_array_interface__ | view
        )

    def downloaded(self) -> np.ndarray:
        _copy(self._staged.ctypes.data, self._memory.address, self._staged.nbytes)
        return self._staged[:, : self.frame.shape[1]]


class Route(Entrant):
    """From device memory, a plain bundle needs the frame on the host, and a baked one leaves all there."""

    def __init__(
        self, bundle: Bundle, session: Session, camera: Camera, surface: Surface, memory: str
    ) -> None:
        super().__init__(session, np.zeros(1), ["labels"])  # `run` has its own frame
        self._predictor = Predictor(bundle, Selection(session))
        self._form, self._surface, self._memory = camera.form, surface, memory

    def run(self, images: np.ndarray) -> Any:
        frame = self._surface.frame
        if self._memory == "device":
            frame = self._surface.on_device if self.session.graph.frame else self._surface.downloaded()
        return self._predictor(frame, self.outputs, pixels=self._form.name, yuv=self._form.yuv).labels

    def labels(self) -> np.ndarray:
        if isinstance(labels := self.run(self.photos), np.ndarray):
            return labels
        on_host = np.empty(labels.shape, labels.dtype)
        _copy(on_host.ctypes.data, labels.address, labels.nbytes)
        return on_host


def check_paths(
    plain: tuple[Bundle, Session], baked: tuple[Bundle, Session], camera: Camera, rounds: int
) -> dict[str, Any]:
    pool, twins = Pool(), {"host framing": plain, "baked": baked}
    pool.close()  # so the surface is freed once it is dropped
    surface = Surface(camera.frames(stored_photos(plain[0], plain[1].graph))[0], pool)
    paths = {
        (name, memory): Route(*twin, camera, surface, memory)
        for name, twin in twins.items()
        for memory in ("host", "device")
    }
    labels = {key: path.labels() for key, path in paths.items()}
    agreement = float(np.mean(labels["host framing", "host"] == labels["baked", "host"]))
    found = {"the two paths agree": agreement >= FP16.label_gate}
    for name, (bundle, session) in twins.items():
        reference = stored_reference(bundle, session.graph)
        found[f"{name} agrees with the reference"] = check_session(session, reference).passed
        found[f"{name} is the same from device memory"] = np.array_equal(
            labels[name, "host"], labels[name, "device"]
        )
    timings = time_in_turn(list(paths.values()), rounds, say)
    times = {f"{name} from {memory}": t.median for (name, memory), t in zip(paths, timings, strict=True)}
    failed = [name for name, holds in found.items() if not holds]
    summary = ", ".join(f"{name} {ms:.2f} ms" for name, ms in times.items())
    summary += f"; not true: {'; '.join(failed)}" * bool(failed)
    return {"passed": not failed, "summary": summary, "label_agreement": agreement, "ms": times, **found}


def _copy(destination: int, source: int, length: int) -> None:
    cuda_call("cudaMemcpy", destination, source, length, cudart().cudaMemcpyKind.cudaMemcpyDefault)
