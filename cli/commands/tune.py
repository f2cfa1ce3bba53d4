import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from phasebake.common.progress import no_progress
from phasebake.runtime.backends.registry import AUTO
from phasebake.runtime.base.extras import require_exporter
from phasebake.runtime.base.pixels import UINT8_NHWC
from phasebake.runtime.errors import InputError

from .. import output
from ..options import (
    BackboneOption,
    BackendOption,
    BitDepthOption,
    ClassesOption,
    DepthScaleOption,
    DeviceOption,
    HeadRangeOption,
    IgnoreIndexOption,
    ImagesOption,
    JsonOption,
    LabelsOption,
    LayoutOption,
    SeedOption,
    ThreadsOption,
    YuvOption,
)


def command(
    backbone: BackboneOption,
    images: ImagesOption,
    max_latency_ms: Annotated[float, typer.Option(help="The time that one image may take on this machine.")],
    out: Annotated[Path, typer.Option(help="The bundle's folder.")],
    task: Annotated[
        str | None, typer.Option(help="segmentation or depth.", show_default="the head's")
    ] = None,
    labels: LabelsOption = None,
    classes: ClassesOption = None,
    ignore_index: IgnoreIndexOption = None,
    layout: LayoutOption = "auto",
    bit_depth: BitDepthOption = None,
    head: Annotated[Path | None, typer.Option(help="A head. Without one, a head is fitted.")] = None,
    size: Annotated[
        str | None,
        typer.Option(help="The bundle's input, as HEIGHTxWIDTH.", show_default="the images' median"),
    ] = None,
    frame: Annotated[
        str | None,
        typer.Option(metavar="HxW", help="Hold the budget to a whole camera frame of this size, in and out."),
    ] = None,
    input: Annotated[
        str,
        typer.Option(help="The frame's form: bgr, rgba, bgra, grey, nv12 or yuyv.", show_default="RGB"),
    ] = UINT8_NHWC,
    yuv: YuvOption = None,
    depth_range: HeadRangeOption = None,
    depth_scale: DepthScaleOption = None,
    precision: Annotated[
        str | None,
        typer.Option(help="Those to try, such as fp32,int8.", show_default="those that are fast here"),
    ] = None,
    outputs: Annotated[str | None, typer.Option(help="Among dense and labels.")] = None,
    store_images: Annotated[
        bool,
        typer.Option(
            "--store-images", help="Keep up to 4 of the --images in the bundle, to check its engines on."
        ),
    ] = False,
    hold_out: Annotated[
        float, typer.Option(help="The share of the images that scores the candidates.")
    ] = 0.25,
    layers: Annotated[
        int | None,
        typer.Option(
            help="The head reads this many of the last blocks.",
            show_default="four, spread out",
        ),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="Of each training.", show_default="those of fit and fit-fusion")
    ] = None,
    seed: SeedOption = 0,
    backend: BackendOption = AUTO,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    work_dir: Annotated[
        Path | None,
        typer.Option(
            help="Keep the work here, for another budget to reuse.", show_default="OUT.work, until it is done"
        ),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw accuracy against latency, such as tune.png.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find and write the most accurate bundle for your labels that keeps to a latency budget."""
    settings: dict[str, Any] = dict(locals())
    del settings["plot"], settings["as_json"]
    from phasebake.common.figures import check_figure_path

    require_exporter("Tuning")
    if plot and plot.expanduser().resolve().is_relative_to(out.expanduser().resolve()):
        raise InputError("--plot cannot be inside --out, which holds the bundle and nothing else.")
    plot = plot and check_figure_path("--plot", plot)
    with output.steps() as progress:
        progress("Importing PyTorch")
        from phasebake.training import tune

        from ..tune_summary import print_tuned

        # A log gets a line for each stage, and a terminal every step.
        report = tune(**settings, progress=progress, detail=progress if sys.stderr.isatty() else no_progress)
    if as_json:
        output.print_json(report.model_dump(mode="json"))
    else:
        given = {"--backend": None if backend == AUTO else backend, "--device": device, "--threads": threads}
        print_tuned(report, out, [str(part) for flag in given.items() if flag[1] for part in flag])
    if plot:
        from phasebake.training.tuning.plot import plot_candidates

        plot_candidates(report, plot)
        output.say(f"Wrote {plot}")
