from pathlib import Path
from typing import Annotated

import typer

from phasebake.checks.validation import validate
from phasebake.runtime.backends.placement import Placement
from phasebake.runtime.base.extras import require_exporter
from phasebake.runtime.bundle import Bundle

from ..options import (
    BackendOption,
    BitDepthOption,
    BundleArgument,
    CacheDirOption,
    DeviceOption,
    HostCodeOption,
    JsonOption,
    SourceOption,
    ThreadsOption,
)
from ..output import print_json, steps
from ..tables import print_caveats, print_checks

MAX_FRESH_PHOTOS = 32


def command(
    bundle: BundleArgument,
    backend: BackendOption = "auto",
    images: Annotated[
        Path | None,
        typer.Option(help=f"Compare with PyTorch on these photos (up to {MAX_FRESH_PHOTOS}, evenly spread)."),
    ] = None,
    bit_depth: BitDepthOption = None,
    tolerance: Annotated[float | None, typer.Option(help="Replace the relative L2 gates.")] = None,
    true_arithmetic: Annotated[
        bool,
        typer.Option("--true-arithmetic", help="On the CPU, round to FP16 as a GPU does, to show overflow."),
    ] = False,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    cache_dir: CacheDirOption = None,
    allow_host_code: HostCodeOption = False,
    backbone: SourceOption = None,
    json: JsonOption = False,
) -> None:
    """Compare every graph with PyTorch's outputs. Needs no torch, unless --images is given."""
    opened = Bundle(bundle, backbone, bit_depth)
    with steps() as progress:
        references = None
        if images is not None:
            require_exporter("A fresh reference for --images")
            progress("Loading the PyTorch model")
            from phasebake.exporter.calibration import list_photos
            from phasebake.exporter.replay import fresh_references

            references = fresh_references(opened, list_photos(images, MAX_FRESH_PHOTOS))
        report = validate(
            opened,
            backend=backend,
            placement=Placement.of(device, cache_dir, allow_host_code, threads),
            references_for=references,
            tolerance=tolerance,
            true_arithmetic=true_arithmetic,
            progress=progress,
        )
    if json:
        print_json(report.to_json())
    else:
        print_checks(report)
        print_caveats(report)
    raise typer.Exit(0 if report.passed else 1)
