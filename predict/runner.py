"""Predict on many files, going on past those that cannot be read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from phasebake.runtime.base.sizes import Size, format_size
from phasebake.runtime.errors import InputError
from phasebake.runtime.images.loading import load_image
from phasebake.runtime.result import Result

from .frames import run_frames
from .inputs import is_video
from .overlap import behind, groups_ahead
from .recipe import Prepared, Recipe
from .results.in_place import InPlace, video_result
from .results.products import Painter
from .results.records import Job, describe_input
from .results.staging import staged_result
from .results.writers import LEGEND, write_image, write_legend
from .video.files import Video, read_video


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


class Runner:
    """Errors of the backend or of the disk end the run, since the next file would meet them too."""

    def __init__(self, recipe: Recipe, progress: Callable[[str], None]) -> None:
        self.summary = Summary()
        self._recipe, self._progress = recipe, progress
        self._started = self._total = 0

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
        with groups_ahead(self._load(jobs), self._recipe.graph.batch) as groups, behind() as start:
            for group in groups:
                for job, _, item in group:
                    self._announce(job, item.graph)
                results = self._recipe.predict([item for *_, item in group])
                for (job, source, item), result in zip(group, results, strict=True):
                    start(partial(self._write_image, job, source, item, result))

    def _load(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, dict[str, Any], Prepared]]:
        for job in jobs:
            try:
                source, image = _describe(job), load_image(job.source, self._recipe.predictor.bit_depth)
                loaded = job, source, self._recipe.prepare(image)
            except InputError as error:
                self.summary.failures[job.source] = _naming(job, error)
                self._total -= 1
            else:
                yield loaded

    def _write_image(self, job: Job, source: dict[str, Any], item: Prepared, result: Result) -> None:
        painter = Painter(self._recipe.model, video=False)
        products = painter(item.pixels, result, item.size)
        with staged_result(job, source, self._settings(job)) as staging:
            write_image(staging, products, result if self._recipe.npy else None)
            if (legend := painter.class_legend()) is not None:
                write_legend(staging.path(LEGEND), legend)
            staging.facts |= self._recipe.facts(item, result)
        self.summary.written[staging.job] = item.graph

    def _run_video(self, job: Job, step: str) -> None:
        with (
            video_result(job, _describe(job), self._settings(job)) as result,
            read_video(job.source, self._recipe.predictor.bit_depth) as video,
        ):
            size, promise = self._run_frames(video, result, step), video.promise
            if promise.is_broken:
                result.facts["promised_frames"] = promise.expected_frames
        if promised := result.facts.get("promised_frames"):
            self.summary.incomplete.append(Incomplete(result.job, promise.frames, promised))
            raise InputError(str(self.summary.incomplete[-1]))
        self.summary.written[result.job] = size

    def _run_frames(self, video: Video, result: InPlace, step: str) -> Size:
        def report(count: int, rate: float) -> None:
            length = f" of {expected}" if (expected := video.promise.expected_frames) else ""
            self._progress(f"{step}: frame {count}{length}, {rate:.1f} a second")

        frames = ((stamp, self._recipe.prepare(frame)) for stamp, frame in video.frames)
        with groups_ahead(frames, self._recipe.graph.batch) as groups:
            return run_frames(self._recipe, groups, video.timing, result, report)

    def _announce(self, job: Job, size: Size | None = None) -> str:
        self._started += 1
        step = f"{self._started}/{self._total} {job.source}"
        has_choice = len(self._recipe.predictor.sizes) > 1
        self._progress(f"{step} at {format_size(size)}" if size and has_choice else step)
        return step

    def _settings(self, job: Job) -> dict[str, Any]:
        return self._recipe.settings(is_video(job.source))


def _describe(job: Job) -> dict[str, Any]:
    try:
        return describe_input(job.source)
    except OSError as error:
        raise InputError(f"Cannot read {job.source}: {error.strerror}.") from error


def _naming(job: Job, error: InputError) -> str:
    return str(error) if str(job.source) in str(error) else f"{job.source}: {error}"
