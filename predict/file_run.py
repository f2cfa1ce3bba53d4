"""Predict on many images and videos, going on past those that cannot be read."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from phasebake.common.listing import report_passed_over
from phasebake.common.progress import Progress
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.errors import InputError
from phasebake.runtime.images.loading import load_image

from .inputs import find_inputs, is_video
from .overlap import groups_ahead
from .pipeline import Picture, PredictionPipeline
from .report import PredictionReport, Throughput
from .results.drafts import Draft, unfinished_until_whole
from .results.naming import name_jobs, results_folder
from .results.products import Products
from .results.records import Job, describe_input
from .results.writers import SUFFIXES, FrameWriter, write_image
from .video.files import import_av, read_video

logger = logging.getLogger("phasebake")


class FileRun:
    """Errors of the backend or of the disk end the run, since the next file would meet them too."""

    def __init__(self, inputs: Sequence[str], out: Path, resume: bool, needs_video: bool) -> None:
        self.report = PredictionReport(results_folder(out))
        self._sources, self._resume = find_inputs(inputs, self.report), resume
        report_passed_over(self.report.passed_over)
        if not self._sources:
            raise InputError("\n".join(self.report.failed.values()))
        if any(map(is_video, self._sources)):
            import_av()
        elif needs_video:
            raise InputError("--rolling is for video, and none of the inputs is one.")
        self._started = self._total = 0

    def run(self, pipeline: PredictionPipeline, progress: Progress) -> None:
        try:
            waiting = []
            for job in name_jobs(self._sources, self.report.out, SUFFIXES):
                if self._resume and job.is_done(pipeline.settings(is_video(job.source))):
                    self.report.skipped.append(_entry(job))
                else:
                    waiting.append(job)
            self._total = len(waiting)
            self._run_images([job for job in waiting if not is_video(job.source)], pipeline, progress)
            for job in (job for job in waiting if is_video(job.source)):
                try:
                    self._run_video(job, pipeline, progress)
                except InputError as error:
                    self._fail(job, error)
        except BaseException:
            self.report.log_failures()
            if written := len(self.report.written):
                logger.warning("Stopped with %d written. To go on from here, add --resume.", written)
            raise

    def summary(self) -> str:
        report = self.report
        counts = {"already done": len(report.skipped), "passed over": len(report.passed_over)}
        others = "".join(f", {count} {what}" for what, count in counts.items() if count)
        return f"{len(report.written)} written to {report.out}{others}, {len(report.failed)} failed."

    def _run_images(self, jobs: Sequence[Job], pipeline: PredictionPipeline, progress: Progress) -> None:
        predictor, settings = pipeline.predictor, pipeline.settings(is_video=False)

        def pictures() -> Iterator[tuple[Draft, Picture]]:
            for job in jobs:
                try:
                    draft = Draft(job, describe_input(job.source), settings)
                    yield draft, pipeline.prepare(load_image(job.source, predictor.bit_depth))
                except InputError as error:
                    self._fail(job, error)
                    self._total -= 1

        def announced(batch: list[tuple[Draft, Picture]]) -> list[tuple[Draft, Picture]]:
            for draft, picture in batch:
                size = f" at {format_size(picture.graph)}" if len(predictor.sizes) > 1 else ""
                progress(self._next_step(draft.job) + size)
            return batch

        def write(draft: Draft, products: Products) -> None:
            write_image(draft, products)
            self._succeed(draft)

        with groups_ahead(pictures(), predictor.graph.batch) as batches:
            pipeline.run(map(announced, batches), write, is_video=False)

    def _run_video(self, job: Job, pipeline: PredictionPipeline, progress: Progress) -> None:
        progress(step := self._next_step(job))
        predictor = pipeline.predictor
        draft = Draft(job, describe_input(job.source), pipeline.settings(is_video=True))

        def report(count: int, rate: float) -> None:
            length = f" of {expected}" if (expected := video.promise.expected_frames) else ""
            progress(f"{step}: frame {count}{length}, {rate:.1f} a second")

        with unfinished_until_whole(draft), read_video(job.source, predictor.bit_depth) as video:
            pace = Throughput(report)
            frames = ((stamp, pipeline.prepare(frame)) for stamp, frame in video.frames)
            with (
                groups_ahead(frames, predictor.graph.batch) as batches,
                FrameWriter(draft, video.timing, lambda _: pace.count_frame()) as writer,
            ):
                pipeline.run(batches, writer.write, is_video=True)
            if video.promise.is_broken:
                draft.facts["promised_frames"] = video.promise.expected_frames
        if promised := draft.facts.get("promised_frames"):
            read = video.promise.frames
            self.report.incomplete.append(_entry(draft.job, frames=read, promised_frames=promised))
            raise InputError(
                f"{job.source} is incomplete: {read} frames could be read, and its header promises "
                f"{promised}. Their results are in {draft.job.path('.*')}."
            )
        self._succeed(draft)

    def _next_step(self, job: Job) -> str:
        self._started += 1
        return f"{self._started}/{self._total} {job.source}"

    def _succeed(self, draft: Draft) -> None:
        job = draft.job
        self.report.written.append(_entry(job, size=draft.facts["size"]))
        if job.name != job.source.stem:
            logger.info("%s is written as %s, so that it replaces nothing else.", job.source, job.name)

    def _fail(self, job: Job, error: InputError) -> None:
        is_named = str(job.source) in str(error)
        self.report.failed[job.source] = str(error) if is_named else f"{job.source}: {error}"


def _entry(job: Job, **more: object) -> dict[str, Any]:
    return {"input": str(job.source), "name": job.name, **more}
