import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...runtime.errors import InputError
from ..options import (
    PRECISION_CHOICES,
    BackendOption,
    BundleArgument,
    CacheDirOption,
    DeviceOption,
    HostCodeOption,
    JsonOption,
    ThreadsOption,
)
from ..output import print_json, say, steps

if TYPE_CHECKING:
    from ...runtime.jobs.runner import Summary


def command(
    bundle: BundleArgument,
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Images, videos, folders, or quoted patterns.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    k: Annotated[int | None, typer.Option(show_default="4, or else the bundle's largest")] = None,
    sizing: Annotated[
        str, typer.Option(help="resize to the graph, or tile at the image's own scale.")
    ] = "resize",
    size: Annotated[
        str | None, typer.Option(help="One of the bundle's sizes.", show_default="the nearest to each input")
    ] = None,
    npy: Annotated[bool, typer.Option("--npy", help="Also write each dense map, as NAME.npy.")] = False,
    rolling: Annotated[
        bool, typer.Option("--rolling", help="For video from a fixed camera: one phase a frame.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Skip inputs whose results are up to date.")
    ] = False,
    backend: BackendOption = "auto",
    precision: Annotated[
        str | None,
        typer.Option(help=PRECISION_CHOICES, show_default="the bundle's on a GPU; the fastest on a CPU"),
    ] = None,
    max_latency_ms: Annotated[
        float | None, typer.Option(help="Instead of --k: the largest K that `bench` timed within this.")
    ] = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    cache_dir: CacheDirOption = None,
    allow_host_code: HostCodeOption = False,
    json: JsonOption = False,
) -> None:
    """Run a bundle on images and videos of any size, and write labels, depth or descriptors."""
    from PIL.Image import DecompressionBombWarning

    from ...runtime.jobs.inputs import find_inputs, is_video
    from ...runtime.jobs.records import name_jobs
    from ...runtime.jobs.runner import Runner
    from ...runtime.jobs.writers import SUFFIXES
    from ...runtime.media.video import import_av
    from ...runtime.predictor import Predictor

    warnings.simplefilter("ignore", DecompressionBombWarning)  # the runtime has a limit of its own
    out = out.expanduser()
    sources, missing = find_inputs(inputs)
    if not sources:
        raise InputError("\n".join(missing.values()))
    _check_out(out)
    if any(map(is_video, sources)):
        import_av()
    elif rolling:
        raise InputError("--rolling is for video, and none of the inputs is one.")
    predictor = Predictor.load(
        bundle,
        k,
        backend,
        size=size,
        sizing=sizing,
        precision=precision,
        device=device,
        cache_dir=cache_dir,
        max_latency_ms=max_latency_ms,
        allow_host_code=allow_host_code,
        threads=threads,
    )
    if npy and "dense" not in predictor.outputs:
        say("This bundle was exported without a dense map, so --npy writes NAME.labels.npy.")
    with predictor, steps() as progress:
        runner = Runner(predictor, npy, rolling, progress)
        summary = runner.summary
        summary.failures |= missing
        try:
            runner.run(name_jobs(sources, out, SUFFIXES), resume)
        except BaseException:
            _list_failures(summary)
            if summary.written:
                say(f"Stopped with {len(summary.written)} written. To go on from here, add --resume.")
            raise
    _report(summary, out, json)
    if summary.failures:
        raise typer.Exit(1 if summary.written or summary.skipped else InputError.exit_status)


def _check_out(out: Path) -> None:
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"--out must be a folder, and {nearest} is a file.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write to {nearest}. Give another --out.")


def _report(summary: "Summary", out: Path, json: bool) -> None:
    if json:
        done = {"written": summary.written, "skipped": summary.skipped}
        lists = {key: [{"input": str(j.source), "name": j.name} for j in jobs] for key, jobs in done.items()}
        failed = [{"input": str(path), "error": error} for path, error in summary.failures.items()]
        print_json({"format_version": 1, "out": str(out), **lists, "failed": failed})
    else:
        renamed = [job for job in summary.written if job.name != job.source.stem]
        for job in renamed:
            say(f"{job.source} is written as {job.name}, so that it replaces nothing else.")
        skipped = f", {len(summary.skipped)} already done" if summary.skipped else ""
        print(
            f"{len(summary.written)} written to {out}{skipped}, {len(summary.failures)} failed.", flush=True
        )
    _list_failures(summary)


def _list_failures(summary: "Summary") -> None:
    for message in summary.failures.values():
        say(f"error: {message}")
