"""`predict` on images and videos."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import typer

from phasebake.common.listing import report_passed_over
from phasebake.predict.inputs import find_inputs, is_video
from phasebake.predict.recipe import Recipe
from phasebake.predict.results.naming import name_jobs
from phasebake.predict.results.records import Job
from phasebake.predict.results.writers import SUFFIXES
from phasebake.predict.runner import Runner, Summary
from phasebake.predict.video.files import import_av
from phasebake.runtime.base.sizes import format_size
from phasebake.runtime.errors import InputError

from .output import say, steps
from .predict_report import print_report


def predict_files(
    loaded: Callable[[], AbstractContextManager[Recipe]],
    inputs: Sequence[str],
    out: Path,
    rolling: bool,
    resume: bool,
    json: bool,
) -> None:
    found = find_inputs(inputs)
    report_passed_over(found.passed_over)
    if not (sources := found.files):
        raise InputError("\n".join(found.failures.values()))
    if any(map(is_video, sources)):
        import_av()
    elif rolling:
        raise InputError("--rolling is for video, and none of the inputs is one.")
    with loaded() as recipe, steps() as progress:
        runner = Runner(recipe, progress)
        summary = runner.summary
        summary.failures |= found.failures
        try:
            runner.run(name_jobs(sources, out, SUFFIXES), resume)
        except BaseException:
            _list_failures(summary)
            if summary.written:
                say(f"Stopped with {len(summary.written)} written. To go on from here, add --resume.")
            raise
    _report(summary, found.passed_over, out, json)
    if summary.failures:
        raise typer.Exit(1 if summary.written or summary.skipped or summary.incomplete else 2)


def _report(summary: Summary, passed_over: dict[Path, str], out: Path, json: bool) -> None:
    def entry(job: Job, **more: object) -> dict[str, object]:
        return {"input": str(job.source), "name": job.name, **more}

    if json:
        lists = {
            "written": [entry(job, size=format_size(size)) for job, size in summary.written.items()],
            "skipped": [entry(job) for job in summary.skipped],
            "failed": [{"input": str(path), "error": error} for path, error in summary.failures.items()],
            "incomplete": [
                entry(one.job, frames=one.frames, promised_frames=one.promised_frames)
                for one in summary.incomplete
            ],
            "passed_over": [{"input": str(path), "reason": why} for path, why in passed_over.items()],
        }
        print_report(out, lists)
    else:
        for job in (job for job in summary.written if job.name != job.source.stem):
            say(f"{job.source} is written as {job.name}, so that it replaces nothing else.")
        counts = {"already done": len(summary.skipped), "passed over": len(passed_over)}
        others = "".join(f", {count} {what}" for what, count in counts.items() if count)
        print(f"{len(summary.written)} written to {out}{others}, {len(summary.failures)} failed.", flush=True)
    _list_failures(summary)


def _list_failures(summary: Summary) -> None:
    for message in summary.failures.values():
        say(f"error: {message}")
