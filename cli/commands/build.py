from typing import Annotated

import typer

from phasebake.engines.build import build_engines
from phasebake.engines.targets import resolve_targets
from phasebake.runtime.bundle import Bundle

from ..options import BundleArgument, CacheDirOption, GpuOption
from ..output import steps
from ..tables import print_engines


def command(
    bundle: BundleArgument,
    builder: Annotated[
        str | None, typer.Option(help="tensorrt or rtx.", show_default="tensorrt, if installed")
    ] = None,
    gpu: GpuOption = None,
    cache_dir: CacheDirOption = None,
    device: Annotated[int, typer.Option(metavar="N", help="The local GPU to build for.")] = 0,
    version_compatible: Annotated[
        bool, typer.Option("--version-compatible", help="Also load in later TensorRT releases.")
    ] = False,
    hardware_compatible: Annotated[
        bool, typer.Option("--hardware-compatible", help="Load on any Ampere or later GPU.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Build even if the engine is cached.")] = False,
) -> None:
    """Build a TensorRT engine for each K and size. Needs no torch."""
    opened = Bundle(bundle)
    targets = resolve_targets(
        builder,
        gpu,
        precision=opened.manifest.precision,
        device=device,
        version_compatible=version_compatible,
        hardware_compatible=hardware_compatible,
    )
    with steps() as progress:
        engines = build_engines(opened, targets, cache_dir, force, progress)
    print_engines(engines)
    print(
        f"Engines are in {engines[0].path.parent}. Each is checked against the reference when first loaded."
    )
