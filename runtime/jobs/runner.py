"""Predict on many files, going on past those that cannot be read."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import digest_of
from ..geometry.framing import check_dense_size
from ..media.images import load_image
from ..media.video import Video, read_video
from ..predictor import Predictor
from ..result import Result
from ..sizes import Size, format_size
from .inputs import is_video
from .overlap import behind, groups_ahead
from .products import Painter
from .records import Job, describe_input
from .staging import Staging, staged_result
from .writers import FrameWriter, write_image, write_legend

SECONDS_BETWEEN_FRAME_REPORTS = 2


@dataclass(frozen=True)
class Incomplete:
    """A video that is shorter than its header says."""

    job: Job
    frames: int
    promised_frames: int

    def __str__(self) -> str:
        return (
            f"{self.job.source} is incomplete: {self.frames} frames could be read, and its header promises "
            f"{self.promised_frames}. Their results are in {self.job.path('.*')}."
        )


@dataclass
class Summary:
    """`written` has the size of the graph that made each. `failures` includes the incomplete."""

    written: dict[Job, Size] = field(default_factory=dict)
    incomplete: list[Incomplete] = field(default_factory=list)
    skipped: list[Job] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Input:
    """`pixels` are what the model gets; `size` is the input's own, and `graph` the one that it runs at."""

    pixels: np.ndarray
    size: Size
    graph: Size


class Runner:
    """Errors of the backend or of the disk end the run, since the next file would meet them too."""

    def __init__(
        self, predictor: Predictor, npy: bool, rolling: bool, progress: Callable[[str], None]
    ) -> None:
        self.summary = Summary()
        self._predictor, self._npy, self._rolling, self._progress = predictor, npy, rolling, progress
        self._graph, self._manifest = predictor.selection.session.graph, predictor.bundle.manifest
        self._started = self._total = 0
        if rolling:
            predictor.rolling()  # refuses a bundle without the graphs, before any work

    def run(self, jobs: Sequence[Job], resume: bool) -> None:
        waiting = []
        for job in jobs:
            (self.summary.skipped if resume and job.is_done(self._settings(job)) else waiting).append(job)
        self._total = len(waiting)
        self._run_images([job for job in waiting if not is_video(job.source)])
        for job in (job for job in waiting if is_video(job.source)):
            try:
                self._run_video(job, self._announce(job))
            except InputError as error:
                self.summary.failures[job.source] = _naming(job, error)

    def _run_images(self, jobs: Sequence[Job]) -> None:
        with groups_ahead(self._load(jobs), self._graph.batch) as groups, behind() as start:
            for group in groups:
                for job, _, item in group:
                    self._announce(job, item.graph)
                results = self._predictor.batch([item.pixels for *_, item in group], self._outputs())
                for (job, source, item), result in zip(group, results, strict=True):
                    start(partial(self._write_image, job, source, item, result))

    def _load(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, dict[str, Any], _Input]]:
        for job in jobs:
            try:
                loaded = job, _describe(job), self._prepare(load_image(job.source))
            except InputError as error:
                self.summary.failures[job.source] = _naming(job, error)
                self._total -= 1
            else:
                yield loaded

    def _write_image(self, job: Job, source: dict[str, Any], item: _Input, result: Result) -> None:
        painter = Painter(self._manifest.model, video=False)
        products = painter(item.pixels, result, item.size)
        with staged_result(job, source, self._settings(job)) as staging:
            write_image(staging, products, result if self._npy else None)
            write_legend(staging, painter.class_legend())
            staging.facts["size"] = format_size(item.graph)
        self.summary.written[staging.job] = item.graph

    def _run_video(self, job: Job, step: str) -> None:
        with (
            staged_result(job, _describe(job), self._settings(job)) as staging,
            read_video(job.source) as video,
        ):
            size, promise = self._run_frames(video, staging, step), video.promise
            staging.facts["size"] = format_size(size)
            if promise.is_broken:
                staging.facts["promised_frames"] = promise.expected_frames
        if promised := staging.facts.get("promised_frames"):
            self.summary.incomplete.append(Incomplete(staging.job, promise.frames, promised))
            raise InputError(str(self.summary.incomplete[-1]))
        self.summary.written[staging.job] = size

    def _run_frames(self, video: Video, staging: Staging, step: str) -> Size:
        painter = Painter(self._manifest.model, video=True)
        rolling = self._predictor.rolling() if self._rolling else None
        outputs = self._outputs(rolling.outputs if rolling else None)
        began = reported = time.monotonic()
        count, size = 0, self._graph.size

        def write(stamp: int, item: _Input, result: Result) -> None:
            writer.write(stamp, painter(item.pixels, result, item.size), result if self._npy else None)

        with (
            FrameWriter(staging, video.timing) as writer,
            groups_ahead(((t, self._prepare(f)) for t, f in video.frames), self._graph.batch) as groups,
            behind() as start,
        ):
            for group in groups:
                frames = [item.pixels for _, item in group]
                results = (
                    [rolling(f, outputs) for f in frames]
                    if rolling
                    else self._predictor.batch(frames, outputs)
                )
                for (stamp, item), result in zip(group, results, strict=True):
                    start(partial(write, stamp, item, result))
                count, size = count + len(group), group[0][1].graph
                if (now := time.monotonic()) - reported >= SECONDS_BETWEEN_FRAME_REPORTS:
                    expected = video.promise.expected_frames
                    reported, length = now, f" of {expected}" if expected else ""
                    self._progress(f"{step}: frame {count}{length}, {count / (now - began):.1f} a second")
        write_legend(staging, painter.class_legend())
        return size

    def _prepare(self, image: np.ndarray) -> _Input:
        framing = self._predictor.framing(image.shape[:2])
        only_pca = self._manifest.model.task in ("descriptors", "dense") and not self._npy
        if only_pca and self._predictor.sizing == "resize" and framing.scaled < framing.image:
            # Enlarging the picture gives what enlarging hundreds of channels would, at any image size.
            image = framing.scale(image)
        elif "dense" in self._outputs():
            check_dense_size(self._graph, framing, "labels" in self._predictor.outputs)
        return _Input(image, framing.image, self._predictor.framing(image.shape[:2]).graph)

    def _outputs(self, held: tuple[str, ...] | None = None) -> tuple[str, ...]:
        held = held or self._predictor.outputs
        return held if self._npy or "labels" not in held else tuple(name for name in held if name != "dense")

    def _announce(self, job: Job, size: Size | None = None) -> str:
        self._started += 1
        step = f"{self._started}/{self._total} {job.source}"
        self._progress(f"{step} at {format_size(size)}" if size and len(self._predictor.sizes) > 1 else step)
        return step

    def _settings(self, job: Job) -> dict[str, Any]:
        """All that a result depends on, apart from its input."""
        model = self._manifest.model
        return {
            "model": digest_of(self._predictor.bundle.graph_digest(self._graph), model, *model.class_colours),
            "task": model.task,
            "k": self._predictor.k,
            "sizes": [format_size(size) for size in self._predictor.sizes],
            "sizing": self._predictor.sizing,
            "output_stride": self._manifest.output_stride,
            "precision": self._graph.precision,
            "backend": self._predictor.backend,
            "rolling": self._rolling and is_video(job.source),
            "npy": self._npy,
        }


def _describe(job: Job) -> dict[str, Any]:
    try:
        return describe_input(job.source)
    except OSError as error:
        raise InputError(f"Cannot read {job.source}: {error.strerror}.") from error


def _naming(job: Job, error: InputError) -> str:
    return str(error) if str(job.source) in str(error) else f"{job.source}: {error}"
