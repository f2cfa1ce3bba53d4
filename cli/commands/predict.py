import os
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from phasebake.predict.streams.address import is_address
from phasebake.runtime.errors import InputError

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
from ..output import say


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

    from phasebake.predict.recipe import Recipe
    from phasebake.runtime.base.scratch import clear_leftovers
    from phasebake.runtime.predictor import Predictor

    @contextmanager
    def loaded() -> Generator[Recipe]:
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
            if npy and "dense" not in predictor.outputs:
                say("This bundle was exported without a dense map, so --npy writes NAME.labels.npy.")
            yield Recipe(predictor, npy, rolling, native_grid, unit_length)

    if is_address(str(bundle)) or is_address(str(out)):  # an error about the folder would show its password
        raise InputError("A stream's address is the input: phasebake predict BUNDLE ADDRESS --out FOLDER")
    warnings.simplefilter("ignore", DecompressionBombWarning)  # the runtime has a limit of its own
    out = out.expanduser()
    clear_leftovers(out)
    _check_out(out)
    if any(map(is_address, inputs)):
        from ..predict_live import predict_live

        if len(inputs) > 1 or resume:
            raise InputError("A stream runs alone: give it no other input, and no --resume.")
        predict_live(loaded, inputs[0], out, duration, json)
    else:
        from ..predict_files import predict_files

        if duration is not None:
            raise InputError("--duration is for a camera or a live stream, and none of the inputs is one.")
        predict_files(loaded, inputs, out, rolling, resume, json)


def _check_out(out: Path) -> None:
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"--out must be a folder, and {nearest} is a file.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write to {nearest}. Give another --out.")
