import atexit
import gc
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from phasebake.runtime.base.extras import require_exporter
from phasebake.runtime.base.pixels import FLOAT_NCHW, UINT8_NHWC

from ..export_summary import print_export
from ..options import PRECISION_CHOICES, BackboneOption, BitDepthOption, ClassesOption, GpuOption, YuvOption
from ..output import steps
from ..tables import print_checks, print_engines


def command(
    backbone: BackboneOption,
    head: Annotated[Path | None, typer.Option(help="A head. Without one, the output is descriptors.")] = None,
    k: Annotated[
        str | None,
        typer.Option(
            help="How many phases: among 1, 2, 4, 8, 16, such as 1,4.", show_default="4; 1 with --refine"
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(
            help="HEIGHTxWIDTH, or several with commas.",
            show_default="512x512; with --frame, its shape within that",
        ),
    ] = None,
    frame: Annotated[
        str | None,
        typer.Option(
            metavar="HxW",
            help="Take camera frames of this size, scale them in the graph, and give maps of this size.",
        ),
    ] = None,
    precision: Annotated[
        str, typer.Option(help=f"{PRECISION_CHOICES} FP32 for CPUs is always included.")
    ] = "fp16",
    output_stride: Annotated[
        int | None,
        typer.Option(
            help="The maps are this many times smaller than the image.",
            show_default="4 for descriptors, else 1",
        ),
    ] = None,
    batch: Annotated[int, typer.Option(help="Exactly this many images a run.")] = 1,
    max_batch: Annotated[
        int | None, typer.Option(metavar="N", help="Instead of --batch: any number of images from 1 to N.")
    ] = None,
    input: Annotated[
        str,
        typer.Option(
            help=f"{UINT8_NHWC} is RGB, and {FLOAT_NCHW} planar RGB floats from 0 to 255. "
            "A camera's: bgr, rgba, bgra, grey, nv12 or yuyv."
        ),
    ] = UINT8_NHWC,
    yuv: YuvOption = None,
    images: Annotated[
        Path | None,
        typer.Option(help="Your photos, to measure ranges, calibrate and validate on. They are not stored."),
    ] = None,
    store_images: Annotated[
        bool,
        typer.Option(
            "--store-images", help="Keep up to 4 of the --images in the bundle, to check its engines on."
        ),
    ] = False,
    bit_depth: BitDepthOption = None,
    out: Annotated[
        Path | None, typer.Option(help="The bundle's folder.", show_default="bundles/BACKBONE")
    ] = None,
    phases: Annotated[
        str | None, typer.Option(help='Instead of --k: dx,dy pairs, such as "0,0 7,7".')
    ] = None,
    outputs: Annotated[str | None, typer.Option(help="Among dense, labels and variance.")] = None,
    depth_range: Annotated[
        str | None, typer.Option(help="MIN,MAX in metres, for one of Meta's depth heads.")
    ] = None,
    depth_average: Annotated[
        str | None, typer.Option(help="What a depth head averages: depth or logits.")
    ] = None,
    phase_chunk: Annotated[
        int | None, typer.Option(help="Run this many phases at a time, to save memory.")
    ] = None,
    fusion: Annotated[
        str | None,
        typer.Option(help="A file from fit-fusion, or an untrained fusion's name.", show_default="uniform"),
    ] = None,
    rolling: Annotated[
        bool, typer.Option("--rolling", help="Add single-phase graphs, for fixed cameras.")
    ] = False,
    refine: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Look again, zoomed, at the least certain places: 0.5 adds half the tokens."
        ),
    ] = None,
    scale: Annotated[float, typer.Option(help="Resize the image by this, inside the graph.")] = 1.0,
    task: Annotated[
        str | None,
        typer.Option(
            help="Your module's: segmentation, depth, descriptors or dense. "
            "For a checkpoint, descriptors leaves its own head out."
        ),
    ] = None,
    classes: ClassesOption = None,
    patch_size: Annotated[
        int | None, typer.Option(help="Your module's, if it holds no known backbone.")
    ] = None,
    mean: Annotated[
        str | None,
        typer.Option(metavar="R,G,B", help="Your module's, from 0 to 1.", show_default="ImageNet's"),
    ] = None,
    std: Annotated[
        str | None,
        typer.Option(metavar="R,G,B", help="Your module's, from 0 to 1.", show_default="ImageNet's"),
    ] = None,
    gpu: GpuOption = None,
    engines: Annotated[bool, typer.Option(help="Build engines if a builder has a GPU to build for.")] = True,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Also print each graph's check, and each engine.")
    ] = False,
) -> None:
    """Export a bundle, prove that it matches PyTorch, and build its engines."""
    settings: dict[str, Any] = dict(locals())
    settings |= {"mean": mean and mean.split(","), "std": std and std.split(",")}
    del settings["classes"], settings["verbose"]
    if classes:
        from phasebake.data.class_table import read_class_table

        names = read_class_table(classes.expanduser()).names
        settings["class_names"] = [names[label] for label in sorted(names)]
    require_exporter("Exporting")
    with steps() as progress, _rare_collections():
        progress("Importing PyTorch")
        from phasebake.exporter import export

        exported = export(**settings, progress=progress)
    if verbose:
        print_checks(exported.report)
        if exported.engines:
            print_engines(exported.engines)
    print_export(exported)


@contextmanager
def _rare_collections() -> Generator[None]:
    """Importing and tracing make millions of lasting objects, and each full collection walks them all."""
    atexit.register(gc.freeze)
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
