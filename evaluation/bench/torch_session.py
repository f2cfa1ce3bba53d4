"""PyTorch behind the same interface as the backends, for a graph alone and for whole frames."""

import copy
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from phasebake.runtime.backends.session import Session
from phasebake.runtime.bundle.manifest import Graph
from phasebake.runtime.bundle.precisions import FP32
from phasebake.runtime.geometry.resampling import argmax_labels
from phasebake.runtime.images.frames import Frame
from phasebake.runtime.verify.agreement import relative_l2

from .frames import Camera
from .timing import Entrant, Span, clock
from .torch_framing import TorchFraming

Compute = Callable[[Tensor, Sequence[str]], dict[str, Tensor]]
# Bytes are rounded after each axis is scaled, and chroma's error is doubled on the way to RGB.
ROUNDING_LEVELS = 5
TIED_LABELS = 1e-3


@contextmanager
def without_tf32() -> Generator[None]:
    """Convolutions use TF32 by default, which is not the FP32 that a row claims."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


@contextmanager
def on_threads(threads: int | None) -> Generator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(threads or usual)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


class TorchSession(Session):
    def __init__(
        self, name: str, graph: Graph, device: torch.device, compute: Compute, threads: int | None = None
    ) -> None:
        self._threads = threads
        self.backend, self.graph, self.device, self.compute = name, graph, device, compute
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
        self.where = self.identity = f"torch {torch.__version__}, {hardware}"

    @torch.inference_mode()
    def run(self, images: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        pixels = torch.from_numpy(images).to(self.device)
        if self.device.type == "cpu":
            with on_threads(self._threads):
                results = self.compute(pixels, outputs)
        else:
            with torch.cuda.device(self.device), without_tf32():
                started, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                started.record()
                results = self.compute(pixels, outputs)
                ended.record()
                ended.synchronize()
            self.device_ms = started.elapsed_time(ended)
        return {name: results[name].cpu().numpy() for name in outputs}

    def close(self) -> None:
        del self.compute


@dataclass
class Pipeline:
    """A `Compute` from frames, around a model from RGB pictures to float maps."""

    model: Callable[[Tensor], dict[str, Tensor]]
    framing: TorchFraming
    timed: bool = False
    """It scales as fast as it can, and not as exactly as a stored reference asks, and it notes `span`."""
    span: Span = (0.0, 0.0)

    def __call__(self, frames: Tensor, outputs: Sequence[str]) -> dict[str, Tensor]:
        pictures = self.framing.way_in(frames, exact=not self.timed)
        started = self._now(frames.device)
        maps = self.model(pictures)
        self.span = started, self._now(frames.device)
        return self.framing.way_back(maps, outputs)

    def _now(self, device: torch.device) -> float:
        if self.timed and device.type == "cuda":
            torch.cuda.synchronize(device)
        return clock()


class TorchFrameEntrant(Entrant):
    """Whole frames through the model of a session that runs a `Pipeline`."""

    def __init__(self, session: Session, camera: Camera, frames: np.ndarray, outputs: Sequence[str]) -> None:
        assert isinstance(session, TorchSession) and isinstance(session.compute, Pipeline)
        framing, timed = replace(session.compute.framing.framing, image=camera.size), copy.copy(session)
        self._device = session.device
        self._pipeline = Pipeline(
            session.compute.model, TorchFraming(framing, camera.form, self._device), True
        )
        timed.compute = self._pipeline
        super().__init__(timed, frames, outputs)

    def model_span(self) -> Span:
        return self._pipeline.span

    @torch.inference_mode()
    def failures(self) -> tuple[str, ...]:
        """Each way against the predictor's, on the same input, so that the model's rounding hides nothing."""
        ours = self._pipeline.framing
        frames = self.photos[np.arange(self.session.graph.batch) % len(self.photos)]
        pictures = ours.way_in(torch.from_numpy(frames).to(self._device), exact=False)
        picture = ours.framing.apply(Frame.of(frames[0], ours.form))
        alike = {"way in": np.abs(pictures[0].float().cpu().numpy() - picture).max() <= ROUNDING_LEVELS}
        maps = {name: batch[:1].float() for name, batch in self._pipeline.model(pictures).items()}
        for name in self.outputs:
            # At a frame's size, a few channels tell as much as all.
            given = maps if name == "labels" else maps | {"dense": maps["dense"][:, :2]}
            held = {name: batch[0].cpu().numpy() for name, batch in given.items()}
            held["labels"] = argmax_labels(held["dense"], len(held["dense"]))
            actual = ours.way_back(given, [name])[name][0].cpu().numpy()
            alike[f"way back for {name}"] = _alike(actual, ours.framing.restore(held, [name])[name])
        return tuple(f"the frame's {way} differs from the predictor's" for way in alike if not alike[way])


def _alike(actual: np.ndarray, expected: np.ndarray) -> bool:
    if actual.shape != expected.shape:
        return False
    if actual.dtype.kind == "f":
        return relative_l2(actual, expected) <= FP32.l2_gate
    return bool(np.mean(actual != expected) <= TIED_LABELS)
