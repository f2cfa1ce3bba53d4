import signal
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from phasebake.predict.streams.address import is_address
from phasebake.runtime.errors import InputError
from phasebake.runtime.predictor import Predictor

from ..options import (
    PRECISION_CHOICES,
    BackendOption,
    BitDepthOption,
    BundleArgument,
    CacheDirOption,
    DeviceOption,
    HostCodeOption,
    JsonOption,
    KOption,
    ThreadsOption,
)
from ..output import print_json, steps
from ..signals import STOP_SIGNALS, handling


def command(
    bundle: BundleArgument,
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            # Checked first: an option that lacks its value takes the address, and its error would show it.
            is_eager=True,
            help="Images, videos, folders or quoted patterns; or one camera, or RTSP or HTTP stream.",
        ),
    ],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    k: KOption = None,
    sizing: Annotated[
        str, typer.Option(help="resize to the graph, or tile at the image's own scale.")
    ] = "resize",
    size: Annotated[
        str | None, typer.Option(help="One of the bundle's sizes.", show_default="the nearest to each input")
    ] = None,
    npy: Annotated[bool, typer.Option("--npy", help="Also write each dense map, as NAME.npy.")] = False,
    native_grid: Annotated[
        bool, typer.Option("--native-grid", help="Keep the maps at the graph's resolution, not the input's.")
    ] = False,
    unit_length: Annotated[
        bool, typer.Option("--unit-length", help="Scale each descriptor to length 1.")
    ] = False,
    duration: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Stop a stream after this long.", show_default="at Ctrl-C"),
    ] = None,
    rolling: Annotated[
        bool, typer.Option("--rolling", help="For video from a fixed camera: one phase a frame.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Skip inputs whose results are up to date.")
    ] = False,
    bit_depth: BitDepthOption = None,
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
    """Run a bundle on images, videos or a live stream, and write labels, depth or descriptors."""
    from PIL.Image import DecompressionBombWarning

    from phasebake.predict.file_run import FileRun
    from phasebake.predict.live_run import LiveRun
    from phasebake.predict.pipeline import PredictionPipeline

    if is_address(str(bundle)) or is_address(str(out)):  # an error about the folder would show its password
        raise InputError("A stream's address is the input: phasebake predict BUNDLE ADDRESS --out FOLDER")
    warnings.simplefilter("ignore", DecompressionBombWarning)  # the runtime has a limit of its own
    if any(map(is_address, inputs)):
        if len(inputs) > 1 or resume:
            raise InputError("A stream runs alone: give it no other input, and no --resume.")
        run = live = LiveRun(inputs[0], out, duration)
        # A signal is the usual end of a stream, so it finishes the files and does not abandon them.
        signals = handling([signal.SIGINT, *STOP_SIGNALS], lambda _: live.stop())
    elif duration is not None:
        raise InputError("--duration is for a camera or a live stream, and none of the inputs is one.")
    else:
        run, signals = FileRun(inputs, out, resume, rolling), nullcontext()
    with Predictor.load(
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
        bit_depth=bit_depth,
    ) as predictor:
        pipeline = PredictionPipeline(predictor, npy, rolling, native_grid, unit_length)
        with steps() as progress, signals:
            run.run(pipeline, progress)
    if json:
        print_json(run.report.document())
    else:
        print(run.summary(), flush=True)
    run.report.log_failures()
    raise typer.Exit(run.report.exit_status)
